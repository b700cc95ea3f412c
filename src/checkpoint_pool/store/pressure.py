"""Keeps a thin pool from filling: it grows, then deleted data goes, and then the largest writer is stopped."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from checkpoint_pool.adapters import tasks
from checkpoint_pool.adapters.lvm import Urgency
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.load import Load
from checkpoint_pool.model.units import show_size
from checkpoint_pool.rules import capacity
from checkpoint_pool.store.holdings import Exported
from checkpoint_pool.store.state import State
from checkpoint_pool.store.volumes import Volumes

BUSY, IDLE = 0.5, 3
LOOK_FOR_ROOM, LOOK_FOR_ROOM_IDLY = 10, 600
RELIEF = 30
"""How long it may take until a stopped writer's blocks are free."""
PURGED_AT_ONCE = 20

log = logging.getLogger(__name__)


class Pressure:
    def __init__(self, state: State, volumes: Volumes, report: Callable[[], Awaitable[None]]) -> None:
        """`report` tells this store, as a home, of what it has stopped."""
        self._state, self._catalogue, self._volumes, self._report = state, state.catalogue, volumes, report
        self._growing: tasks.Shared[None] = tasks.Shared()
        self._last: tuple[float, Load] | None = None
        self._looked = time.monotonic()
        self._before: dict[str, int] = {}
        """What each run had written at the last stop. It was not the largest then, so only what it adds counts."""
        self._stopped = self._purged = float("-inf")

    async def step(self) -> float:
        volumes = self._volumes
        await volumes.refresh()
        load, now = self._state.load(volumes.name), time.monotonic()
        if load.problem:
            return IDLE
        then, before = self._last or (now - 1, load)
        self._last = (now, load)
        rate = (load.used - before.used) / load.capacity / (now - then)
        wants_room = volumes.pool.grow and capacity.wants_room(load, volumes.pool)
        if now - self._looked > (LOOK_FOR_ROOM if wants_room else LOOK_FOR_ROOM_IDLY):
            self._looked = now
            self._growing.start("growing", self._grow)
        stopping = capacity.must_stop(load, rate) and (rate > 0 or load.metadata > before.metadata or load.data > 0.999)
        self._purge(stopping)
        # Room is on its way while the pool grows, and for a while after a writer was stopped.
        relief = "growing" in self._growing or now - self._stopped < RELIEF
        imminent = load.data + rate * 3 >= 1 > load.data
        if stopping and (imminent or not relief):
            await self._stop_largest_writer(load, 0 if imminent else load.capacity * capacity.NOTABLE)
        elif load.data < capacity.GROW_AT and not capacity.is_pressed(load):
            self._before = {}
        return BUSY if load.volumes else IDLE

    async def _grow(self) -> None:
        volumes = self._volumes
        async with volumes.group.turn(Urgency.SAVE):
            room = await volumes.group.room()
            load = replace(volumes.load, spare=room.free)
            data, metadata = capacity.growth(load, volumes.pool, room.metadata) if volumes.pool.grow else (0, 0)
            await volumes.group.grow_pool(data, metadata)
        volumes.load = replace(volumes.load, spare=room.free - data - 2 * metadata)
        if data or metadata:
            log.info(
                "pool %s has grown by %s, and its metadata by %s", volumes.name, show_size(data), show_size(metadata)
            )
            self._looked = float("-inf")
            await volumes.refresh()

    def _purge(self, urgent: bool) -> None:
        """Each home does this for its own series, whichever of the pool's stores is short of room."""
        name, now = self._volumes.name, time.monotonic()
        pressed = {store for store, load in self._state.outlook(name).loads.items() if capacity.is_pressed(load)}
        pressed |= {self._state.name} if urgent else set()
        if (
            not pressed
            or now - self._purged < IDLE
            or any(pool == name for pool, _ in self._catalogue.holdings.garbage()[:PURGED_AT_ONCE] if not urgent)
        ):
            return
        self._purged = now
        deleted = [each for each in self._catalogue.deleted(name) if any(map(each.held_by, pressed))]
        for each in deleted[:PURGED_AT_ONCE]:
            series = self._catalogue.series(each.series)
            with self._catalogue.together():
                self._catalogue.discard(series, each)
                self._catalogue.note(
                    series, "purged", "deleted checkpoints were removed early, since the pool is nearly full"
                )
            self._state.wake()

    async def _written(self, export: Exported) -> int:
        """What a run has added to the pool, as far as that can be told without reading its metadata."""
        group, series = self._volumes.group, self._catalogue.find(export.series)
        checkpoints = self._catalogue.checkpoints(export.series)
        saved = sum(each.changed or 0 for each in checkpoints if series and each.epoch == series.epoch)
        with suppress(Failure, OSError):  # It has just ended.
            return min(group.written(export.volume), await group.mapped(export.volume) + saved)
        return 0

    async def _stop_largest_writer(self, load: Load, least: float) -> None:
        exports, name = self._state.exports, self._volumes.name
        running = [
            each
            for each in exports.records.values()
            if each.pool == name and each.size and exports.is_open(each.volume)
        ]
        sizes = dict(zip(running, await asyncio.gather(*map(self._written, running)), strict=True))
        added = {each: size - self._before.get(each.volume, 0) for each, size in sizes.items()}
        largest = max(added, key=added.__getitem__, default=None)
        if largest and added[largest] > least and exports.is_open(largest.volume):
            why = (
                f"pool {name} on {self._state.name} was {max(load.data, load.metadata):.0%} full, "
                f"and it had written the most ({show_size(sizes[largest])})"
            )
            await exports.give_up(largest.volume, why, stopped=True)
            self._before = {each.volume: size for each, size in sizes.items()}
            self._stopped, self._last = time.monotonic(), None
            await self._report()
