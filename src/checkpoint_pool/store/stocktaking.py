"""Compares LVM and nvmet with the catalogue."""

import asyncio

from checkpoint_pool.adapters.lvm import Urgency, is_ours
from checkpoint_pool.model.leaks import Held
from checkpoint_pool.rpc.health_calls import Stocktake
from checkpoint_pool.store.backups import Backups
from checkpoint_pool.store.state import State


class Stocktaking:
    def __init__(self, state: State, backups: Backups) -> None:
        self._state, self._catalogue, self._backups = state, state.catalogue, backups

    async def stocktake(self, call: Stocktake) -> Held:
        state, holdings = self._state, self._catalogue.holdings
        unknown, stuck, missing = list[str](), list[str](), list[str]()
        for pool, volumes in state.pools.items():
            await volumes.require_working()
            found = (await volumes.listing(Urgency.START)).keys()
            known = {*volumes.blank_names(), *(name for _, name in holdings.garbage())}
            for series in self._catalogue.of_pool(pool):
                await asyncio.sleep(0)
                known |= self._catalogue.held(series.key)
                checkpoints = (each for each in self._catalogue.checkpoints(series.key) if each.state == "good")
                missing += {name for each in checkpoints for name in each.held_by(state.name)} - found
            unknown += (f"{volumes.group.name}/{name}" for name in found - known if is_ours(name))
            stuck += (f"{volumes.group.name}/{name}" for name in found & volumes.unremovable)
        things = {"export": state.exports.target.exports(), "volume": unknown, "stuck volume": stuck}
        return Held(things, list(holdings.pending()), missing, self._backups.problems)
