"""What goes wrong. Each fault is a coroutine that ends when the fault has healed."""

import asyncio
from contextlib import suppress

from checkpoint_pool.errors import Failure
from checkpoint_pool.model.units import HOUR
from checkpoint_pool.rpc.client import Cluster
from checkpoint_pool.rpc.store_calls import Drain
from sim import filesystem, network, observer, scheduler, slurm, thin, users, workload
from sim.clock import dice, later, loop
from sim.hosts import Process, hosts, log
from sim.journal import hears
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


async def firewall(config):
    """A store can be called by another, and cannot call it."""
    wall = tuple(hosts[name] for name in dice.sample(list(config.stores), 2))
    log.info("cut: calls from %s to %s", *(each.name for each in wall))
    network.walls.append(wall)
    await _outage()
    network.walls.remove(wall)
    log.info("mended: calls from %s to %s", *(each.name for each in wall))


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


async def slow_slurm(config):
    slurm.weather.slowness = dice.choice([2, 8, 15])
    await _outage()
    slurm.weather.slowness = 0


async def bad_lvm(config):
    await _spell(thin.weather, dice.choice([0.05, 0.3]))


def step_clock(host, seconds):
    log.info("the clock of %s steps by %d s", host.name, seconds)
    host.skew += seconds
    # Slurm would keep these waiting for hours, so an administrator lets them start.
    for job in slurm.queue.values():
        if job.eligible > slurm.now() + slurm.REQUEUE_DELAY:
            job.eligible = slurm.now()


async def clock_step(config):
    (_, host), seconds = _any("store", "store", "head", "node"), dice.choice([-1, 1]) * dice.uniform(1, 30) * HOUR
    step_clock(host, seconds)
    if dice.random() < 0.5:
        await _outage()
        step_clock(host, -seconds)


def _a_job(state):
    found = [job for job in slurm.queue.values() if job.state == state]
    return dice.choice(found) if found and hosts["head"].up else None


async def cancel(config):
    """While it starts, or while it waits after a requeue."""
    if dice.random() < 0.5 and (job := _a_job("RUNNING")):
        job.requeue()
        await asyncio.sleep(dice.random() * 5)
    else:
        job = workload.submit(list(config.pools), len(slurm.down))
        await hears(dice.choice([f"job {job.label} starts", f"Prolog of job {job.label}"]), 30)
        await asyncio.sleep(dice.random() * 0.3)
    if hosts["head"].up and not job.listed().finished:
        job.end("CANCELLED")


async def late_epilog(config):
    if job := _a_job("RUNNING"):
        job.overtakes, job.favourites = dice.uniform(2, 25), dice.choice([job.nodes, ()])
        job.requeue()
        await asyncio.sleep(25)


async def handover(config):
    """One job ends just as another starts on its nodes."""
    if job := _a_job("RUNNING"):
        workload.submit(list(config.pools), len(slurm.down)).favourites = job.nodes
        await asyncio.sleep(dice.random() * 2)
        if job.state == "RUNNING" and hosts["head"].up:
            job.end("CANCELLED")


async def lost_queue(config):
    """Slurm loses its state, kills what runs, and gives the ids out again."""
    labels = [label for label in slurm.queue if label not in workload.named | workload.reused][:2]
    slurm.forget_everything()
    workload.reused.update(labels)
    for label in labels:
        await asyncio.sleep(dice.choice([0, 3, 20]) * dice.random())
        workload.submit(list(config.pools), len(slurm.down), label)


async def meddling(config):
    """An owner removes a checkpoint while it is fetched, copied or resumed from."""
    await hears("is saved as", 30)
    if dice.random() < 0.5 and (job := _a_job("RUNNING")):
        job.requeue()
        await hears(dice.choice(["is fenced", "is verified", f"job {job.label} starts"]), 30)
    users.run(users.get)
    await asyncio.sleep(dice.random())
    users.run(users.remove)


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
    observer.drained.add(host.name)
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
        firewall,
        bad_calls,
        bad_hooks,
        bad_slurm,
        slow_slurm,
        bad_lvm,
        clock_step,
        cancel,
        late_epilog,
        handover,
        lost_queue,
        meddling,
        lost_catalogue,
        replacement,
        rot,
        drain,
    )
}
