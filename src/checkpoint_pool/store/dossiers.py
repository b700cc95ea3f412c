"""Keeps the stores that hold a series' volumes up to date with its records, so that one of them can take over."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from checkpoint_pool.adapters import tasks
from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.model.series import Checkpoint, Dossier, Series
from checkpoint_pool.rpc.holder_calls import Return, Sync, Synced
from checkpoint_pool.rpc.store_calls import Succeed
from checkpoint_pool.rules import stores, succession
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.state import State

AT_ONCE = 40
MOST_FAREWELLS = 1000
PERIOD = 3
COURTESY = 3
"""How long a save or a start waits for a deputy that holds none of its volumes."""
SLACK = 10
"""The controller and a deputy look at a store at different moments."""

log = logging.getLogger(__name__)


class Dossiers:
    def __init__(self, state: State, checks: Checks) -> None:
        self._state, self._catalogue, self._checks = state, state.catalogue, checks
        self._followers = state.catalogue.followers
        self._sending: tasks.Shared[None] = tasks.Shared()
        self._farewells: dict[str, int] = {}
        """The term in which each series went. An earlier home's word on it may still be on its way."""

    def _is_heard(self, store: str) -> bool:
        return store in self._state.cluster.stores and store not in self._state.sightings.problems

    async def step(self) -> float:
        for store in filter(self._is_heard, self._followers.behind()):
            self._sending.start(store, partial(self._send_all, store))
        for key in {each.series for each in self._catalogue.strays()}:
            if self._is_heard(self._catalogue.series(key).home):
                self._sending.start(key, partial(self._return_strays, key))
        return PERIOD

    async def spread(self, key: str, needed: set[str]) -> None:
        """Returns when the `needed` stores have the series' records as they are now, and the deputy had its chance."""
        revision, deputy = self._catalogue.revision(key), self._catalogue.series(key).deputy

        async def reach(store: str) -> None:
            if self._followers.is_short_of(key, store, revision):
                await self._send(store, {key: 0})

        courtesy = (
            tasks.spawn(reach(deputy), f"telling {deputy}") if deputy not in needed and self._is_heard(deputy) else None
        )
        await asyncio.gather(*map(reach, needed - {self._state.name}))
        if courtesy:
            await asyncio.wait([courtesy], timeout=COURTESY)
        self._catalogue.require_home(self._catalogue.series(key))

    def doubters(self, series: Series) -> list[str]:
        """The stores that may have taken the series over while this one was away."""
        pool = self._state.config.pool(series.pool)
        possible = pool.stores if series.term == succession.REBUILT else {series.deputy} & set(pool.stores)
        return [store for store in self._followers.doubted(series.key) if store in possible]

    async def require_undisputed(self, series: Series) -> None:
        for store in filter(self._is_heard, self.doubters(series)):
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
                await asyncio.sleep(PERIOD)
                raise

    async def _send(self, store: str, owed: dict[str, int]) -> None:
        # What this store has merely stopped following is not gone.
        found = {key: self._catalogue.dossier(key) for key in owed if store in self._followers.of(key)}
        forgotten = {key: owed[key] for key, dossier in found.items() if dossier is None}
        reply = await self._state.store(store).ask(Sync([each for each in found.values() if each], forgotten))
        with self._catalogue.together():
            for key, sent in found.items():
                now = self._catalogue.find(key)
                if sent is None or now is None:
                    if sent is None:
                        self._followers.release(key, store)
                elif now.authority == sent.series.authority:
                    self._followers.acknowledged(key, store, sent.revision)
                    if now.behind == store and now.home == self._state.name and key not in reply.straying:
                        self._catalogue.change(key, behind="")
                    follows = now.home == self._state.name and store in stores.involved(sent.series, sent.checkpoints)
                    if not follows and sent.revision == self._catalogue.revision(key):
                        self._followers.release(key, store)
                        if not self._followers.of(key):
                            self._let_go(sent)
            for dossier in reply.newer:
                self._consider(dossier)
            for key, volumes in reply.missing.items():
                if (
                    (sent := found[key])
                    and self._catalogue.find(key)
                    and sent.revision == self._catalogue.revision(key)
                ):
                    self.lacks(key, store, set(volumes))
                else:
                    self._followers.owe_again(key)

    def lacks(self, key: str, store: str, volumes: set[str]) -> None:
        series = self._catalogue.find(key)
        for each in self._catalogue.checkpoints(key) if series and series.home == self._state.name else ():
            assert series
            for rank in (rank for rank, name in enumerate(each.volumes) if name in volumes & each.held_by(store)):
                if each.unsealed:
                    self._catalogue.discard(series, each)
                    break
                self._checks.drop_copy(series, each.number, rank, store, "its logical volume is gone")

    async def sync(self, call: Sync) -> Synced:
        newer, missing = [], {}
        for name in {each.series.pool for each in call.dossiers}:
            # Until then, what its tags say might be taken for the only records.
            if name in self._state.pools and not self._state.pools[name].ready:
                await self._state.pools[name].refresh()
        with self._catalogue.together():
            for dossier in call.dossiers:
                if own := self._consider(dossier):
                    newer.append(own)
                elif absent := self.absent(dossier.series, dossier.checkpoints):
                    missing[dossier.series.key] = sorted(absent)
            for key, term in call.forgotten.items():
                own = self._catalogue.dossier(key)
                if own and own.series.term > term:
                    newer.append(own)
                elif own:
                    self._catalogue.drop(own.series)
                    self._farewells = {**dict(list(self._farewells.items())[-MOST_FAREWELLS:]), key: term}
        self._state.wake()
        return Synced(newer, missing, {each.series for each in self._catalogue.strays()})

    def absent(self, series: Series, checkpoints: list[Checkpoint]) -> set[str]:
        volumes = self._state.pools.get(series.pool)
        named = {name for each in checkpoints for name in each.held_by(self._state.name)}
        return named - volumes.present if volumes and volumes.ready else set()

    def _consider(self, dossier: Dossier) -> Dossier | None:
        """Adopts another store's records of a series, or gives this store's if they are the better."""
        series, me = dossier.series, self._state.name
        own = self._catalogue.dossier(series.key)
        if own and own.version >= dossier.version:
            return own if own.version > dossier.version else None
        left = self._catalogue.holdings.facts(f"left/{series.key}").get("") if own is None else None
        if left and series.home == me and series.term < int(left):
            return None
        if series.key in self._farewells and series.term <= self._farewells[series.key]:
            return None
        takes_part = me in stores.involved(series, dossier.checkpoints)
        if own is None and (not takes_part or (series.home == me and self._followers.is_owed_farewell(series.key))):
            return None
        self._catalogue.adopt(dossier, succession.strays(own, dossier, me) if own else [])
        if own and own.series.authority != series.authority:
            log.info("series %s is now kept by %s", series.key, series.home)
            self._followers.owe_again(series.key)
        if series.home == me:
            self._take_charge(dossier, "")
            self._welcome(series.key, self._catalogue.strays(series.key))
            self._catalogue.clear_strays(series.key)
        else:
            self._let_go(dossier)
        self._state.wake()
        return None

    def _let_go(self, dossier: Dossier) -> None:
        """Of a series in which this store has no part any more."""
        series = dossier.series
        if self._state.name not in stores.involved(series, dossier.checkpoints) and not self._catalogue.strays(
            series.key
        ):
            # One that still takes this store for the home would have it take charge, as after a lost catalogue.
            if set(self._followers.of(series.key)) - {series.home}:
                self._catalogue.holdings.set_fact(f"left/{series.key}", str(series.term))
            self._catalogue.drop(series)
            for store in self._followers.of(series.key):
                self._followers.release(series.key, store)

    def _take_charge(self, dossier: Dossier, why: str, behind: str = "") -> None:
        me, key = self._state.name, dossier.series.key
        series = replace(succession.succeeded(dossier, me), behind=behind or dossier.series.behind)
        self._catalogue.assume(series)
        self._followers.add(
            key, {dossier.series.home, *dossier.followers, *stores.involved(series, dossier.checkpoints)} - {me}
        )
        self._followers.owe_again(key)
        if why:
            self._catalogue.note(
                series, "detected" if series.state == "active" else "moved", f"{why}, so {me} takes over"
            )

    async def succeed(self, call: Succeed) -> None:
        me, pool = self._state.name, self._state.pool(call.pool).pool
        sightings, now = self._state.sightings, time.monotonic()
        current = {
            store
            for store, silence in call.lost.items()
            if store in self._state.caught_up and sightings.silence(store, call.pool, now) <= silence + SLACK
        }
        for store in call.lost.keys() & sightings.problems.keys():
            sightings.give_up(store, call.pool)
        for key in self._catalogue.followed(
            call.pool, [each for each in pool.stores if each not in call.lost or each == me]
        ):
            dossier = self._catalogue.dossier(key)
            assert dossier
            series = dossier.series
            # With neither of them left in the pool, nobody else would ever look after what is still here.
            orphaned = not {series.home, series.deputy} & set(pool.stores)
            if series.deputy == me or (
                orphaned and me == min(stores.involved(series, dossier.checkpoints) & set(pool.stores), default="")
            ):
                with self._catalogue.together():
                    self._take_charge(
                        dossier,
                        f"{series.home} is lost",
                        "" if series.home in current or series.home not in pool.stores else series.home,
                    )
        self._state.wake()

    def hand_over(self, series: Series, store: str) -> None:
        with self._catalogue.together():
            self._catalogue.note(series, "moved", f"{self._state.name} is being drained, so {store} takes over")
            dossier = self._catalogue.dossier(series.key)
            assert dossier
            self._catalogue.put(succession.succeeded(dossier, store))

    async def _return_strays(self, key: str) -> None:
        try:
            await self._state.store(self._catalogue.series(key).home).ask(Return(key, self._catalogue.strays(key)))
        finally:
            await asyncio.sleep(PERIOD)

    async def take_back(self, call: Return) -> None:
        with self._catalogue.together():
            self._welcome(call.series, call.checkpoints)

    def _welcome(self, key: str, strays: list[Checkpoint]) -> None:
        for stray in strays:
            series, checkpoints = self._catalogue.series(key), self._catalogue.checkpoints(key)
            if guess := succession.stand_in(checkpoints, stray):
                self._catalogue.discard(series, guess)
                checkpoints.remove(guess)
                # The old home has sealed every rank, but the others may have no manifest yet.
                places = tuple(tuple(dict.fromkeys(a + b)) for a, b in zip(guess.stores, stray.stores, strict=True))
                stray = replace(
                    stray,
                    stores=places,
                    size=None,
                    pinned=stray.pinned or guess.pinned,
                    deleted=stray.deleted or guess.deleted,
                )
            checkpoint = succession.welcomed(series, checkpoints, stray)
            if any(each.number == checkpoint.number for each in checkpoints):
                self._catalogue.change_checkpoint(
                    key, checkpoint.number, volumes=checkpoint.volumes, stores=checkpoint.stores
                )
                continue
            self._catalogue.add(checkpoint)
            self._catalogue.change(key, numbered=max(series.numbered, checkpoint.number))
            self._catalogue.note(series, "returned", f"{checkpoint.ref(series)} is back from a store that was away")
