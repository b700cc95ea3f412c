"""Adopts the records that other stores send, and takes a series over or hands it on."""

import logging
import time
from itertools import starmap

from msgspec.structs import replace

from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.model.series import Checkpoint, Dossier, Series
from checkpoint_pool.rpc.client import outcomes
from checkpoint_pool.rpc.holder_calls import Return, Sync, Synced
from checkpoint_pool.rpc.store_calls import Succeed
from checkpoint_pool.rules import stores, succession, trust
from checkpoint_pool.store.state import State

AT_ONCE = 40
"""How many series' records go in one call."""
MOST_FAREWELLS = 1000

log = logging.getLogger(__name__)


class Successions:
    def __init__(self, state: State) -> None:
        self._state, self._catalogue, self._followers = state, state.catalogue, state.catalogue.followers
        self._farewells: dict[str, int] = {}
        """The term in which each series went. An earlier home's word on it may still be on its way."""

    async def sync(self, call: Sync) -> Synced:
        newer, missing, forgotten = [], {}, {}
        for name in {each.series.pool for each in call.dossiers}:
            # Until then, what its tags say might be taken for the only records.
            if name in self._state.pools and not self._state.pools[name].ready:
                await self._state.pools[name].refresh()
        with self._catalogue.together():
            for dossier in call.dossiers:
                went = self._followers.owed_farewell(dossier.series.key)
                if call.heeds and went is not None and succession.REBUILT < dossier.series.term < went:
                    forgotten[dossier.series.key] = went
                elif own := self.consider(dossier):
                    newer.append(own)
                elif absent := self.absent(dossier.series, dossier.checkpoints):
                    missing[dossier.series.key] = sorted(absent)
            newer += filter(None, starmap(self._part_with, call.forgotten.items()))
        self._state.wake()
        return Synced(newer, missing, {each.series for each in self._catalogue.strays()}, forgotten)

    def heed(self, reply: Synced) -> None:
        for dossier in reply.newer:
            self.consider(dossier)
        for key, term in reply.forgotten.items():
            self._part_with(key, term)

    def _part_with(self, key: str, term: int) -> Dossier | None:
        """Drops a series that went in this term, or gives this store's records if they are of a later one."""
        own = self._catalogue.dossier(key)
        if own and own.series.term > term:
            return own
        if own:
            self._followers.owe_farewell(key, term)
            self._catalogue.drop(own.series)
            self._farewells = {**dict(list(self._farewells.items())[-MOST_FAREWELLS:]), key: term}
        return None

    def absent(self, series: Series, checkpoints: list[Checkpoint]) -> set[str]:
        volumes = self._state.pools.get(series.pool)
        named = {name for each in checkpoints for name in each.held_by(self._state.name)}
        return named - volumes.present if volumes and volumes.ready else set()

    def consider(self, dossier: Dossier) -> Dossier | None:
        """Adopts another store's records of a series, or gives this store's if they are the better."""
        series, me = dossier.series, self._state.name
        own = self._catalogue.dossier(series.key)
        if own and own.version >= dossier.version:
            return own if own.version > dossier.version else None
        left = self._catalogue.holdings.departure(series.key) if own is None else None
        if left is not None and series.home == me and series.term < left:
            return None
        went = self._farewells.get(series.key)
        # A home that lost its catalogue before it had removed the volumes keeps the series again, and counts on copies.
        if went is not None and series.term <= went and not series.term == succession.REBUILT < went:
            return None
        takes_part = me in stores.involved(series, dossier.checkpoints)
        is_leaving = series.home == me and self._followers.owed_farewell(series.key) is not None
        if own is None and (not takes_part or is_leaving):
            return None
        self._catalogue.adopt(dossier, succession.strays(own, dossier, me) if own else [])
        if own and own.series.authority != series.authority:
            log.info("series %s is now kept by %s", series.key, series.home)
            self._followers.owe_again(series.key)
        if series.home == me:
            self._take_charge(dossier, "")
        else:
            self.let_go(dossier)
        self._state.wake()
        return None

    def let_go(self, dossier: Dossier) -> None:
        """Of a series in which this store has no part any more."""
        series = dossier.series
        if self._state.name in stores.involved(series, dossier.checkpoints) or self._catalogue.strays(series.key):
            return
        untold = self._followers.of(series.key)
        # An heir may not know yet that it is the home. Others may have older records, and be unknown to it.
        if series.home in untold or any(map(self._state.is_heard, untold)):
            return
        # One that still takes this store for the home would have it take charge, as after a lost catalogue.
        if untold:
            self._catalogue.holdings.note_departure(series.key, series.term)
        self._catalogue.drop(series)
        for store in untold:
            self._followers.release(series.key, store)

    def let_go_of_all(self, pool: str) -> None:
        """A store that was still to be told of one may have fallen silent since."""
        with self._catalogue.together():
            for each in self._catalogue.of_pool(pool):
                is_passing_on = each.home != self._state.name and self._followers.of(each.key)
                if is_passing_on and (dossier := self._catalogue.dossier(each.key)):
                    self.let_go(dossier)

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
        self._welcome(key, self._catalogue.strays(key))
        self._catalogue.clear_strays(key)

    async def succeed(self, call: Succeed) -> None:
        me, pool = self._state.name, self._state.pool(call.pool).pool
        sightings, now = self._state.sightings, time.monotonic()
        current = {
            store
            for store, silence in call.lost.items()
            if store in self._state.caught_up and trust.is_current(sightings.silence(store, call.pool, now), silence)
        }
        for store in call.lost.keys() & sightings.problems.keys():
            sightings.give_up(store, call.pool)
        serving = [each for each in pool.stores if each not in call.lost or each == me]
        keys, problem = self._catalogue.followed(call.pool, serving), None
        for start in range(0, len(keys), AT_ONCE):
            found = filter(None, map(self._catalogue.dossier, keys[start : start + AT_ONCE]))
            due = [each for each in found if each.series.home not in serving and self._is_successor(each)]
            silent = await self._compare_notes(due, set(pool.stores) - {me})
            for dossier in due:
                series, own = dossier.series, self._catalogue.dossier(dossier.series.key)
                is_current = series.home in current or series.home not in pool.stores
                domain = self._state.config.domain
                # The home may have given up on this store, and made one of these its deputy.
                rivals = [
                    each
                    for each in silent - {series.home}
                    if not (is_current and each in call.lost) and domain(each) != domain(series.home)
                ]
                if rivals or own is None or own.version != dossier.version:
                    problem = f"{min(rivals, default='another store')} may have newer records of {series.title}"
                    continue
                with self._catalogue.together():
                    self._take_charge(own, f"{series.home} is lost", "" if is_current else series.home)
        self._state.wake()
        if problem:
            raise Unavailable(f"{me} does not take over yet: {problem}")

    def _is_successor(self, dossier: Dossier) -> bool:
        series, me = dossier.series, self._state.name
        members = set(self._state.volumes(series).pool.stores)
        if {series.home, series.deputy} & members:
            return series.deputy == me
        # With neither of them left in the pool, nobody else would ever look after what is still here.
        return me == min(stores.involved(series, dossier.checkpoints) & members, default="")

    async def _compare_notes(self, dossiers: list[Dossier], others: set[str]) -> set[str]:
        """Adopts the newer records that third stores have. Gives those that could not be asked."""
        asked = {store: [each for each in dossiers if each.series.home != store] for store in others}
        heard = [store for store in others if asked[store] and store not in self._state.sightings.problems]
        found = await outcomes({store: self._state.store(store).ask(Sync(asked[store], {}, True)) for store in heard})
        answers = {store: reply for store, reply in found.items() if not isinstance(reply, Failure)}
        with self._catalogue.together():
            for reply in answers.values():
                self.heed(reply)
        return others - answers.keys()

    def hand_over(self, series: Series, store: str) -> None:
        with self._catalogue.together():
            self._catalogue.note(series, "moved", f"{self._state.name} is being drained, so {store} takes over")
            dossier = self._catalogue.dossier(series.key)
            assert dossier
            self._catalogue.put(succession.succeeded(dossier, store))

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
                self._catalogue.change_checkpoint(checkpoint, volumes=checkpoint.volumes, stores=checkpoint.stores)
                if checkpoint.state == "bad":
                    found = tuple(store for places in stray.stores for store in places)
                    self._catalogue.change_checkpoint(checkpoint, unverified=found)
                if checkpoint.detail == succession.PARTIAL and all(checkpoint.stores):
                    self._catalogue.change_checkpoint(checkpoint, state="checking", detail="", size=None)
                continue
            self._catalogue.add(checkpoint)
            self._catalogue.change(key, numbered=max(series.numbered, checkpoint.number))
            pool = self._state.config.pool(series.pool)
            if succession.outdates(checkpoint, series, pool.undelete):
                # How long its job asked to keep it is not known here.
                expires = time.time() + pool.max_expire
                self._catalogue.change(key, state="ended", expires=expires, expiry_announced=False)
            self._catalogue.note(series, "returned", f"{checkpoint.ref(series)} is back from a store that was away")
