"""A holder's volumes for runs and checkpoints: it makes, exports and fences them as their series' home asks."""

from contextlib import AsyncExitStack

from msgspec.structs import replace

from checkpoint_pool.adapters import tasks
from checkpoint_pool.adapters.lvm import Urgency
from checkpoint_pool.errors import Refused, Unavailable
from checkpoint_pool.model.probe import Export
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.holder_calls import Capture, Clone, HandOut, Order, Provide, Stretch, Withdraw
from checkpoint_pool.rules import capacity
from checkpoint_pool.store.holdings import Exported, Pending
from checkpoint_pool.store.inspection import Inspection
from checkpoint_pool.store.state import State

LONGEST_HOLD = 600


class Holding:
    def __init__(self, state: State, inspection: Inspection) -> None:
        self._state, self._exports, self._inspection = state, state.exports, inspection

    def _expect(self, pool: str, order: Order, names: list[str]) -> None:
        pending = (Pending(pool=pool, volume=name, home=order.home, series=order.series) for name in names)
        self._state.catalogue.holdings.expect(*pending)

    async def provide(self, call: Provide, channel: Channel) -> None:
        state, volumes = self._state, self._state.pool(call.pool)
        await volumes.require_working()
        promised = sum(each.size for each in call.clones if each.tags)
        if why := capacity.obstacle(state.load(call.pool), volumes.pool, promised, call.newcomer):
            raise Unavailable(f"pool {call.pool} has no room on {state.name}: {why}")
        names = [each.name for each in call.clones]
        with volumes.lease(*names):
            with state.catalogue.together():
                self._expect(call.pool, call.order, names)
                for each in call.clones:
                    self._exports.record(self._export(call, each))
            for each in call.clones:
                async with AsyncExitStack() as stack:
                    origin = each.origin or await stack.enter_async_context(volumes.blank(each.size))
                    await volumes.clone(origin, each.name, each.size, each.tags)
                await self._exports.open(each.name, volumes.group.device(each.name))
            await channel.send([volumes.group.size(name) for name in names])
            await channel.until_closed(LONGEST_HOLD)

    def _export(self, call: Provide, clone: Clone) -> Exported:
        return Exported(
            pool=call.pool,
            series=call.order.series,
            volume=clone.name,
            uuid=clone.uuid,
            nodes=clone.nodes,
            size=clone.size if clone.tags else 0,
            boot=self._exports.boot,
        )

    def _require_open(self, name: str) -> Exported:
        export = self._exports.records.get(name)
        if export is None or not self._exports.is_open(name):
            why = f": {export.broken}" if export and export.broken else ""
            raise Refused(f"{self._state.name} no longer serves the run's volume{why}")
        return export

    async def hand_out(self, call: HandOut) -> list[Export]:
        found = []
        for name, origin in call.volumes.items():
            sample = await self._inspection.sample(self._state.pool(call.pool), origin) if origin else b""
            export = self._require_open(name)
            secrets = self._exports.secrets([node for node in call.nodes if node in export.nodes])
            found.append(Export(self._state.name, name, export.uuid, sample, secrets))
        return found

    async def capture(self, call: Capture, channel: Channel) -> None:
        volumes = self._state.pool(call.pool)
        if volumes.load.metadata >= capacity.METADATA_STOP_AT:
            raise Unavailable(f"the metadata of pool {call.pool} on {self._state.name} is nearly full")
        with volumes.lease(*call.origins, *call.origins.values()):
            self._expect(call.pool, call.order, list(call.origins))
            for name, origin in () if call.live else call.origins.items():
                await self._inspection.keep_manifest(name, await self._inspection.manifest(volumes, origin))
            async with volumes.group.turn(Urgency.SAVE if call.live else Urgency.START):
                await channel.send(None)
                # The home may still be waiting for its turn on other stores.
                labels = await channel.receive(dict[str, set[str]], Capture.limit)
                for name, origin in call.origins.items():
                    if call.live:
                        self._require_open(origin)
                    await volumes.snapshot(origin, name, labels[name])
            await channel.send(None)
            await channel.until_closed(LONGEST_HOLD)

    async def withdraw(self, call: Withdraw) -> None:
        for name in call.volumes:
            await self._exports.withdraw(name)

    async def stretch(self, call: Stretch) -> None:
        self._require_open(call.volume)
        await self._state.pool(call.pool).group.extend(call.volume, call.size)
        self._exports.record(replace(self._require_open(call.volume), size=call.size))
        await tasks.in_thread(self._exports.target.announce_size, call.volume)
