"""What an administrator turns on and off: a pause of a pool, and the drain of one of its stores."""

from checkpoint_pool.rpc.store_calls import Drain, Pause, Remainder
from checkpoint_pool.rules.stores import held_for_run
from checkpoint_pool.store.state import State
from checkpoint_pool.store.successions import Successions


class Switches:
    def __init__(self, state: State, successions: Successions) -> None:
        self._successions = successions
        self._state, self._catalogue = state, state.catalogue
        state.switches.update(state.catalogue.holdings.facts("switch/"))

    def _set(self, name: str, pool: str, on: bool) -> None:
        key = f"{name}/{self._state.pool(pool).name}"
        self._catalogue.holdings.set_fact(f"switch/{key}", "on" if on else None)
        self._state.switches.pop(key, None)
        self._state.switches.update({key: "on"} if on else {})
        self._state.wake()

    async def pause(self, call: Pause) -> None:
        self._set("paused", call.pool, call.paused)

    async def drain(self, call: Drain) -> Remainder:
        self._set("draining", call.pool, call.draining)
        self._successions.let_go_of_all(call.pool)
        me, found = self._state.name, self._catalogue.of_pool(call.pool)
        running = [
            each.claim.label
            for each in found
            if each.run and each.run.state == "live" and (each.home == me or held_for_run(each.run, me))
        ]
        holdings = self._catalogue.holdings
        volumes = {name for each in found for name in self._catalogue.held(each.key)}
        volumes |= {name for pool, name in holdings.garbage() if pool == call.pool}
        return Remainder(len(volumes), len(found), running)
