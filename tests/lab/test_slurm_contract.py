"""Both Slurm adapters meet one contract, against the lab's real Slurm."""

from pathlib import Path

import pytest
from slurm_contract import SKIPPED


@pytest.mark.parametrize("adapter", ["commands", "pyslurm"])
def test_the_adapter_meets_the_contract(cluster, lab, adapter):
    contract = Path(__file__).with_name("slurm_contract.py").read_bytes()
    done = lab.run("head", ["python3", "-", adapter], input=contract)
    if done.returncode == SKIPPED:
        pytest.skip(done.stdout.decode().strip())
    assert done.returncode == 0, done.stderr.decode(errors="replace")
