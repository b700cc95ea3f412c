"""`sckpt lab demo`: a job loses its node, and goes on elsewhere with the same bytes."""

import json
import re
import secrets
import time
from collections.abc import Callable

from checkpoint_pool.errors import Failure
from checkpoint_pool.lab.cluster import Lab
from checkpoint_pool.lab.waiting import until_clear

_SECONDS = 240

_JOB = """\
#!/bin/bash
#SBATCH --checkpoint-pool=fast
cd "$CHECKPOINT_DIR"
if [ -e model ]; then
    echo "found $(sha256sum < model | cut -c-16) on $SLURMD_NODENAME in $SLURM_JOB_PARTITION"
    exit
fi
head -c 32M /dev/urandom > model
echo "wrote $(sha256sum < model | cut -c-16) on $SLURMD_NODENAME in $SLURM_JOB_PARTITION"
sleep infinity
"""


class _Demo:
    def __init__(self, lab: Lab, say: Callable[[str], None]) -> None:
        self._lab, self._say = lab, say
        self._began = time.monotonic()
        self._output = f"demo-{secrets.token_hex(3)}.out"

    def _tell(self, text: str) -> None:
        self._say(f"{time.monotonic() - self._began:6.1f} s  {text}")

    def _quote(self, text: str) -> None:
        self._say("".join(f"\n          | {line}".rstrip(" ") for line in text.splitlines()) + "\n")

    def _run(self, *words: str, user: str = "user1", text: str = "") -> str:
        done = self._lab.run("head", words, user, text.encode())
        if done.returncode:
            raise Failure(f"`{' '.join(words)}` failed in the lab: {done.stderr.decode(errors='replace')}")
        return done.stdout.decode().strip()

    def _wait(self, goal: str, look: Callable[[], str], pattern: str) -> re.Match[str]:
        until_clear(lambda: None if re.search(pattern, seen := look()) else seen, _SECONDS, goal)
        found = re.search(pattern, look())
        assert found
        return found

    def _printed(self) -> str:
        path = self._lab.home / "user1" / self._output
        return path.read_text() if path.exists() else ""

    def play(self) -> None:
        options = ("--parsable", "--nodelist=n2", "--exclusive", "--output=/dev/null", "--wrap=sleep infinity")
        jobs = [self._run("sbatch", *options, user="user2")]
        try:
            self._wait("n2 to be busy", lambda: self._run("squeue", "-h", "-j", jobs[0], "-o%T"), "RUNNING")
            self._tell("user2's job fills n2, so n1 is the only free node of the partition main. user1 submits:")
            self._quote(_JOB)
            jobs.append(self._run("sbatch", "--parsable", "--open-mode=append", "-o", self._output, text=_JOB))
            self._story(jobs[1])
        finally:
            self._lab.run("head", ["scancel", *jobs])

    def _story(self, job: str) -> None:
        written, node = self._wait("the job to write", self._printed, r"wrote (\w+) on (\w+) in").groups()
        self._tell(f"job {job} runs on {node}, on a thin volume over two NVMe/TCP paths. It has written {written}")
        self._wait("a checkpoint", lambda: self._run("sckpt", "list", job), " good ")
        self._tell(f"its writes have settled, and are now the checkpoint {job}@1")

        self._lab.kill(node)
        cut = time.monotonic()
        self._tell(f"{node} loses power. Nobody does anything about it")
        self._wait(f"{node} to be missed", lambda: self._run("sinfo", "-h", "-n", node, "-o%T"), "down")
        self._tell(f"the controller has found {node} dead, and Slurm requeues the job")
        found = self._wait("the job to resume", self._printed, r"found (\w+) on (\w+) in (\w+)")
        if found[1] != written:
            raise Failure(f"the job wrote {written}, but resumed with {found[1]}")
        self._tell(
            f"the job has resumed on {found[2]} in {found[3]} with the same bytes, "
            f"{time.monotonic() - cut:.0f} s after the power cut. Its output:"
        )
        self._quote(self._printed())

        self._wait("the job to end", lambda: self._run("sckpt", "show", job), "ended")
        kept = len(json.loads(self._run("sckpt", "list", job, "--json")))
        self._tell(f"the job has ended, and its volume is gone. Checkpoints kept: {kept}. `sckpt show {job}` says:")
        self._quote(self._run("sckpt", "show", job))
        self._lab.boot(node)
        self._tell(f"{node} is back. The lab stays up until `sckpt lab down`")


def play(lab: Lab, say: Callable[[str], None]) -> None:
    lab.up()
    _Demo(lab, say).play()
