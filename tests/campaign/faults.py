"""What goes wrong. Each fault is planned from its own dice, and has healed when its blow returns."""

import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

from driver import HOSTS, NODES, STORES, until
from small_pool import fill
from test_doctor import SHIFT_CLOCK
from test_hook_faults import stalled

LOST_AFTER = 120
# The store finds this before the real one. It holds up one snapshot, and so keeps its volume frozen.
_PAUSING = """#!/bin/bash
if [[ "$*" == "lvcreate --snapshot --name job"*"--permission r "* ]] && mv /run/pause{,d}-lvm 2>/dev/null; then
    echo "$4" > /run/paused-lvm; while [ -e /run/paused-lvm ]; do sleep 0.2; done
fi
exec /usr/sbin/lvm "$@"
"""
_PROLOG = "/usr/local/lib/checkpoint-pool/hooks/prolog"
_STALLING = """#!/bin/sh
mv "$0.real" "$0"; systemctl kill --signal=STOP --kill-whom=main sckpt-agent; exec "$0"
"""


@dataclass
class Fault:
    text: str
    hosts: set[str]
    """Faults strike together unless they need the same host."""
    blow: Callable[[], object]
    begins_turn: bool = False
    """The jobs must not write before it is ready."""


def _busy_node(dice, placed):
    return dice.choice(sorted({node for nodes in placed.values() for node in nodes}))


def _kill(cluster, host, service):
    cluster.sh(host, f"systemctl kill --signal=KILL --kill-whom=main sckpt-{service}")


def power_cut(dice, jobs, placed):
    host, lab = dice.choice([*STORES, "head", _busy_node(dice, placed), _busy_node(dice, placed)]), jobs.cluster.lab
    wait = dice.uniform(0, 15)

    def blow():
        began = time.monotonic()
        lab.kill(host)
        time.sleep(wait)
        lab.boot(host)
        if host in STORES and time.monotonic() - began > LOST_AFTER - 10:
            jobs.losses.append(jobs.turn)

    return Fault(f"{host} loses power for {wait:.0f} s", {host}, blow)


def kill_service(dice, jobs, placed):
    host, service = dice.choice(
        [("head", "controller"), (dice.choice(STORES), "store"), (_busy_node(dice, placed), "agent")]
    )
    return Fault(f"kill -9 of the {service} on {host}", {host}, lambda: _kill(jobs.cluster, host, service))


def kill_in_a_freeze(dice, jobs, placed):
    cluster, victim = jobs.cluster, dice.choice(["agent", "store", "watchdog", "controller"])

    def blow():
        cluster.sh("store1", ": > /run/pause-lvm; install /dev/stdin /usr/local/sbin/lvm", input=_PAUSING.encode())
        try:
            jobs.next_turn()
            name = until(lambda: cluster.run("store1", "cat /run/paused-lvm").stdout.decode(), "a freeze")
            node = cluster.sh("head", f"squeue -h -j {name.partition('-')[0][3:]} -o %B").strip()
            if victim == "watchdog":
                cluster.sh(node, "kill -9 $(pgrep -f '[s]ckpt-freeze /proc')")
            else:
                _kill(cluster, {"agent": node, "store": "store1", "controller": "head"}[victim], victim)
        finally:
            cluster.sh("store1", "rm -f /run/pause{,d}-lvm /usr/local/sbin/lvm")

    return Fault(f"kill -9 of the {victim} during a freeze", set(HOSTS), blow, begins_turn=True)


@contextmanager
def _stalled_by_its_prolog(cluster, node):
    """An agent that is stalled any sooner may count as gone, and then no Prolog runs there."""
    cluster.sh(node, f"mv {_PROLOG} {_PROLOG}.real; install /dev/stdin {_PROLOG}", input=_STALLING.encode())
    try:
        yield
    finally:
        cluster.run(node, f"mv {_PROLOG}.real {_PROLOG}")
        cluster.sh(node, "systemctl kill --signal=CONT --kill-whom=main sckpt-agent")


