"""`sckpt store`"""

import asyncio
import math
import time
from functools import partial

from checkpoint_pool.adapters import mounts, systemd, tasks
from checkpoint_pool.adapters.nvmet import Target
from checkpoint_pool.config import Config
from checkpoint_pool.examination.host import Examiner
from checkpoint_pool.model import places
from checkpoint_pool.rpc import server
from checkpoint_pool.rpc.client import Cluster, Itself
from checkpoint_pool.rpc.holder_calls import Ping
from checkpoint_pool.rpc.tls import ClusterKey
from checkpoint_pool.rules.outlook import Sightings
from checkpoint_pool.rules.trust import Trust
from checkpoint_pool.store import boots, integrity
from checkpoint_pool.store.backups import Backups
from checkpoint_pool.store.catalogue import Catalogue
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.copies import Copies
from checkpoint_pool.store.crews import Crews
from checkpoint_pool.store.dossiers import Dossiers
from checkpoint_pool.store.editing import Editing
from checkpoint_pool.store.endings import Endings
from checkpoint_pool.store.exports import Exports
from checkpoint_pool.store.fetching import Fetching
from checkpoint_pool.store.grants import Grants
from checkpoint_pool.store.health import Health
from checkpoint_pool.store.holding import Holding
from checkpoint_pool.store.inspection import MANIFESTS, Inspection
from checkpoint_pool.store.ledger import Ledger
from checkpoint_pool.store.neighbours import Neighbours
from checkpoint_pool.store.pressure import Pressure
from checkpoint_pool.store.reading import Reading
from checkpoint_pool.store.snapshots import Snapshots
from checkpoint_pool.store.starts import Starts
from checkpoint_pool.store.state import State
from checkpoint_pool.store.stocktaking import Stocktaking
from checkpoint_pool.store.successions import Successions
from checkpoint_pool.store.sweep import Sweep
from checkpoint_pool.store.switches import Switches
from checkpoint_pool.store.transfer import Transfer
from checkpoint_pool.store.upkeep import Upkeep
from checkpoint_pool.store.volumes import Volumes


async def serve(config: Config, key: ClusterKey, name: str) -> None:
    for directory in (places.STATE, MANIFESTS, places.SNAPSHOTS):
        directory.mkdir(mode=0o700, exist_ok=True)
    for directory in places.SNAPSHOTS.iterdir():
        mounts.unmount(directory)
    settings = config.stores[name]
    target = Target(settings)
    await target.load()
    woken: list[tasks.Cycle] = []

    def wake() -> None:
        for cycle in woken:
            cycle.wake()

    integrity.set_aside_if_damaged(places.CATALOGUE)
    catalogue = Catalogue(places.CATALOGUE, name)
    state = State(
        name=name,
        config=config,
        catalogue=catalogue,
        exports=Exports(target, len(settings.fabrics), catalogue.holdings, config.authenticate_hosts, boots.boot_id()),
        pools={
            title: Volumes(name, title, config, catalogue, wake)
            for title, pool in config.pools.items()
            if name in pool.stores
        },
        cluster=Cluster(config, key),
        itself=Itself(name),
        sightings=Sightings(config, time.monotonic()),
        trust=Trust(time.monotonic(), Ping.limit or math.inf),
        wake=wake,
    )
    inspection, checks, successions = Inspection(state), Checks(state), Successions(state)
    dossiers, endings = Dossiers(state, checks, successions), Endings(state, checks)
    snapshots, neighbours = Snapshots(state, checks, dossiers), Neighbours(state, endings)
    sweep, upkeep, backups = Sweep(state, checks, endings, inspection), Upkeep(state, checks), Backups(state)
    routes = server.Routes(
        *(Ledger(state), Switches(state, successions), Crews(catalogue), neighbours, successions, sweep),
        *(Starts(state, checks, endings, dossiers), Grants(state, checks), snapshots, endings),
        *(Health(state), Stocktaking(state, backups), backups, Examiner(name, config, key)),
        *(Holding(state, inspection), Transfer(state, inspection), inspection),
        *(
            Reading(state, endings),
            Fetching(state, checks, endings, inspection, dossiers),
            Editing(state, checks, snapshots, dossiers),
        ),
    )
    state.itself.answer = routes.answer
    spreading = tasks.Cycle(dossiers.step, rest=0.2)
    catalogue.listeners.append(lambda _: spreading.wake())
    woken += [tasks.Cycle(sweep.records), tasks.Cycle(sweep.devices), spreading]
    look_at_itself = partial(neighbours.greet, name)
    pressures = [Pressure(state, volumes, look_at_itself).step for volumes in state.pools.values()]
    cycles = [*woken, *map(tasks.Cycle, [neighbours.step, upkeep.scrub, upkeep.measure, *pressures])]
    cycles.append(tasks.Cycle(partial(integrity.watch, places.CATALOGUE)))
    copies = Copies(state, checks, dossiers, successions)

    await boots.restore_exports(state)
    # A catalogue that was lost is rebuilt before anyone can take it for an empty one.
    for volumes in state.pools.values():
        await volumes.refresh()
    await look_at_itself()
    listener = await server.listen(settings.port, key, routes.answer)
    systemd.ready()
    try:
        await asyncio.gather(copies.run(), backups.run(), *(cycle.run() for cycle in cycles))
    finally:
        listener.close()
        if await systemd.host_is_stopping():
            await boots.shut_down(state)
