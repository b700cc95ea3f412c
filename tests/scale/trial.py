"""One size's cluster, from its boot until every job has ended and the store has tidied up."""

import asyncio
import logging
import time
from collections import Counter
from functools import partial
from statistics import median

from sim import network
from sim.clock import background, dice, loop
from sim.faults import KEY
from sim.hosts import Host, hosts
from sim.slurm import down

from checkpoint_pool.config import Alternate, Config, Pool, Store
from checkpoint_pool.controller import service as controller
from checkpoint_pool.controller.reconciler import Reconciler
from checkpoint_pool.model.units import GIB, MIB
from checkpoint_pool.rpc.client import Cluster
from checkpoint_pool.store import service as store
from scale import agent, cpu, memory, slurmctld, storage
from scale.workload import NODES_PER_POOL, Workload

BOOT = 5
PATIENCE = 1000
MEMORY_SAMPLES = 10


class _Complaints(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.lines = []

    def emit(self, record):
        self.lines.append(self.format(record))


def _build(nodes, rack):
    pool = Pool(stores=("store",), size=GIB, alternates={"main": (Alternate("spare"),)})
    pools = {f"pool{number}": pool for number in range(-(-nodes // NODES_PER_POOL))}
    config = Config(controllers=("head",), stores={"store": Store({"a": "192.0.2.1"})}, pools=pools)
    Host("store", partial(store.serve, config, KEY)).groups = {f"sckpt-{name}": {} for name in pools}
    Host("head", partial(controller.serve, config, KEY))
    agents = {name: agent.Agent(Cluster(config, KEY), name) for name in (f"node{each}" for each in range(nodes))}
    for name, each in agents.items():
        Host(name, each.serve)
        down[name] = False
    slurmctld.spare.update(list(agents)[nodes - max(rack, 1) :])
    for host in hosts.values():
        host.power_on()
    network.keep_alive()
    cpu.meter(hosts["head"], hosts["store"])
    return agents


def _record_cycles():
    """Gives a list that gains Slurm's commands from the start of each of the controller's cycles to the next."""
    cycles, step = [], Reconciler.step

    async def counted(reconciler):
        cycles.append(Counter(slurmctld.ran))
        slurmctld.ran.clear()
        return await step(reconciler)

    Reconciler.step = counted
    return cycles


def _is_tidy():
    left = "SELECT 1 FROM series WHERE state = 'active' UNION ALL SELECT 1 FROM garbage LIMIT 1"
    return not (hosts["store"].subsystems or hosts["store"].database.execute(left).fetchone())


async def _watch_memory(peaks, period):
    while True:
        await asyncio.sleep(period)
        peaks |= Counter({name: memory.held_by(hosts[name]) for name in ("head", "store")})


async def _live(nodes, rounds, rack, seconds, complaints):
    interpreter, cycles, peaks = memory.resident(), _record_cycles(), Counter()
    agents = _build(nodes, rack)
    await asyncio.sleep(BOOT)
    jobs, workload = nodes * rounds, Workload(agents, seconds)
    cycles.clear()
    background(workload.submit(jobs))
    background(_watch_memory(peaks, seconds * max(rounds / MEMORY_SAMPLES, 1)))
    await asyncio.sleep(rounds * seconds / 2)
    background(workload.fail(list(agents)[:rack]))
    while workload.completed < jobs or not _is_tidy():
        if loop.now > rounds * seconds + PATIENCE or any("Traceback" in line for line in complaints):
            raise RuntimeError("\n".join([f"{workload.completed} of {jobs} jobs completed", *complaints[-5:]]))
        await asyncio.sleep(1)
    waits, back = storage.seen.waits, list(workload.interrupted.values()) or [0]
    return {
        "agents": nodes,
        "jobs": jobs,
        "seconds": loop.now,
        "warnings": len(complaints),
        "controller_cpu": cpu.spent["head"] / jobs * 1000,
        "store_cpu": cpu.spent["store"] / jobs * 1000,
        "all_cpu": time.process_time(),
        "cycles": len(cycles),
        "queries": median(each["queries"] for each in cycles),
        "mean_queries": sum(each["queries"] for each in cycles) / len(cycles),
        "most_queries": max(each["queries"] for each in cycles),
        "mean_changes": sum(each["changes"] for each in cycles) / len(cycles),
        "changes_per_job": sum(each["changes"] for each in cycles) / jobs,
        "lvm_per_job": storage.seen.commands / jobs,
        "longest_wait": max(each.seconds for each in waits),
        "behind_clean_up": max(each.behind_clean_up for each in waits),
        "passed_clean_up": sum(each.passed_clean_up for each in waits),
        "overtaken": sum(each.overtaken > 0 for each in waits),
        "interrupted": len(workload.interrupted),
        "median_back": median(back),
        "last_back": max(back),
        "probes": agent.probes.total(),
        "interpreter": interpreter / MIB,
        "controller_objects": peaks["head"] / MIB,
        "store_objects": peaks["store"] / MIB,
        "process": memory.resident("VmHWM") / MIB,
    }


def run(nodes, rounds, rack, seconds, lvm_seconds):
    """Gives the figures. A process can do this once, after `sim.wiring.install`."""
    dice.seed(0)
    logging.basicConfig(handlers=[complaints := _Complaints()])
    cpu.install()
    slurmctld.install()
    storage.install(lvm_seconds)
    figures = loop.run_until_complete(background(_live(nodes, rounds, rack, seconds, complaints.lines)))
    return figures, complaints.lines
