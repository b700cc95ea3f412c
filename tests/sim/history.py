"""One seed's cluster, jobs and faults, from the first boot until everything has come to rest."""

import asyncio
import logging
import traceback
from contextlib import suppress
from functools import partial

from promises import checker

from checkpoint_pool.agent import service as agent
from checkpoint_pool.config import Config, FastDetection, Pool, Store
from checkpoint_pool.controller import service as controller
from checkpoint_pool.store import service as store
from sim import faults, network, observer, scheduler, slurm, users, workload
from sim.clock import background, dice, later, loop, running
from sim.hosts import Host, Killed, Process, hosts, log
from sim.workload import facts

TROUBLE = 80
PATIENCE = 700
NODES = 3
CUES = ("takes over", "is now kept", "starts on", "is fenced", "is saved as", "rebuilt", "boots", "mended", "is done")
"""Half of the faults wait for such a line in a log, since the moments that follow it are short and delicate."""

_cued = []


class Journal(logging.Handler):
    def __init__(self, write):
        super().__init__()
        self._write = write

    def emit(self, record):
        process, error = running.get(), record.exc_info and record.exc_info[1]
        if (process and not process.alive and record.name != "sim") or isinstance(error, Killed):
            return
        for cue, heard in _cued:
            if cue in record.getMessage():
                later(0, heard.set)
        if error:
            frame = traceback.extract_tb(error.__traceback__)[-1:]
            facts.tracebacks.append(f"{error!r} in {frame[0].name if frame else record.getMessage()}")
        self._write(f"{loop.now:8.3f} {process.host.name if process else '-':6} {self.format(record)}")


def _build():
    names = tuple(f"store{number + 1}" for number in range(dice.choice([2, 2, 3])))
    settings = {"stores": names, "lost_after": faults.LOST_AFTER, "scrub": 240, "max_restarts": 100}
    pools = {"safe": Pool(copies=2, **settings)} | ({"fast": Pool(**settings)} if dice.random() < 0.3 else {})
    config = Config(
        controllers=("head",),
        stores={name: Store({"a": f"192.0.2.{number + 1}"}) for number, name in enumerate(names)},
        pools=pools,
        fast_detection=FastDetection(enabled=dice.random() < 0.3),
    )
    for name in names:
        Host(name, partial(store.serve, config, faults.KEY)).groups = {f"sckpt-{pool}": {} for pool in pools}
    Host("head", partial(controller.serve, config, faults.KEY))
    slurm.down.update({f"node{number + 1}": False for number in range(NODES)})
    for name in (*slurm.down, "login"):
        Host(name, partial(agent.serve, config, faults.KEY))
    facts.copies = {name: pool.copies for name, pool in pools.items()}
    return config


async def _after(seconds, fault, config):
    await asyncio.sleep(seconds)
    if dice.random() < 0.5:
        _cued.append((dice.choice(CUES), heard := asyncio.Event()))
        with suppress(TimeoutError):
            await asyncio.wait_for(heard.wait(), 45)
        await asyncio.sleep(dice.choice([0, 0.2, 2]) * dice.random())
    await fault(config)


async def _live(kinds):
    config = _build()
    for host in hosts.values():
        host.power_on()
    network.keep_alive()
    background(scheduler.schedule())
    for start in (4, *(dice.triangular(4, TROUBLE, 4) for _ in range(dice.randint(1, 3)))):
        later(start, workload.submit, list(config.pools), NODES)
    for _ in range(dice.randint(0, 8)):
        later(dice.uniform(10, TROUBLE + 30), users.act)
    # A few kinds at a time find more than all at once, which mostly keep the jobs from running.
    often = [each for each in kinds if each in ("crash", "power_cut", "partition")]
    chosen = dice.sample(kinds, min(len(kinds), dice.randint(1, 3))) + dice.sample(often, min(len(often), 1))
    planned = [faults.KINDS[dice.choice(chosen)] for _ in range(dice.randint(2, 7) if chosen else 0)]
    log.info("%d stores, pools %s, faults %s", len(config.stores), [*config.pools], [f.__name__ for f in planned])
    await asyncio.gather(
        asyncio.sleep(TROUBLE + 30), *(_after(dice.triangular(4, TROUBLE, 4), f, config) for f in planned)
    )
    log.info("every fault has healed")
    deadline, calm = loop.now + PATIENCE, 0
    while calm < 2 and loop.now < deadline and not checker.of_history(facts):
        await asyncio.sleep(8)
        serving = all(host.listeners for host in hosts.values())
        calm = calm + 1 if serving and not checker.broken(observer.look()) else 0
    if calm < 2:
        return checker.of_history(facts) or checker.broken(observer.look())
    await Process(hosts["login"], "user", slurm.UID).run(users.get_everything())
    return checker.broken(facts)


def run(seed, kinds, write):
    """Gives the broken promises. A process can do this once."""
    dice.seed(seed)
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[Journal(write)])
    observer.note_losses()
    return loop.run_until_complete(background(_live(kinds)))
