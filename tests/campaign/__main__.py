"""`python -m campaign --first 0 --count 60`. A seed gives the same fault each time, but not the same timing."""

import argparse
import json
import random
import sys
import time
from collections import Counter

import observer
from driver import NODES, Cluster, together, until
from promises import checker
from small_pool import small_pool

from campaign import faults
from campaign.jobs import Jobs
from checkpoint_pool.lab import Lab

AT_ONCE = 3


def _next_faults(seeds, jobs, placed):
    """Takes their seeds off the list, and gives each with its delay."""
    planned = []
    while seeds and len(planned) < AT_ONCE:
        dice = random.Random(seeds[0])
        fault = faults.KINDS[seeds[0] % len(faults.KINDS)](dice, jobs, placed)
        if any(fault.hosts & other.hosts for other, _ in planned):
            break
        print(f"seed {seeds.pop(0)}: {fault.text}")
        planned.append((fault, dice.uniform(0, 3)))
    return planned


def _strike(planned):
    fault, delay = planned
    time.sleep(delay)
    fault.blow()


def _tend(jobs, rest=3):
    """What people would do: resume a node that was marked down, and release a job that was stopped for lack of room."""
    cluster = jobs.cluster
    if down := [node for node, state in cluster.node_states().items() if state.startswith("down")]:
        cluster.lab.boot(*down)
    if "it was stopped" in (small := jobs.lasting[-1]).field("Comment"):
        cluster.run("head", f"scontrol release {small.id}", small.user)
    time.sleep(rest)


def _all_running(jobs):
    """Gives where, once every pool and every agent is up as well."""
    placed, status = jobs.nodes(), json.loads(jobs.cluster.run("head", "sckpt status --json").stdout or "{}")
    shares = [share for pool in status.get("pools", []) for share in pool["shares"]]
    is_up = shares and not any(each["load"]["problem"] for each in shares) and status["agents"] >= len(NODES) + 1
    if len(placed) == len(jobs.lasting) and is_up:
        return placed
    return _tend(jobs)


def _round(cluster, seeds, tally):
    jobs = Jobs(cluster)
    jobs.await_turn(lambda: None)
    placed = jobs.nodes()
    while seeds:
        began = time.monotonic()
        planned = _next_faults(seeds, jobs, placed)
        if not any(fault.begins_turn for fault, _ in planned):
            jobs.next_turn()
        together(_strike, planned)
        healed = time.monotonic()
        jobs.await_turn(lambda: _tend(jobs))
        placed = until(lambda: _all_running(jobs), "every job to run", 420)
        assert not (found := checker.of_history(jobs.history())), found
        _tend(jobs, 0)
        print(f"  healed in {healed - began:.0f} s, and every job went on in {time.monotonic() - healed:.0f} s more")
        tally["faults"] += len(planned)
    jobs.next_turn()
    jobs.await_turn(lambda: _tend(jobs))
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
            _round(cluster, list(range(options.first, end)), tally)
    finally:
        cluster.reset()
    counts = ", ".join(f"{count} {name}" for name, count in tally.items())
    print(f"Every promise held: {counts}, in {(time.monotonic() - began) / 60:.0f} minutes")


main()
