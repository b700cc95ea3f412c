"""What an agent tells of its paths and its saves, and a user's way to `sckpt status`."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from checkpoint_pool.adapters import mounts, nfs, nvme, tasks
from checkpoint_pool.agent import saver
from checkpoint_pool.agent.jobs import Jobs
from checkpoint_pool.config import Config
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model import places
from checkpoint_pool.model.leaks import Held
from checkpoint_pool.model.status import Status
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.client import Peer
from checkpoint_pool.rpc.health_calls import NodePulse, NodeVitals, Overview, Stocktake
from checkpoint_pool.rules.paths import Look, PathLog

TICK = 2
"""A path that is lost stays so for at least the delay before it reconnects, which is as long."""


class Health:
    def __init__(self, config: Config, jobs: Jobs) -> None:
        self._config, self._jobs, self._log = config, jobs, PathLog()

    def series_of(self, job: str) -> str | None:
        known = (each.record.series for each in reversed(self._jobs.attachments))
        return next((each.key for each in known if each.claim.label == job), None)

    async def step(self) -> float:
        self._log.see(self._looks(), time.monotonic())
        return TICK

    def _looks(self) -> Iterator[Look]:
        records = [each.record for each in self._jobs.attachments if each.in_use and each.record.mounted]
        exports = [(each.series.key, export) for each in records for export in (each.export, *each.peers) if export]
        connections = {(each.export, each.address): each for each in nvme.connections()} if exports else {}
        for series, export in exports:
            store = self._config.stores.get(export.store)
            for fabric, address in store.fabrics.items() if store else ():
                connection = connections.get((export.name, address))
                waiting = nvme.in_flight(connection) if connection else None
                yield Look(series, export.name, export.store, fabric, waiting is not None, waiting or 0)

    async def stocktake(self, call: Stocktake) -> Held:
        parents = (places.DIRS, places.PROBES, *places.PEERS.iterdir())
        return Held(
            {
                "mount": [str(each) for parent in parents for each in mounts.mounted_under(parent)],
                "connection": [each.export for each in nvme.connections()],
                "share": [path for path, _ in nfs.exported()],
            }
        )

    async def pulse(self, call: NodePulse) -> NodeVitals:
        return NodeVitals(self._log.drain(time.monotonic()), self._log.down(), saver.timings.drain())


class Overviews:
    def __init__(self, controller: Peer) -> None:
        self._controller = controller
        self._turns = tasks.Locks()

    async def overview(self, call: Overview, channel: Channel) -> Status:
        uid = channel.credentials()[1]
        try:
            async with self._turns(uid):
                return await self._controller.ask(replace(call, uid=uid))
        except Unavailable as error:
            raise Unavailable(f"{error}. `sckpt pools` does without it, and root can run `sckpt doctor`") from None
