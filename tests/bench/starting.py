"""What a job pays at its start and its end, with a pool and without."""

from contextlib import contextmanager, nullcontext

import brick
import by_hand
from driver import until
from figures import once, quiet, report, timed

HOOKS = "/usr/local/lib/checkpoint-pool/hooks"
HOSTS = {"prolog-slurmctld": "head", "prolog": "n1", "epilog": "n1", "epilog-slurmctld": "head"}
_CLOCKED = '#!/bin/bash\nbegan=$EPOCHREALTIME; "$0.real"; echo ${0##*/} $began $EPOCHREALTIME >> /run/hook-times\n'


@contextmanager
def clocked(cluster):
    """Slurm runs each hook through a script that notes its time."""
    for hook, host in HOSTS.items():
        script = (
            f"cd {HOOKS}; mv {hook} {hook}.real; install /dev/stdin {hook}; install -m666 /dev/null /run/hook-times"
        )
        cluster.sh(host, script, input=_CLOCKED.encode())
    try:
        yield
    finally:
        for hook, host in HOSTS.items():
            cluster.sh(host, f"mv {HOOKS}/{hook}.real {HOOKS}/{hook}")


def _with_pool(cluster):
    def noted():
        text = "".join(cluster.sh(host, "cat /run/hook-times") for host in ("head", "n1"))
        return {hook: float(ended) - float(began) for hook, began, ended in map(str.split, text.splitlines())}

    job = cluster.submit("head -c 1M /dev/zero > state; sckpt save --wait; echo ready; await go; echo bye", "-wn1")
    # Only the shared home is watched meanwhile, since a question to the guests would slow them.
    job.says("ready")
    quiet(cluster)
    job.go()
    job.says("bye")
    quiet(cluster, "n1")
    seconds = until(lambda: (found := noted()).keys() == HOSTS.keys() and found, "the hooks")
    job.ends()
    for host in ("head", "n1"):
        cluster.sh(host, ": > /run/hook-times")
    return seconds


def _by_hand(cluster, connect, detach):
    quiet(cluster)
    made, attached = timed(cluster, "n1", [by_hand.MAKE, f"{connect}; {by_hand.MOUNT}"], 1, None)
    cluster.sh("n1", f"head -c 1M /dev/zero > {by_hand.DIRECTORY}/state; sync -f {by_hand.DIRECTORY}")
    quiet(cluster)
    return made[0] + attached[0], attached[0], once(cluster, "n1", f"{detach} && {by_hand.REMOVE}")


def start_and_end(cluster, rounds=5, with_brick=False):
    ours, shell, bricks = [], [], []
    with by_hand.scripts(cluster), clocked(cluster), brick.installed(cluster) if with_brick else nullcontext():
        for _ in range(rounds):
            quiet(cluster)
            ours.append(_with_pool(cluster))
            shell.append(_by_hand(cluster, by_hand.CONNECT, by_hand.DETACH))
            bricks += [_by_hand(cluster, brick.CONNECT, brick.DETACH)] if with_brick else []
    for title, hook, column in (("a start", "prolog", 0), ("an end", "epilog", 2)):
        # Slurm runs the two Prologs one after the other, and the two Epilogs side by side.
        found = {"both": [(sum if hook == "prolog" else max)([run[hook], run[f"{hook}-slurmctld"]]) for run in ours]}
        found |= {
            name: [run[column] for run in runs] for name, runs in (("shell", shell), ("os-brick", bricks)) if runs
        }
        found |= {"two connects and a mount": [run[1] for run in shell]} if hook == "prolog" else {}
        report(f"Seconds in the hooks at {title}", found)
    report("Seconds in each hook", {hook: [run[hook] for run in ours] for hook in HOSTS})


def beside_brick(cluster):
    start_and_end(cluster, 3, with_brick=True)


def without_pool(cluster):
    for hook, host in HOSTS.items():
        ours, python = timed(cluster, host, [f"{HOOKS}/{hook}", "/usr/bin/python3 -IS -c pass"], rounds=31)
        report(f"Milliseconds of {hook} with no pool", {"python3 -IS -c pass": _ms(python), hook: _ms(ours)})


def _ms(seconds):
    return [1000 * each for each in seconds]
