"""What must hold at any size, told from counts in two tiny runs."""

import json

import pytest
from sim.test_histories import simulate


@pytest.fixture(scope="module")
def runs():
    """A few jobs, and ten times as many in the same three seconds."""
    tiny = ("--rounds", "1", "--rack", "0", "--job-seconds", "3", "--lvm-seconds", "0.02")
    done = simulate("--agents", "3", "30", *tiny, "--json", module="scale")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_slurm_is_asked_no_more_in_a_cycle_when_there_are_more_jobs(runs):
    few, many = runs
    assert 0 < many["most_queries"] <= few["most_queries"]


def test_a_save_goes_ahead_of_clean_up_that_asked_first(runs):
    _, many = runs
    assert many["passed_clean_up"] > 0
    assert many["overtaken"] == 0
