"""A real job on two nodes loses one of them, and ends as an uninterrupted run does."""

import secrets
import shlex
import shutil
from threading import Event

import pytest

from checkpoint_pool.lab.topology import USERS

from . import software
from .test_examples import EXAMPLES, Example


class Distributed(Example):
    def __init__(self, cluster, role, partition, stops):
        self._abandoned = Event()
        self.folder = shutil.copytree(EXAMPLES / "torch-distributed", cluster.lab.home / "user1" / role)
        (self.folder / "plan.0").write_text("".join(f"{stop}\n" for stop in stops))
        for path in (self.folder, *self.folder.iterdir()):
            shutil.chown(path, USERS["user1"], USERS["user1"])
        stalling = {"LD_PRELOAD": software.STALL, "STALLS": f"/home/user1/{role}"} if stops else {}
        environment = software.ENVIRONMENT | stalling | {"USE_LIBUV": "0"}  # Debian builds PyTorch without it.
        variables = shlex.join(f"{key}={value}" for key, value in environment.items())
        submit = f"sbatch --parsable --open-mode=append --partition={partition} job.sh --steps 30 --every 10"
        id_ = cluster.sh("head", f"cd ~/{role} && env {variables} {submit}", "user1").strip()
        super(Example, self).__init__(cluster, id_, "user1", "")


@pytest.mark.usefixtures("applications")
def test_torch_distributed_resumes_on_the_other_partition(cluster, lab):
    name = f"distributed-{secrets.token_hex(4)}"
    job = Distributed(cluster, name, "main", ["print step 15:*"])
    reference = Distributed(cluster, f"{name}-reference", "spare", [])
    job.reaches(run=0, stop=0)
    job.has(1)
    assert {"state/.metadata", "state/__0_0.distcp", "state/__1_0.distcp"} <= {
        each["path"] for each in cluster.json("ls", "-R", job.id)
    }

    lab.kill("n2")

    assert job.result() == reference.result()
    assert job.starts == [0, 10]
    assert job.story()["runs"][-1]["nodes"] == ["n3", "n4"]
    lab.boot("n2")