def kill_hook(dice, jobs, placed):
    cluster, hook = jobs.cluster, dice.choice(["prolog", "epilog", "prolog-slurmctld", "epilog-slurmctld"])
    job = dice.choice([job for job, nodes in placed.items() if len(nodes) == 1])
    [node], on_head = placed[job], hook.endswith("slurmctld")
    host = "head" if on_head else node
    # Once it is talking to its service.
    kill = f"until p=$(pgrep -xn {hook[:15]}) && ls -l /proc/$p/fd | grep -q socket:; do sleep 0.05; done; kill -9 $p"

    def blow():
        service = "controller" if on_head else "agent"
        with _stalled_by_its_prolog(cluster, node) if hook == "prolog" else stalled(cluster, host, service):
            if hook.startswith("prolog"):
                jobs.submit("once", "fast", "user1", f"--nodelist={node}", "--partition=main,spare")
                cluster.sh(host, kill, timeout=120)
            elif on_head:
                cluster.sh(host, f"scontrol requeue {job.id} & {kill}", timeout=120)
            else:
                cluster.sh("head", f"scontrol requeue {job.id}")
                cluster.sh(host, kill, timeout=120)

    return Fault(f"kill -9 of {hook} on {host}", set(HOSTS), blow)


def _links(dice, placed):
    host = dice.choice([*STORES, "head", _busy_node(dice, placed), _busy_node(dice, placed)])
    return host, ["mgmt"] if host == "head" else dice.choice([["a"], ["b"], ["a", "b"], ["mgmt"], ["mgmt", "a", "b"]])


def _cuts(lab, host, nets, spells):
    for down, up in spells:
        for net in nets:
            lab.cut(host, net)
        time.sleep(down)
        for net in nets:
            lab.mend(host, net)
        time.sleep(up)


def cut(dice, jobs, placed):
    (host, nets), seconds = _links(dice, placed), dice.uniform(5, 30)
    text = f"{host} is cut off {', '.join(nets)} for {seconds:.0f} s"
    return Fault(text, {host}, lambda: _cuts(jobs.cluster.lab, host, nets, [(seconds, 0)]))


def flap(dice, jobs, placed):
    (host, nets), spells = _links(dice, placed), [(dice.uniform(1, 7), dice.uniform(0.5, 3)) for _ in range(4)]
    return Fault(f"{host} flaps on {', '.join(nets)}", {host}, lambda: _cuts(jobs.cluster.lab, host, nets, spells))


def slow(dice, jobs, placed):
    (host, nets), lab = _links(dice, placed), jobs.cluster.lab

    def blow():
        for net in nets:
            lab.limit(host, net, 1)
        time.sleep(20)
        for net in nets:
            lab.limit(host, net, None)

    return Fault(f"{host} has 1 Mbit/s on {', '.join(nets)}", {host}, blow)


def full_pool(dice, jobs, placed):
    cluster, job = jobs.cluster, jobs.lasting[-1]

    def blow():
        before = job.output
        fill(cluster)
        try:
            jobs.next_turn()
            until(lambda: job.output != before or jobs.is_done(job) or job.state != "RUNNING", job.describe)
        finally:
            cluster.sh("store2", "lvremove -qy sckpt-small/filler")

    return Fault("pool small is full", set(HOSTS), blow, begins_turn=True)


def clock_step(dice, jobs, placed):
    """munge turns down a host of Slurm's whose clock is five minutes off."""
    host = dice.choice([*STORES, "head", dice.choice(NODES)])
    seconds = round(dice.choice([-1, 1]) * dice.uniform(0.1, 1) * (86400 if host in STORES else 240))

    def blow():
        jobs.cluster.sh(host, SHIFT_CLOCK.format(seconds))
        time.sleep(15)
        jobs.cluster.sh(host, SHIFT_CLOCK.format(-seconds))

    return Fault(f"the clock of {host} is off by {seconds} s", {host}, blow)


KINDS = [power_cut, cut, kill_service, flap, kill_in_a_freeze, kill_hook, power_cut, slow, clock_step, kill_service]
KINDS += [power_cut, cut, kill_in_a_freeze, kill_hook, full_pool]
