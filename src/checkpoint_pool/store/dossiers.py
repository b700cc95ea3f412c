"""Keeps the stores that hold a series' volumes up to date with its records, so that one of them can take over."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from checkpoint_pool.adapters import tasks
from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.model.series import Series
from checkpoint_pool.rpc.holder_calls import Return, Sync
from checkpoint_pool.rules import stores, succession
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.state import State
from checkpoint_pool.store.successions import AT_ONCE, Successions

PERIOD = 3
COURTESY = 3
"""How long a save or a start waits for a deputy that holds none of its volumes."""
WITNESS_WAIT = 35
"""Longer than a deputy's trust takes to lapse, and shorter than an agent waits for its checkpoint."""


class Dossiers:
    def __init__(self, state: State, checks: Checks, successions: Successions) -> None:
        self._state, self._catalogue, self._checks = state, state.catalogue, checks
        self._followers, self._successions = state.catalogue.followers, successions
        self._sending: tasks.Shared[None] = tasks.Shared()

    async def step(self) -> float:
        for store in self._followers.behind():
            if self._state.is_heard(store):
                self._sending.start(store, partial(self._send_all, store))
            else:
                # It may still reach this store, and must not take that for having its records.
                self._state.trust.revoke(store)
        for key in {each.series for each in self._catalogue.strays()}:
            if self._state.is_heard(self._catalogue.series(key).home):
                self._sending.start(key, partial(self._return_strays, key))
        return PERIOD

    async def spread(self, key: str, needed: set[str]) -> None:
        """Returns when the `needed` stores have the series' records as they are now, and the deputy had its chance."""
        revision, deputy = self._catalogue.revision(key), self._catalogue.series(key).deputy

        async def reach(store: str) -> None:
            if self._followers.is_short_of(key, store, revision):
                await self._send(store, {key: 0})

        courtesy = (
            tasks.spawn(reach(deputy), f"telling {deputy}")
            if deputy not in needed and self._state.is_heard(deputy)
            else None
        )
        await asyncio.gather(*map(reach, needed - {self._state.name}))
        if courtesy:
            await asyncio.wait([courtesy], timeout=COURTESY)
        self._catalogue.require_home(self._catalogue.series(key))

    async def require_witness(self, key: str) -> None:
        """A deputy that took over with no checkpoint on record, and no doubt of that, would start the job empty."""
        revision, trust, deadline = self._catalogue.revision(key), self._state.trust, time.monotonic() + WITNESS_WAIT
        while True:
            series = self._catalogue.require_home(self._catalogue.series(key))
            if series.witnessed or not series.deputy:
                return
            if not self._followers.is_short_of(key, series.deputy, revision):
                break
            trust.revoke(series.deputy)
            if trust.has_lapsed(series.deputy, series.pool):
                break
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"{series.deputy} does not answer, and may go on with {series.title} without its first checkpoint. "
                    f"Save again when {self._state.name} reaches it or the controller"
                )
            await asyncio.sleep(0.2)
        self._catalogue.change(key, witnessed=True)

    def doubters(self, series: Series) -> list[str]:
        """The stores that may have taken the series over while this one was away."""
        pool = self._state.config.pool(series.pool)
        possible = pool.stores if series.term == succession.REBUILT else {series.deputy} & set(pool.stores)
        return [store for store in self._followers.doubted(series.key) if store in possible]

    async def require_undisputed(self, series: Series) -> None:
        for store in filter(self._state.is_heard, self.doubters(series)):
            with suppress(Unavailable):
                await self._send(store, {series.key: 0})
        self._catalogue.require_home(self._catalogue.series(series.key))
        for store in self.doubters(series):
            raise Unavailable(
                f"{store} may have gone on with {series.title} while {self._state.name} was away, and does not answer"
            )

    async def _send_all(self, store: str) -> None:
        while owed := self._followers.owed(store, AT_ONCE):
            try:
                await self._send(store, owed)
            except Failure:
                self._state.trust.revoke(store)
                await asyncio.sleep(PERIOD)
                raise

    async def _send(self, store: str, owed: dict[str, int]) -> None:
        # What this store has merely stopped following is not gone.
        found = {key: self._catalogue.dossier(key) for key in owed if store in self._followers.of(key)}
        forgotten = {key: owed[key] for key, dossier in found.items() if dossier is None}
        reply = await self._state.store(store).ask(Sync(list(filter(None, found.values())), forgotten, True))
        with self._catalogue.together():
            for key, sent in found.items():
                now = self._catalogue.find(key)
                if sent is None:
                    self._followers.release(key, store)
                elif now is not None and now.authority == sent.series.authority:
                    self._followers.acknowledged(key, store, sent.revision)
                    if now.behind == store and now.home == self._state.name and key not in reply.straying:
                        self._catalogue.change(key, behind="")
                    follows = now.home == self._state.name and store in stores.involved(sent.series, sent.checkpoints)
                    if not follows and sent.revision == self._catalogue.revision(key):
                        self._followers.release(key, store)
                        self._successions.let_go(sent)
            self._successions.heed(reply)
            for key, sent in found.items():
                if sent and key not in reply.straying and not all(all(each.stores) for each in sent.checkpoints):
                    self._give_up_missing_ranks(key)
            for key, volumes in reply.missing.items():
                if (
                    (sent := found[key])
                    and self._catalogue.find(key)
                    and sent.revision == self._catalogue.revision(key)
                ):
                    self.lacks(key, store, set(volumes))
                else:
                    self._followers.owe_again(key)

    def _give_up_missing_ranks(self, key: str) -> None:
        """Of what was rebuilt or handed in, once the other stores have been asked for them."""
        series = self._catalogue.find(key)
        if series and series.home == self._state.name and not self.doubters(series):
            self._checks.give_up_missing_ranks(series)

    def lacks(self, key: str, store: str, volumes: set[str]) -> None:
        series = self._catalogue.find(key)
        if series is None or series.home != self._state.name:
            return
        for each in self._catalogue.checkpoints(key):
            for rank in (rank for rank, name in enumerate(each.volumes) if name in volumes & each.held_by(store)):
                if each.unsealed:
                    self._catalogue.discard(series, each)
                    break
                self._checks.drop_copy(series, each, rank, store, "its logical volume is gone")

    async def _return_strays(self, key: str) -> None:
        try:
            await self._state.store(self._catalogue.series(key).home).ask(Return(key, self._catalogue.strays(key)))
        finally:
            await asyncio.sleep(PERIOD)
