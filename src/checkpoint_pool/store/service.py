"""`sckpt store`"""

import asyncio
from contextlib import suppress

from checkpoint_pool.adapters import mounts, systemd, tasks
from checkpoint_pool.adapters.nvmet import Target
from checkpoint_pool.config import Config
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model import places
from checkpoint_pool.model.fabric import host_of
from checkpoint_pool.rpc import server
from checkpoint_pool.rpc.tls import ClusterKey
from checkpoint_pool.store import boots
from checkpoint_pool.store.catalogue import Catalogue
from checkpoint_pool.store.checks import MANIFESTS, Checks
from checkpoint_pool.store.editing import Editing
from checkpoint_pool.store.endings import Endings
from checkpoint_pool.store.exports import Exports
from checkpoint_pool.store.ledger import Ledger
from checkpoint_pool.store.reading import Reading
from checkpoint_pool.store.snapshots import Snapshots
from checkpoint_pool.store.starts import Starts
from checkpoint_pool.store.state import State
from checkpoint_pool.store.sweep import Sweep
from checkpoint_pool.store.volumes import Volumes


async def serve(config: Config, key: ClusterKey, name: str) -> None:
    if name not in config.stores:
        raise Refused(f"{places.CONFIG} has no store {name!r}: add it, or give this host's entry with --name")
    for directory in (places.STATE, MANIFESTS, places.SNAPSHOTS):
        directory.mkdir(mode=0o700, exist_ok=True)
    for directory in places.SNAPSHOTS.iterdir():
        mounts.unmount(directory)
    settings = config.stores[name]
    target = Target(settings.fabrics.values(), settings.nvme_port)
    await target.load()
    cycles: list[tasks.Cycle] = []

    def wake() -> None:
        for cycle in cycles:
            cycle.wake()

    derive = key.derive if config.authenticate_hosts else None
    catalogue = Catalogue(places.STATE / "catalogue.sqlite")
    state = State(
        name=name,
        boot=boots.boot_id(),
        config=config,
        catalogue=catalogue,
        exports=Exports(target, len(settings.fabrics), lambda node: host_of(node, derive)),
        pools={
            title: Volumes(title, pool, catalogue, wake) for title, pool in config.pools.items() if name in pool.stores
        },
        wake=wake,
    )
    checks = Checks(state)
    endings = Endings(state, checks)
    snapshots = Snapshots(state, checks)
    sweep = Sweep(state, checks, endings)
    cycles += [tasks.Cycle(sweep.records), tasks.Cycle(sweep.devices)]
    routes = server.Routes(
        Ledger(state),
        Starts(state, checks, endings),
        snapshots,
        endings,
        Reading(state, checks, endings),
        Editing(state, checks, snapshots),
    )

    await boots.restore_exports(state)
    # A catalogue that was lost is rebuilt before anyone can take it for an empty one.
    for volumes in state.pools.values():
        with suppress(Failure):
            await volumes.usage()
    listener = await server.listen(settings.port, key, routes.answer)
    systemd.ready()
    try:
        await asyncio.gather(*(cycle.run() for cycle in cycles))
    finally:
        listener.close()
        if await systemd.host_is_stopping():
            await boots.shut_down(state)
