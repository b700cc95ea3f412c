"""`PYTHONPATH=tests python -m sim --first 0 --count 100` runs histories, and `--seed 7` replays one with its logs."""

import argparse
import gc
import os
import sys
import time
import traceback
from functools import partial

from sim import wiring

_wall = time.monotonic


def _tell(kinds, verbose, which):
    """`which` is a seed, or the name of a known failure."""
    from sim import history, known, observer

    story = known.STORIES.get(which)
    title, write = which if story else f"seed {which}", print if verbose else None
    try:
        found = history.run(0, story(), write) if story else history.run(which, history.random(kinds), write)
    except BaseException:
        print(f"{title}: {traceback.format_exc(-3)}")
        return True
    if verbose and found:
        observer.describe()
    for line in found if verbose else found[:1]:
        print(f"{title}: {line[:400]}")
    if story and not found:
        print(f"{title}: holds")
    return bool(found)


def _fork(work):
    """So that no history leaves anything to the next, and a replay starts as its campaign did."""
    if child := os.fork():
        return child
    failed = True
    try:
        failed = work()
    finally:
        sys.stdout.flush()
        os._exit(failed)


def _campaign(histories, tell, options):
    """Whether each history that was run has failed."""
    began, failures, children = _wall(), {}, {}

    def reap():
        child, status = os.wait()
        failures[children.pop(child)] = status != 0

    for history in histories:
        children[_fork(partial(tell, history))] = history
        if len(children) >= options.jobs:
            reap()
        if _wall() - began > options.seconds or sum(failures.values()) >= options.failures:
            break
    while children:
        reap()
    print(
        f"{len(failures)} histories up to {history}, {sum(failures.values())} failed, in {_wall() - began:.0f} s "
        f"({sum(os.times()[2:4]) / len(failures):.2f} s of CPU each)",
        file=sys.stderr,
    )
    return failures


def main():
    # The order of sets is part of a history.
    if os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    wiring.install()
    from sim import faults, known, sabotage

    parser = argparse.ArgumentParser(prog="sim", description=__doc__)
    parser.add_argument("--seed", type=int, nargs="+", help="replay these, with the logs if it is one")
    parser.add_argument("--known", nargs="*", choices=list(known.STORIES), metavar="NAME", help="directed ones, or all")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=1, help="so many at once")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no history after this long")
    parser.add_argument("--faults", nargs="*", choices=list(faults.KINDS), default=list(faults.KINDS))
    parser.add_argument("--failures", type=int, default=20, help="stop after so many")
    parser.add_argument("--sabotage", choices=list(sabotage.KINDS), help="break the product, to test the checker")
    options = parser.parse_args()
    if options.sabotage:
        sabotage.KINDS[options.sabotage]()
    gc.disable()
    chosen = list(known.STORIES) if options.known == [] else options.known or options.seed or []
    tell = partial(_tell, options.faults, len(chosen) == 1)
    return any(_campaign(chosen or range(options.first, options.first + options.count), tell, options).values())


sys.exit(main())
