"""Each example is killed between checkpoints and during one, and still ends as an uninterrupted run does."""

import re
import secrets
import shlex
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import pytest
from driver import FINISHED, Job

from checkpoint_pool.lab.topology import USERS
from checkpoint_pool.rules.writes import SETTLE_SHORT

from . import software

EXAMPLES = Path(__file__).parents[2] / "examples"
# Emulated, and beside the other jobs, importing PyTorch takes minutes.
START_SECONDS = 900


@dataclass(frozen=True)
class Application:
    """Runs 40 steps. Its first checkpoint is of step 10."""

    last_file: str
    """The file that it writes last in the checkpoint of step {}."""
    torn_file: str
    """A file of the checkpoint that is to be cut short, the third."""
    node: str
    reference_node: str = "n4"
    signal: str = ""
    arguments: str = "--steps 40 --every 10"
    second: int = 20
    """The step of its second checkpoint."""
    after_first: str = "print step 15:*"
    after_second: str = "print step 25:*"
    """Stops between that checkpoint and the next."""


# The slow ones have a node each, since a guest uses one core at most. Slurm chooses submitit's.
APPLICATIONS = {
    # With an interval of 0, mdrun saves at every other neighbour search: steps 10 and 30, and at the end.
    "gromacs": Application(
        "state.cpt",
        "state_step40.cpt",
        node="n3",
        reference_node="n3",
        arguments="40 0",
        second=30,
        after_first="open *state_step30.cpt",
        after_second="open *state_step40.cpt",
    ),
    "submitit": Application("state.json", "state.json", node="", reference_node="", signal="USR2"),
    "pytorch": Application("state.pt", "state.pt", node="n3"),
    "huggingface": Application("checkpoint-{}/trainer_state.json", "checkpoint-30/optimizer.pt", node="n2"),
    "lightning": Application("step={}.ckpt", "step=30.ckpt", node="n1", signal="USR1"),
}


class Example(Job):
    """An example, submitted from a copy of its folder. `plans` has each run's stops: see stall.c."""

    def __init__(self, cluster, name, node, plans, abandoned):
        self.application, self._abandoned = APPLICATIONS[name], abandoned
        relative = f"user1/{name}-{secrets.token_hex(4)}"
        self.folder = shutil.copytree(EXAMPLES / name, cluster.lab.home / relative)
        for run, stops in enumerate(plans):
            (self.folder / f"plan.{run}").write_text("".join(f"{stop}\n" for stop in stops))
        for path in (self.folder, *self.folder.iterdir()):
            shutil.chown(path, USERS["user1"], USERS["user1"])
        environment = software.ENVIRONMENT | (
            {"LD_PRELOAD": software.STALL, "STALLS": f"/home/{relative}"} if plans else {}
        )
        if name == "submitit":
            submit = "python submit.py"
        else:
            partition = "main" if node in ("n1", "n2") else "spare"
            submit = f"sbatch --parsable --open-mode=append --partition={partition} --nodelist={node} job.sh"
        variables = shlex.join(f"{key}={value}" for key, value in environment.items())
        script = f"cd /home/{relative} && env {variables} {submit} {self.application.arguments}"
        super().__init__(cluster, cluster.sh("head", script, "user1").strip(), "user1", "")

    @property
    def output(self):
        return "".join(path.read_text(errors="replace") for path in sorted(self.folder.rglob("*.out")))

    @property
    def starts(self):
        return [int(step) for step in re.findall(r"starting from step (\d+)", self.output)]

    def wait(self, condition, what, seconds, pause=0.5):
        """Like `until`, but gives up when the job has ended. It seldom asks Slurm, which costs the guests time."""
        asked = began = time.monotonic()
        while not (value := condition()):
            assert not self._abandoned.wait(pause), "the tests have ended"
            now = time.monotonic()
            assert now - began < seconds, f"waited {seconds} s for {what} from {self.describe()}"
            if now - asked > 20:
                asked = now
                assert self.state not in FINISHED or condition(), f"no {what} from {self.describe()}"
        return value

    def reaches(self, run, stop):
        report = self.folder / f"at.{run}.{stop}"
        self.wait(lambda: report.exists() and report.read_text().endswith("\n"), report.name, START_SECONDS)
        self._pid, self._directory = report.read_text().split()
        self._host = self.node

    def is_snapshotted(self, step):
        """Waits until the newest good checkpoint holds what the stopped application has written."""
        path = self.application.last_file.format(step)
        written = self.cluster.sh(self._host, f"sha256sum < {self._directory}/{path}").encode()
        fetch = f"d=$(mktemp -d); sckpt get {self.id}:{path} $d/f >&2 && sha256sum < $d/f; rm -r $d"

        def matches():
            return self.cluster.run("head", fetch, self.user).stdout == written

        self.wait(matches, f"snapshot of step {step}", 240, pause=4)

    def proceed(self):
        self.cluster.sh(self._host, f"kill -URG {self._pid}")

    def kill_and_requeue(self):
        # The script is stopped first. Otherwise it might fail, and so end the job, before the requeue.
        script = f"$(pgrep -u {self.user} -f '/job0*{self.id}/slurm_script')"
        self.cluster.sh(self._host, f"kill -STOP {script} && kill -KILL {self._pid} && scontrol requeue {self.id}")

    def result(self):
        """The last step and the digest."""
        finish = re.compile(r"finished at step (\d+), result (\w{16})")
        found = self.wait(lambda: finish.search(self.output), "result", START_SECONDS)
        self.ends(seconds=300)
        return int(found[1]), found[2]


def interrupt(job):
    job.reaches(run=0, stop=0)
    job.is_snapshotted(10)
    job.kill_and_requeue()

    job.reaches(run=1, stop=0)
    job.is_snapshotted(job.application.second)
    job.proceed()
    job.reaches(run=1, stop=1)
    # Nothing is to happen here: the pause is long enough for the half-written checkpoint to look settled.
    time.sleep(SETTLE_SHORT + 2)
    job.kill_and_requeue()

    if job.application.signal:
        job.reaches(run=2, stop=0)
        job.cluster.sh("head", f"scancel --signal={job.application.signal} {job.id}", job.user)


def run_twice(cluster, name, abandoned):
    application = APPLICATIONS[name]
    plans = [[application.after_first], [application.after_second, f"write */{application.torn_file}"]]
    if application.signal:
        # Lightning trains on after asking for its requeue, until Slurm's TERM arrives.
        plans.append([application.after_second, "print step 26:*"])
    job = Example(cluster, name, application.node, plans, abandoned)
    reference = Example(cluster, name, application.reference_node, [], abandoned)
    interrupt(job)
    return job, reference


class TestSideBySide:
    @pytest.fixture(scope="class")
    @classmethod
    def runs(cls, applications, shared_cluster, request):
        """Starts all the applications whose tests were selected."""
        names = [item.callspec.params["name"] for item in request.session.items if item.cls is cls]
        abandoned = Event()
        with ThreadPoolExecutor(len(names)) as threads:
            yield {name: threads.submit(run_twice, shared_cluster, name, abandoned) for name in names}
            abandoned.set()

    @pytest.mark.parametrize("name", APPLICATIONS)
    def test_it_resumes_from_its_last_finished_checkpoint(self, runs, name):
        job, reference = runs[name].result()
        step, digest = job.result()

        signalled = [25] if job.application.signal else []
        assert job.starts == [0, 10, job.application.second, *signalled], job.describe()
        assert job.checkpoints("passed-over"), job.describe()
        assert step == 40
        assert reference.result() == (40, digest)
        assert reference.starts == [0]
