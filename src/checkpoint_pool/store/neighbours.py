"""What the stores of a pool know of each other."""

import secrets
import time
from functools import partial

from checkpoint_pool.adapters import tasks
from checkpoint_pool.errors import Failure
from checkpoint_pool.rpc.holder_calls import Ping, Presence
from checkpoint_pool.store.endings import Endings
from checkpoint_pool.store.state import State

PERIOD = 3


class Neighbours:
    def __init__(self, state: State, endings: Endings) -> None:
        self._state, self._endings = state, endings
        self._incarnation = secrets.token_hex(8)
        self._names = {store for each in state.pools.values() for store in each.pool.stores} | {state.name}
        self._met: dict[str, str] = {}
        self._asking: tasks.Shared[None] = tasks.Shared()

    async def ping(self, call: Ping) -> Presence:
        exports = self._state.exports.records.values()
        broken = {each.volume: (each.series, each.broken, each.stopped) for each in exports if each.broken}
        owing = self._state.catalogue.followers.behind()
        overdue = self._state.trust.answer(call.store, owing, time.monotonic())
        return Presence(self._incarnation, self._state.loads(), broken, owing, overdue)

    async def step(self) -> float:
        for store in self._names:
            self._asking.start(store, partial(self.greet, store))
        return PERIOD

    async def greet(self, store: str) -> None:
        state = self._state
        try:
            presence = await state.store(store).ask(Ping(state.name))
        except Failure as failure:
            return state.sightings.missed(store, str(failure))
        was_away = store in state.sightings.problems
        state.sightings.heard(store, presence.loads, time.monotonic())
        # A pool that has only just been found may lack volumes too.
        incarnation = f"{presence.incarnation} {[name for name, load in presence.loads.items() if not load.problem]}"
        if store != state.name and self._met.get(store) != incarnation:
            state.catalogue.followers.owe_everything(store)
        # One that has restarted no longer knows who is overdue.
        if was_away or presence.overdue or self._met.get(store) != incarnation:
            state.caught_up.discard(store)
        self._met[store] = incarnation
        if was_away:
            state.wake()
        if state.name not in presence.owing:
            state.caught_up.add(store)
        for volume, (series, why, stopped) in presence.broken.items():
            await self._endings.lose(
                series, volume, why if stopped else f"{store} cannot go on serving it: {why}", stopped
            )
