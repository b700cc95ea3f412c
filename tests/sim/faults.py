"""What goes wrong. Each fault is a coroutine that ends when the fault has healed."""

import asyncio
from contextlib import suppress

from checkpoint_pool.errors import Failure
from checkpoint_pool.rpc.client import Cluster
from checkpoint_pool.rpc.store_calls import Drain
from sim import filesystem, network, observer, scheduler, slurm
from sim.clock import dice, later, loop
from sim.hosts import Process, hosts, log
from sim.workload import facts

LOST_AFTER = 30
KEY = type("Key", (), {"client": None, "server": None})

_EFFECTS = {
    "store": [{"catalogue"}, {"lvm"}, {"lvm", "nvmet", "mount", "file"}, {"device"}, {"network"}],
    "head": [{"slurm"}, {"network"}],
    "node": [{"nvme", "mount", "file"}, {"network"}],
}


def _any(*roles):
    role = dice.choice(roles)
    return role, dice.choice([host for name, host in hosts.items() if name.startswith(role)])


def _outage():
    return asyncio.sleep(dice.choice([dice.uniform(1, 10), dice.uniform(0.6, 1.4) * LOST_AFTER, dice.uniform(45, 100)]))


async def _at_an_effect(role, host, blow):
    blown = loop.create_future()

    def fuse():
        blow()
        later(0, blown.set_result, None)

    service = host.service
    if service.fuse is None:
        service.fuse = (dice.choice(_EFFECTS[role]), dice.randrange(dice.choice([4, 30])), fuse)
        await asyncio.wait([blown], timeout=30)
        service.fuse = None


async def crash(config):
    role, host = _any("store", "store", "head", "node")
    await _at_an_effect(role, host, lambda: host.crash(dice.choice([2, 2, 2, 10, 50])))


async def power_cut(config):
    role, host = _any("store", "store", "store", "head", "node", "node")
    if dice.random() < 0.5:
        await _at_an_effect(role, host, host.power_off)
    else:
        host.power_off()
    await _outage()
    host.power_on()


async def reboot(config):
    _, host = _any("store")
    if host.up and not host.stopping:
        await host.shut_down()
        await _outage()
        host.power_on()


async def partition(config):
    _, host = _any("store", "store", "store", "head", "node")
    other = dice.choice([None, _any("store", "head", "node")[1]])
    cut = (host, other, dice.choice([("mgmt", "fabric"), ("mgmt", "fabric"), ("mgmt",), ("fabric",)]))
    what = f"{host.name} and {other.name if other else 'all'} on {' and '.join(cut[2])}"
    log.info("cut: %s", what)
    network.cuts.append(cut)
    await _outage()
    network.cuts.remove(cut)
    log.info("mended: %s", what)


async def split(config):
    """A store first loses its neighbours, and then everything."""
    _, host = _any("store")
    own = [(host, hosts[name], ("mgmt", "fabric")) for name in config.stores if name != host.name]
    log.info("cut: %s and the other stores", host.name)
    network.cuts += own
    await asyncio.sleep(dice.uniform(0, dice.choice([5, 40])))
    log.info("cut: %s and the head", host.name)
    network.cuts += (more := [(host, dice.choice([hosts["head"], None]), ("mgmt", "fabric"))])
    await asyncio.sleep(dice.uniform(1, 3) * LOST_AFTER)
    for cut in own + more:
        network.cuts.remove(cut)
        log.info("mended: %s and %s", host.name, cut[1].name if cut[1] else "all")
        await asyncio.sleep(dice.choice([0, 20]) * dice.random())


async def _spell(weather, trouble):
    weather.trouble = trouble
    await _outage()
    weather.trouble = 0


async def bad_calls(config):
    await _spell(network.weather, dice.choice([0.02, 0.1]))


async def bad_hooks(config):
    await _spell(scheduler.weather, 0.4)


async def bad_slurm(config):
    await _spell(slurm.weather, dice.choice([0.1, 0.5]))


def _is_first_disaster():
    """Two copies are promised to survive one."""
    return not observer.disasters


async def lost_catalogue(config):
    _, host = _any("store")
    if _is_first_disaster():
        log.info("%s loses its catalogue", host.name)
        observer.disasters.append(host.name)
        host.crash()
        host.database = None
        facts.losses.append(loop.now)


async def replacement(config):
    _, host = _any("store")
    for _ in range(30):
        if _is_first_disaster() and observer.can_spare(host):
            log.info("%s is replaced by an empty store", host.name)
            observer.disasters.append(host.name)
            observer.forfeit_all_on(host)
            host.power_off()
            host.database, host.files, host.groups = None, {}, {name: {} for name in host.groups}
            facts.losses.append(loop.now)
            await _outage()
            return host.power_on()
        await asyncio.sleep(1)


async def rot(config):
    """In one copy of a block, where every volume that shares it has another."""
    _, host = _any("store")
    volumes = [each for group in host.groups.values() for each in group.values()]
    chunks = [each.chunks[chunk] for each in volumes if not each.writable for chunk in filesystem.data_chunks(each)]
    if chunks and _is_first_disaster():
        chunk = dice.choice(chunks)
        sharing = [each.name for each in volumes if any(chunk is other for other in each.chunks.values())]
        if observer.are_copied(host, sharing):
            log.info("a block of %s rots on %s", sharing, host.name)
            observer.disasters.append(host.name)
            chunk[:1] = b"?"


async def drain(config):
    _, host = _any("store")

    async def switch(draining):
        for pool in config.pools:
            while True:
                with suppress(Failure):
                    await Cluster(config, KEY).store(host.name).ask(Drain(pool, draining))
                    break
                await asyncio.sleep(3)
        log.info("%s is %s", host.name, "being drained" if draining else "back in service")

    admin = Process(hosts["login"], "admin")
    await admin.run(switch(True))
    await _outage()
    # A repeat of the first call must not come after the second.
    await asyncio.sleep(20)
    await admin.run(switch(False))


KINDS = {
    each.__name__: each
    for each in (
        crash,
        power_cut,
        reboot,
        partition,
        split,
        bad_calls,
        bad_hooks,
        bad_slurm,
        lost_catalogue,
        replacement,
        rot,
        drain,
    )
}
