"""What the four hooks do for a job that has a pool. Like `save()`, it runs on a bare Python 3.9.

A hook that fails drains its node or requeues its job for ever, so none of these raises.
"""

from __future__ import annotations

import os
import sys
import time

from checkpoint_pool import AGENT_SOCKET, Failure, request

CONTROLLER_SOCKET = "/run/checkpoint-pool/controller.sock"
JOBS = "/run/checkpoint-pool/jobs"
HOOKS = "/run/checkpoint-pool/hooks"
PROLOG_LIMIT = 900
EPILOG_LIMIT = 45
"""After this many seconds the agent goes on alone."""
_LIMITS = ("prologtimeout", "epilogtimeout", "prologepilogtimeout")
_SLURM_CONFS = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf")


class _Mark:
    """A file that outlives the hook only if it is killed. The agent then has the node's drain undone."""

    def __init__(self, hook: str) -> None:
        self._path: str | None = f"{HOOKS}/{hook}.{os.environ['SLURM_JOB_ID']}.{os.getpid()}"

    def __enter__(self) -> None:
        try:
            open(self._path or "", "w").close()
        except OSError:  # The agent has never run.
            self._path = None

    def __exit__(self, *_: object) -> None:
        if self._path:
            os.unlink(self._path)


def prolog_slurmctld(scontrol: str, slurm_conf: str = "") -> None:
    # slurmctld, unlike slurmd, does not tell its hooks where slurm.conf is.
    if slurm_conf:
        os.environ.setdefault("SLURM_CONF", slurm_conf)
    _start(CONTROLLER_SOCKET, "Start", scontrol)


def prolog(scontrol: str) -> None:
    with _Mark("Prolog"):
        _start(AGENT_SOCKET, "Prolog", scontrol)


def epilog() -> None:
    with _Mark("Epilog"):
        _hint(AGENT_SOCKET, "Epilog", time.monotonic() + _allowed(EPILOG_LIMIT), job=int(os.environ["SLURM_JOB_ID"]))


def epilog_slurmctld() -> None:
    _hint(CONTROLLER_SOCKET, "Wake", time.monotonic() + 2)


def _allowed(seconds: float) -> float:
    """A hook that outlasts the site's PrologEpilogTimeout drains its node."""
    usual = next((path for path in _SLURM_CONFS if os.path.exists(path)), "")
    settings = _settings(os.environ.get("SLURM_CONF", usual))
    limits = [int(value) for key, value in settings if key in _LIMITS and value.isdecimal() and len(value) < 10]
    return min([seconds, *(limit * 0.7 for limit in limits if limit)])


def _settings(slurm_conf: str) -> list[tuple[str, str]]:
    """Of slurm.conf and the files that it includes, in lower case. `re` is slow to import."""
    settings, paths = [], [slurm_conf]
    for path in paths:
        try:
            with open(path, encoding="utf-8", errors="replace") as file:
                lines = [line.partition("#")[0] for line in file]
        except (OSError, ValueError):
            continue
        words = " ".join(lines).lower().replace('"', " ").replace("=", " = ").split()
        settings += [(words[at - 1], words[at + 1]) for at in range(1, len(words) - 1) if words[at] == "="]
        cluster = dict(settings).get("clustername", "")
        for words in map(str.split, lines):
            if words[1:] and words[0].lower() == "include":
                included = os.path.join(os.path.dirname(slurm_conf), words[1].replace("%c", cluster))
                if included not in paths:
                    paths.append(included)
    return settings


def _start(path: str, op: str, scontrol: str) -> None:
    environment = {
        name: os.fsencode(value).decode(errors="replace")[: None if name == "SLURM_JOB_NODELIST" else 8192]
        for name, value in os.environ.items()
        if name in _FACTS or name.startswith("SPANK_CHECKPOINT_")
    }
    deadline = time.monotonic() + _allowed(PROLOG_LIMIT)
    # The second try covers a service that was restarted during the first.
    tries = (environment, {**environment, "SCKPT_REPEAT": "1"})
    if not any(_hint(path, op, deadline, environment=each) for each in tries):
        _requeue(scontrol)


