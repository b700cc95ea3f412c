"""Holds owners to their quotas, over all of a pool's stores."""

import asyncio

from checkpoint_pool.adapters import commands
from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.series import Series
from checkpoint_pool.rpc.store_calls import Stop
from checkpoint_pool.rules import capacity


class Quotas:
    def __init__(self, world: World) -> None:
        self._world = world
        self.over: dict[str, tuple[int, int]] = {}
        """For each series, the run and its footprint when its owner was last seen just over the quota."""

    async def _excess(self, pool: str, uid: int, account: str, slack: float) -> str | None:
        settings = self._world.config.pool(pool)
        if not settings.quotas:
            return None
        # The series of a store that was taken over from are counted by their new homes.
        stores = set(settings.stores) - (self._world.outlook(pool).lost if settings.copies > 1 else frozenset())
        footprints = [row for store in stores for row in self._world.footprints.get(store, {}).get(pool, ())]
        user = await asyncio.to_thread(commands.user_name, uid)
        return capacity.excess(settings, footprints, uid, user, account, slack)

    async def require_room(self, pool: str, uid: int, account: str, newcomer: bool) -> None:
        if excess := await self._excess(pool, uid, account, 1 if newcomer else capacity.HARD_QUOTA):
            raise Unavailable(f"{excess} in pool {pool}: free some with `sckpt rm`")

    def applies(self, series: Series) -> bool:
        pool = self._world.config.pools.get(series.pool)
        return bool(pool and pool.quotas and series.run and series.run.state == "live")

    async def enforce(self, series: Series) -> None:
        """A job is warned at the quota. It is stopped well past it, and only if it adds to the excess itself."""
        owner = (series.pool, series.claim.uid, series.options.account)
        if not (excess := await self._excess(*owner, 1)):
            self.over.pop(series.key, None)
        elif self.over.get(series.key, (None,))[0] != series.epoch:
            limit = f"{capacity.HARD_QUOTA:.0%}"
            await self._world.note(
                series, "warning", f"{excess}. Above {limit} of it, jobs that go on writing are stopped", "owner"
            )
            self.over[series.key] = (series.epoch, series.footprint)
        elif not await self._excess(*owner, capacity.HARD_QUOTA):
            self.over[series.key] = (series.epoch, series.footprint)
        elif series.footprint > self.over[series.key][1]:
            await self._world.store(series).ask(Stop(series.key, series.epoch, excess))
            self._world.wake()
