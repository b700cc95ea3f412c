"""`PYTHONPATH=tests python -m scale` measures the usual size and ten times it."""

import argparse
import json
import os
import subprocess
import sys
import traceback

from sim import wiring

from scale import report


def _in_a_process(agents, options):
    """So that no size inherits another's memory."""
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        with open(reading) as pipe:
            said = pipe.read()
        os.waitpid(child, 0)
        return json.loads(said) if said else sys.exit(f"the run with {agents} agents failed")
    try:
        wiring.install()
        from scale import trial

        figures, warnings = trial.run(agents, options.rounds, options.rack, options.job_seconds, options.lvm_seconds)
        sys.stderr.writelines(f"{line}\n" for line in warnings[:10])
        os.write(writing, json.dumps(figures).encode())
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _links(agents):
    return float(subprocess.check_output([sys.executable, "-m", "scale.links", str(agents)]))


def main():
    # The order of sets is part of a run.
    if os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    parser = argparse.ArgumentParser(prog="scale", description=__doc__)
    parser.add_argument("--agents", type=int, nargs="+", default=[100, 1000], help="a run for each of these sizes")
    parser.add_argument("--rounds", type=int, default=10, help="the jobs for each agent")
    parser.add_argument("--rack", type=int, default=50, help="the nodes that lose power halfway")
    parser.add_argument("--job-seconds", type=int, default=100)
    parser.add_argument("--lvm-seconds", type=float, default=0.1, help="what each LVM command takes")
    parser.add_argument("--json", action="store_true", help="print the simulation's figures alone")
    options = parser.parse_args()
    if options.rack >= min(options.agents):
        parser.error("--rack must leave some nodes")
    sizes = [_in_a_process(agents, options) for agents in options.agents]
    if options.json:
        return print(json.dumps(sizes))
    print(report.table([each | {"links": _links(each["agents"])} for each in sizes]))


main()