def _requeue(scontrol: str) -> None:
    """With no service to decide, the job must neither start nor fail. Slurm tries it again in two minutes."""
    import subprocess

    def run(*words: str) -> str:
        return subprocess.run(words, timeout=30, capture_output=True, text=True).stdout

    job = os.environ["SLURM_JOB_ID"]
    squeue = os.path.join(os.path.dirname(scontrol), "squeue")
    try:
        # An array's own id is also its last task's, and as a bare number it would mean all of them.
        fields = "--Format=JobID:|,JobArrayID:|,Requeue:|,BatchFlag:"
        for line in run(squeue, "--noheader", "--states=running,configuring", f"--jobs={job}", fields).split():
            id_, label, allowed, batch = line.split("|")
            if id_ == job and batch == "0":
                # It cannot wait in the queue, and its node may have no shim to refuse its tasks.
                run(scontrol, "notify", job, "checkpoint-pool: its service does not answer, so the job is cancelled")
                run(os.path.join(os.path.dirname(scontrol), "scancel"), label)
            elif id_ == job:
                # --no-requeue forbids running the script twice, and it has not run once.
                run(scontrol, "update", f"JobId={label}", "Requeue=1")
                run(scontrol, "requeue", "Incomplete", label)
                run(scontrol, "update", f"JobId={label}", f"Requeue={allowed}")
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        _log(f"cannot requeue the job: {error}")


def _hint(path: str, op: str, deadline: float, **fields: object) -> bool:
    try:
        request(path, op, deadline, **fields)
    except Failure as failure:
        _log(str(failure))
        return False
    return True


def _log(text: str) -> None:
    import syslog

    syslog.openlog("sckpt-hook")
    syslog.syslog(syslog.LOG_WARNING, f"job {os.environ['SLURM_JOB_ID']}: {text}")


def verify(job: str) -> None:
    """Runs the job's --checkpoint-verify as its owner. The shim starts this before each task, while one is due."""
    import fcntl
    import subprocess

    try:
        with open(f"{JOBS}/{job}/verify") as due:
            # The job's other tasks wait here, and then find the file gone or the job refused.
            fcntl.flock(due, fcntl.LOCK_EX)
            if os.fstat(due.fileno()).st_nlink == 0:
                return
            began = time.monotonic()
            check = subprocess.run(
                ["/bin/sh", "-c", due.read()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                check=False,
            )
            sys.stderr.buffer.write(check.stdout)
            sys.stderr.flush()
            last = "".join(check.stdout.decode(errors="replace").strip().splitlines()[-1:])[:200]
            if check.returncode in _NO_VERDICT:
                why = last or f"status {check.returncode}"
                raise Failure(f"--checkpoint-verify could not run to its end ({why}). The checkpoints are unharmed")
            error = f"exit status {check.returncode}{last and ': '}{last}" if check.returncode else ""
            directory, seconds = os.environ["CHECKPOINT_DIR"], time.monotonic() - began
            request(AGENT_SOCKET, "Verified", directory=directory, seconds=seconds, error=error)
    except FileNotFoundError:
        return
    except Failure as failure:
        sys.exit(f"checkpoint-pool: {failure}")


# Not found, not executable, or killed: none of that must condemn one good checkpoint after another.
_NO_VERDICT = (126, 127, -9, -15, 128 + 9, 128 + 15)

_FACTS = {
    "SLURM_ARRAY_JOB_ID",
    "SLURM_ARRAY_TASK_ID",
    "SLURM_HET_JOB_ID",
    "SLURM_JOB_ACCOUNT",
    "SLURM_JOB_GID",
    "SLURM_JOB_ID",
    "SLURM_JOB_NAME",
    "SLURM_JOB_NODELIST",
    "SLURM_JOB_PARTITION",
    "SLURM_JOB_RESTART_COUNT",
    "SLURM_JOB_UID",
    "SLURM_JOB_WORK_DIR",
}
