"""Reads the stores, and has a deputy take over from one that is lost."""

import asyncio
import logging
import time
from functools import partial

from checkpoint_pool.adapters import tasks
from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Failure
from checkpoint_pool.rpc.store_calls import Inventory, Succeed, Survey

log = logging.getLogger(__name__)


class Surveys:
    def __init__(self, world: World) -> None:
        self._world = world
        self._asking: dict[str, asyncio.Task[Inventory]] = {}
        self._tokens: dict[str, str] = {}
        self._receipts: dict[str, str] = {}
        self._told: dict[tuple[str, str], frozenset[str]] = {}
        self._telling: tasks.Shared[None] = tasks.Shared()
        self.down: dict[str, tuple[float, str]] = {}
        """Since when, and why."""

    async def take(self) -> dict[str, Inventory]:
        """Those that have just answered. A silent store does not hold up the others."""
        world = self._world
        for name, store in world.cluster.stores.items():
            if name not in self._asking:
                call = Survey(self._tokens.get(name, ""), self._receipts.get(name, ""))
                self._asking[name] = asyncio.create_task(store.ask(call))
        if self._asking:
            expected = [self._asking[name] for name in self._asking.keys() - self.down]
            await asyncio.wait(expected or self._asking.values(), timeout=2)
            # One that is back answers about as soon as the others.
            await asyncio.wait(self._asking.values(), timeout=0.2)
        fresh = {}
        for name in [name for name, survey in self._asking.items() if survey.done()]:
            try:
                fresh[name] = inventory = self._asking.pop(name).result()
            except Failure as failure:
                self.down[name] = (self.down.get(name, (time.monotonic(), ""))[0], str(failure))
                world.sightings.missed(name, str(failure))
                self._told = {key: lost for key, lost in self._told.items() if key[0] != name}
                continue
            world.series[name], world.footprints[name] = inventory.series, inventory.footprints
            world.sightings.heard(name, inventory.loads, time.monotonic())
            self._tokens[name], self._receipts[name] = inventory.token, inventory.receipt
            self.down.pop(name, None)
        self._drop_deposed()
        self._arrange_successions()
        return fresh

    def _drop_deposed(self) -> None:
        listed = self._world.series
        best = dict(sorted((series.key, series.authority) for each in listed.values() for series in each))
        for store, each in listed.items():
            listed[store] = [series for series in each if series.authority == best[series.key]]

    def _arrange_successions(self) -> None:
        for pool in self._world.config.pools:
            outlook = self._world.outlook(pool)
            for store in filter(outlook.is_up, outlook.loads):
                if self._told.get((store, pool)) != outlook.lost:
                    self._telling.start((store, pool), partial(self._tell, store, pool, outlook.lost))

    async def _tell(self, store: str, pool: str, lost: frozenset[str]) -> None:
        for each in lost:
            self._tokens.pop(each, None)
            log.warning("%s is lost to pool %s, so %s takes over what it can", each, pool, store)
        await self._world.cluster.store(store).ask(
            Succeed(pool, {each: self._world.sightings.silence(each, pool, time.monotonic()) for each in lost})
        )
        self._told[store, pool] = lost
        self._world.wake()
