"""A quick sample of the campaign. Each runs in a process of its own, since it replaces the clock and the adapters."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def simulate(*words, module="sim"):
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "PYTHONHASHSEED": "0"}
    return subprocess.run([sys.executable, "-m", module, *words], env=environment, capture_output=True, text=True)


def test_a_sample_of_histories_keeps_every_promise():
    done = simulate("--count", "15")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert done.stderr.startswith("15 histories")


def test_a_seed_replays_exactly():
    first, second = (simulate("--seed", "3").stdout for _ in range(2))
    assert "is saved as" in first
    assert first == second


@pytest.mark.parametrize("kind", ["lost", "stale", "empty", "torn", "reused", "volume", "leftover", "traceback"])
def test_a_product_that_is_broken_on_purpose_is_found_out(kind):
    done = simulate("--sabotage", kind, "--failures", "1", "--faults")
    assert done.returncode == 1
    assert done.stdout.partition(": ")[2].startswith(kind), done.stdout + done.stderr


@pytest.mark.parametrize("contract", ["store", "node", "slurm"])
def test_the_simulated_adapters_meet_the_labs_contract(contract):
    done = simulate(contract, module="sim.contract")
    assert (done.returncode, done.stdout) == (0, "the contract holds\n"), done.stderr
