"""One seed's cluster, jobs and faults, from the first boot until everything has come to rest."""

import asyncio
import logging
from functools import partial

from promises import checker

from checkpoint_pool.agent import service as agent
from checkpoint_pool.config import Config, FastDetection, Pool, Store
from checkpoint_pool.controller import service as controller
from checkpoint_pool.store import service as store
from sim import faults, network, observer, scheduler, slurm, users, workload
from sim.clock import background, dice, later, loop
from sim.hosts import Host, Process, hosts, log
from sim.journal import Journal, hears
from sim.workload import facts

TROUBLE = 80
PATIENCE = 700
NODES = 3
CUES = ("takes over", "is now kept", "starts on", "is fenced", "is saved as", "rebuilt", "boots", "mended", "is done")
"""Half of the faults wait for such a line in a log, since the moments that follow it are short and delicate."""


def boot(stores, pools, fast_detection=False, **settings):
    """`pools` has each one's number of copies."""
    names = tuple(f"store{number + 1}" for number in range(stores))
    settings |= {"stores": names, "lost_after": faults.LOST_AFTER, "scrub": 240, "max_restarts": 100}
    config = Config(
        controllers=("head",),
        stores={name: Store({"a": f"192.0.2.{number + 1}"}) for number, name in enumerate(names)},
        pools={name: Pool(copies=copies, **settings) for name, copies in pools.items()},
        fast_detection=FastDetection(enabled=fast_detection),
    )
    for name in names:
        Host(name, partial(store.serve, config, faults.KEY)).groups = {f"sckpt-{pool}": {} for pool in pools}
    Host("head", partial(controller.serve, config, faults.KEY))
    slurm.down.update({f"node{number + 1}": False for number in range(NODES)})
    for name in (*slurm.down, "login"):
        Host(name, partial(agent.serve, config, faults.KEY))
    facts.copies = pools
    for host in hosts.values():
        host.power_on()
    network.keep_alive()
    background(scheduler.schedule())
    return config


async def _after(seconds, fault, config):
    await asyncio.sleep(seconds)
    if dice.random() < 0.5:
        await hears(dice.choice(CUES), 45)
        await asyncio.sleep(dice.choice([0, 0.2, 2]) * dice.random())
    await fault(config)


async def random(kinds):
    pools = {"safe": 2} | ({"fast": 1} if dice.random() < 0.3 else {})
    config = boot(dice.choice([2, 2, 3]), pools, dice.random() < 0.3)
    for start in (4, *(dice.triangular(4, TROUBLE, 4) for _ in range(dice.randint(1, 3)))):
        later(start, workload.submit, list(config.pools), NODES)
    for _ in range(dice.randint(0, 8)):
        later(dice.uniform(10, TROUBLE + 30), users.act)
    # A few kinds at a time find more than all at once, which mostly keep the jobs from running.
    often = [each for each in kinds if each in ("crash", "power_cut", "partition")]
    chosen = dice.sample(kinds, min(len(kinds), dice.randint(1, 4))) + dice.sample(often, min(len(often), 1))
    planned = [faults.KINDS[dice.choice(chosen)] for _ in range(dice.randint(2, 8) if chosen else 0)]
    log.info("%d stores, pools %s, faults %s", len(config.stores), [*config.pools], [f.__name__ for f in planned])
    await asyncio.gather(
        asyncio.sleep(TROUBLE + 30), *(_after(dice.triangular(4, TROUBLE, 4), f, config) for f in planned)
    )


async def _to_its_end(story):
    await story
    log.info("every fault has healed")
    deadline, calm = loop.now + PATIENCE, 0
    while calm < 2 and loop.now < deadline and not checker.of_history(facts):
        await asyncio.sleep(8)
        if observer.disasters or facts.losses:
            users.follow_advice(bool(observer.disasters))
        serving = all(host.listeners for host in hosts.values())
        calm = calm + 1 if serving and not users.are_busy() and not checker.broken(observer.look()) else 0
    if calm < 2:
        return checker.of_history(facts) or checker.broken(observer.look())
    await Process(hosts["login"], "user", slurm.UID).run(users.get_everything())
    return checker.broken(facts) + users.findings


def run(seed, story, write):
    """Gives the broken promises. A process can do this once."""
    dice.seed(seed)
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[Journal(write)])
    observer.note_losses()
    return loop.run_until_complete(background(_to_its_end(story)))
