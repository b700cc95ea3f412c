"""`python -m campaign --first 0 --count 60`. A seed gives the same fault each time, but not the same timing."""

import argparse
import random
import sys
import time
from collections import Counter

import observer
from driver import Cluster, together
from promises import checker
from small_pool import small_pool

from campaign import faults
from campaign.jobs import Jobs
from checkpoint_pool.lab import Lab

ROUND = 30
"""After so many faults the jobs end, and all that they left is checked."""


def _plan(seed, jobs, placed):
    dice = random.Random(seed)
    fault = faults.KINDS[seed % len(faults.KINDS)](dice, jobs, placed)
    return fault, dice.uniform(0, 3)


def _strike(planned):
    fault, delay = planned
    time.sleep(delay)
    fault.blow()


def _tend(jobs):
    """What people would do: resume a node that was marked down, and release a job that was stopped for lack of room."""
    cluster = jobs.cluster
    if down := [node for node, state in cluster.node_states().items() if state.startswith("down")]:
        cluster.lab.boot(*down)
    if "it was stopped" in (small := jobs.lasting[-1]).field("Comment"):
        cluster.run("head", f"scontrol release {small.id}", small.user)
    time.sleep(2)


def _round(cluster, seeds, tally):
    jobs = Jobs(cluster)
    jobs.await_turn(lambda: None)
    while seeds:
        began, placed = time.monotonic(), jobs.nodes()
        first, *second = (_plan(seed, jobs, placed) for seed in seeds[:2])
        planned = [first, *(each for each in second if not each[0].hosts & first[0].hosts)]
        for fault, _ in planned:
            print(f"seed {seeds.pop(0)}: {fault.text}")
        jobs.next_turn()
        together(_strike, planned)
        healed = time.monotonic()
        _tend(jobs)
        jobs.next_turn()
        jobs.await_turn(lambda: _tend(jobs))
        assert not (found := checker.of_history(jobs.history())), found
        print(f"  healed in {healed - began:.0f} s, and every job went on in {time.monotonic() - healed:.0f} s more")
        tally["faults"] += len(planned)
    jobs.end()
    cluster.keeps_its_promises(lambda: observer.look(cluster), seconds=240)
    facts = jobs.facts()
    assert not (found := checker.broken(facts)), found
    resumes = sum(bool(each.files) for each in facts.starts)
    tally.update({"jobs": len(jobs.all), "acknowledged saves": len(facts.saves), "resumes": resumes})


def main():
    parser = argparse.ArgumentParser(prog="campaign", description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=60)
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    lab, began, tally, end = Lab(), time.monotonic(), Counter(), options.first + options.count
    lab.up()
    cluster = Cluster(lab)
    try:
        with small_pool(cluster):
            for first in range(options.first, end, ROUND):
                _round(cluster, list(range(first, min(first + ROUND, end))), tally)
    finally:
        cluster.reset()
    counts = ", ".join(f"{count} {name}" for name, count in tally.items())
    print(f"Every promise held: {counts}, in {(time.monotonic() - began) / 60:.0f} minutes")


main()
