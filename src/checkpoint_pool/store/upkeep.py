"""Slow work that nobody waits for: the scrub, and measuring series for their owners' quotas."""

import asyncio
import time
import zlib
from contextlib import suppress
from itertools import groupby

from checkpoint_pool.errors import Failure
from checkpoint_pool.model.series import Series
from checkpoint_pool.model.units import HOUR
from checkpoint_pool.rpc.holder_calls import Measure
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.state import State

MEASURED_EVERY = 10


class Upkeep:
    def __init__(self, state: State, checks: Checks) -> None:
        self._state, self._catalogue, self._checks = state, state.catalogue, checks
        self._limited = [name for name, volumes in state.pools.items() if volumes.pool.quotas]
        self._unmeasured = {key for name in self._limited for key in self._catalogue.keys(name)}
        if self._limited:
            self._catalogue.listeners.append(self._unmeasured.add)

    async def scrub(self) -> float:
        """One checkpoint at a time, so that it leaves the disks to the jobs."""
        for name, volumes in self._state.pools.items():
            for key in self._catalogue.keys(name):
                await asyncio.sleep(0)
                for each in self._catalogue.checkpoints(key):
                    if (
                        each.state == "good"
                        and not each.deleted
                        and abs(time.time() - (each.verified or each.time)) > volumes.pool.scrub
                    ):
                        with suppress(Failure):  # It is tried again in the next round.
                            await self._checks.verify(each)
        return min([HOUR, *(volumes.pool.scrub / 4 for volumes in self._state.pools.values())])

    async def measure(self) -> float:
        """Takes at most a fifth of the time."""
        began = time.monotonic()
        for key in list(self._unmeasured):
            self._unmeasured.discard(key)
            series = self._catalogue.find(key)
            if series and series.home == self._state.name and series.pool in self._limited:
                try:
                    await self._measure(series)
                except Failure:
                    self._unmeasured.add(key)
        return max(MEASURED_EVERY, 4 * (time.monotonic() - began))

    async def _measure(self, series: Series) -> None:
        outlook = self._state.outlook(series.pool)
        live = series.run.volumes if series.run and series.run.state == "live" else ()
        groups = [
            list(zip(each.volumes, each.stores, strict=True))
            for each in self._catalogue.checkpoints(series.key)
            if not each.deleted
        ]
        groups.append([(each.name, (each.store,)) for each in live])
        measured = zlib.crc32(repr([name for group in groups for name, _ in group]).encode())
        if live:
            self._unmeasured.add(series.key)
        elif measured == series.measured:
            return
        footprint = 0
        for rank in range(max(map(len, groups))):
            chain = [group[rank] for group in groups if rank < len(group)]
            chain = [(name, stores) for name, stores in chain if not all(map(outlook.is_lost, stores))]
            sources = [(outlook.source(stores, chain[-1][1][0]), name) for name, stores in chain]
            for store, members in groupby(sources, lambda source: source[0]):
                names = [name for _, name in members]
                is_live = any(each.name == names[-1] for each in live)
                footprint += await self._state.store(store).ask(Measure(series.pool, names, is_live))
        if measured != series.measured or abs(footprint - series.footprint) > footprint / 100:
            self._catalogue.change(series.key, footprint=footprint, measured=measured)
