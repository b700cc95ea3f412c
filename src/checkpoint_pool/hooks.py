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
EPILOG_LIMIT = 45
"""After this many seconds the agent goes on alone."""


def prolog_slurmctld(scontrol: str) -> None:
    _start(CONTROLLER_SOCKET, "Start", scontrol)


def prolog(scontrol: str) -> None:
    _start(AGENT_SOCKET, "Prolog", scontrol)


def epilog() -> None:
    _hint(AGENT_SOCKET, "Epilog", EPILOG_LIMIT, job=int(os.environ["SLURM_JOB_ID"]))


def epilog_slurmctld() -> None:
    _hint(CONTROLLER_SOCKET, "Wake", 2)


def _start(path: str, op: str, scontrol: str) -> None:
    environment = {
        name: os.fsencode(value).decode(errors="replace")[:8192]
        for name, value in os.environ.items()
        if name in _FACTS or name.startswith("SPANK_CHECKPOINT_")
    }
    # The second try covers a service that was restarted during the first.
    if _hint(path, op, 900, environment=environment) or _hint(path, op, 900, environment=environment):
        return
    # With no service to decide, the job must neither start nor fail. Slurm tries it again in two minutes.
    import subprocess

    try:
        subprocess.run([scontrol, "requeue", os.environ["SLURM_JOB_ID"]], timeout=60, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        _log(f"cannot requeue the job: {error}")


def _hint(path: str, op: str, limit: float, **fields: object) -> bool:
    try:
        request(path, op, limit, **fields)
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
            if check.returncode in (126, 127):
                # A typing error must not condemn one good checkpoint after another.
                raise Failure(f"cannot run --checkpoint-verify ({last}). The checkpoints are unharmed")
            error = f"exit status {check.returncode}{last and ': '}{last}" if check.returncode else ""
            directory, seconds = os.environ["CHECKPOINT_DIR"], time.monotonic() - began
            request(AGENT_SOCKET, "Verified", directory=directory, seconds=seconds, error=error)
    except FileNotFoundError:
        return
    except Failure as failure:
        sys.exit(f"checkpoint-pool: {failure}")


_FACTS = {
    "SLURM_ARRAY_JOB_ID",
    "SLURM_ARRAY_TASK_ID",
    "SLURM_JOB_GID",
    "SLURM_JOB_ID",
    "SLURM_JOB_NAME",
    "SLURM_JOB_NODELIST",
    "SLURM_JOB_PARTITION",
    "SLURM_JOB_RESTART_COUNT",
    "SLURM_JOB_UID",
    "SLURM_JOB_WORK_DIR",
}
