"""Applies retention and expiry, and brings LVM and nvmet in line with the catalogue."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from checkpoint_pool.adapters import tasks
from checkpoint_pool.adapters.lvm import Urgency
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.series import SEED, Checkpoint, Series
from checkpoint_pool.model.units import HOUR, show_time
from checkpoint_pool.rpc.client import replies
from checkpoint_pool.rpc.holder_calls import Wanted
from checkpoint_pool.rules import copies, retention, stores
from checkpoint_pool.store import tags
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.endings import Endings
from checkpoint_pool.store.holdings import Pending
from checkpoint_pool.store.inspection import Inspection
from checkpoint_pool.store.leaps import Leaps
from checkpoint_pool.store.state import State
from checkpoint_pool.store.volumes import Volumes

PERIOD = 5
RETAGGED_AT_ONCE = 20
GAP_PER_EXPORT = 0.01
"""Every lease wakes the sweep, which must not read the series of every export that often."""

log = logging.getLogger(__name__)


class Sweep:
    def __init__(self, state: State, checks: Checks, endings: Endings, inspection: Inspection) -> None:
        self._state, self._catalogue, self._holdings = state, state.catalogue, state.catalogue.holdings
        self._checks, self._endings, self._inspection = checks, endings, inspection
        self._asking: tasks.Shared[None] = tasks.Shared()
        self._complaints: dict[str, str] = {}
        self._next_round = self._next_look = 0.0
        self._leaps = Leaps(self._holdings)
        self._next_review = 0.0

    @contextmanager
    def _going_on(self, subject: str) -> Iterator[None]:
        """One thing that cannot be tidied must not stop the rest."""
        try:
            yield
            self._complaints.pop(subject, None)
        except Failure as failure:
            if self._complaints.get(subject) != str(failure):
                log.warning("%s: %s", subject, failure)
            self._complaints[subject] = str(failure)

    async def records(self) -> float:
        """The part that never waits for LVM's other work."""
        now = time.time()
        steady = self._leaps.steady_for(now)
        if time.monotonic() >= self._next_review:
            self._next_review = time.monotonic() + HOUR
            self._catalogue.review_deleted()
            # A store that is away, or has records yet to send, may still take this one for a series' home.
            neighbours = {store for each in self._state.pools.values() for store in each.pool.stores}
            if neighbours <= self._state.caught_up - self._state.sightings.problems.keys():
                self._holdings.age_departures(now)
        for series in self._catalogue.due(now):
            # A job that is just taking the series over holds its lock.
            if series.key not in self._state.locks:
                with self._going_on(series.key), self._catalogue.together():
                    self._age(series, now, steady)
        for series in self._catalogue.untidy():
            with self._going_on(series.key), self._catalogue.together():
                self._retain(series, now, steady)
        orders: dict[tuple[str, str], list[Pending]] = {}
        for each in self._holdings.pending().values():
            if each.pool in self._state.pools and not self._state.pool(each.pool).is_leased(each.volume):
                orders.setdefault((each.home, each.pool), []).append(each)
        for order, pending in orders.items():
            self._asking.start(order, partial(self._ask_home, *order, pending))
        return PERIOD

    async def _ask_home(self, home: str, pool: str, pending: list[Pending]) -> None:
        """About volumes that were made for it, and that its records have not come to name."""
        wanted = None
        if home not in self._state.config.pool(pool).stores:
            wanted = []
        elif home == self._state.name or home not in self._state.sightings.problems:
            with self._going_on(f"asking {home}"):
                call = Wanted(pool, self._state.name, {each.volume: each.series for each in pending})
                wanted = await self._state.store(home).ask(call)
        now = self._holdings.pending()
        for each in pending if wanted is not None else ():
            # A call that was repeated late lists a volume again that the records have come to name.
            if each.volume in self._catalogue.held(each.series):
                self._holdings.own(pool, [each.volume])
            elif (
                each.volume not in (wanted or ())
                and now.get(each.volume) == each
                and not self._state.pool(pool).is_leased(each.volume)
            ):
                self._holdings.condemn(pool, [each.volume])
                self._state.wake()
        if wanted != []:
            await asyncio.sleep(PERIOD)

    async def wanted(self, call: Wanted) -> list[str]:
        volumes, outlook = self._state.pool(call.pool), self._state.outlook(call.pool)
        takes_copies = not outlook.is_draining(call.holder)

        def lacks_copies(checkpoint: Checkpoint, places: tuple[str, ...]) -> bool:
            too_few = outlook.copies(checkpoint) < copies.wanted_copies(outlook.pool, checkpoint)
            return too_few or not any(map(outlook.is_staying, places))

        def is_wanted(name: str, key: str) -> bool:
            series = self._catalogue.find(key)
            if volumes.is_leased(name) or (series and name in stores.held_for_run(series.run, call.holder)):
                return True
            return any(
                call.holder in places or (takes_copies and lacks_copies(each, places))
                for each in self._catalogue.checkpoints(key)
                for volume, places in zip(each.volumes, each.stores, strict=True)
                # With no store to copy it from, it would be waited for and never recorded.
                if volume == name and places
            )

        return [name for name, key in call.volumes.items() if is_wanted(name, key)]

    async def devices(self) -> float:
        if time.monotonic() >= self._next_round:
            self._next_round = time.monotonic() + PERIOD
            await self._round()
        ready = [volumes for volumes in self._state.pools.values() if volumes.ready]
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + min(len(self._state.exports.records) * GAP_PER_EXPORT, PERIOD)
            await self._withdraw_unwanted()
        garbage = self._holdings.garbage()
        await replies({volumes.name: self._tidy(volumes, garbage) for volumes in ready})
        return PERIOD

    async def _tidy(self, volumes: Volumes, garbage: list[tuple[str, str]]) -> None:
        """Each pool has its own turns at LVM, so they are tidied side by side."""
        for pool, volume in garbage:
            # Since the list was read, a run may have come to own the volume.
            if pool == volumes.name and volumes.is_unwanted(volume):
                with self._going_on(volume):
                    await self._state.exports.withdraw(volume)
                    if await volumes.remove(volume):
                        self._inspection.forget(volume)
                        self._holdings.removed(pool, volume)
        with self._going_on(f"tags in {volumes.name}"):
            await self._retag(volumes)
        with self._going_on(f"idle volumes of {volumes.name}"):
            await volumes.deactivate_idle()

    async def _withdraw_unwanted(self) -> None:
        """A holder that was away at a run's fence learns of it from the series' records."""
        for name, export in list(self._state.exports.records.items()):
            if self._holdings.is_garbage(export.pool, name) or not self._is_in_use(name, export.series):
                with self._going_on(name):
                    await self._state.exports.withdraw(name)

    def _is_in_use(self, name: str, key: str) -> bool:
        series = self._catalogue.find(key)
        live = (
            series
            and series.run
            and series.run.state == "live"
            and name in stores.held_for_run(series.run, self._state.name)
        )
        return bool(live) or name in self._holdings.pending()

    async def _round(self) -> None:
        for name, volumes in self._state.pools.items():
            with self._going_on(f"pool {name}"):
                if not volumes.ready:
                    await volumes.require_working()
                async with volumes.blank(volumes.pool.size):
                    volumes.retire_blanks()
        await self._state.exports.retry_addresses()
        for series in self._catalogue.active():
            if series.run and series.run.state == "fenced":
                self._endings.start_closing(series)

    def _age(self, series: Series, now: float, steady: float) -> None:
        assert series.expires
        title, grace = series.title, self._state.volumes(series).pool.undelete
        present = [each for each in self._catalogue.checkpoints(series.key) if not each.deleted]
        doomed = [each for each in present if not each.pinned]
        worth_telling = any(each.number != SEED for each in doomed)
        if self._state.is_behind(series) and (series.expiry_announced or series.state == "deleted"):
            return
        if series.state == "deleted":
            if steady >= grace:
                self._catalogue.forget(series)
        elif not series.expiry_announced:
            self._catalogue.change(series.key, expiry_announced=True)
            if worth_telling:
                self._catalogue.note(
                    series,
                    "expiring",
                    f"the checkpoints of {title} expire in {show_time(max(series.expires - now, 0))}. "
                    f"To fetch them: sckpt get {title} DEST. To keep them: sckpt extend {title}",
                    "owner",
                )
        else:
            for each in doomed:
                self._catalogue.change_checkpoint(each, deleted=now)
            if len(doomed) < len(present):
                self._catalogue.change(series.key, expires=None)
            else:
                self._catalogue.change(series.key, state="deleted", expires=now + grace)
            if worth_telling:
                text = f"{title} has expired. For {show_time(grace)}, `sckpt undelete {title}` brings it back"
                self._catalogue.note(series, "expired", text, "owner")

    def _retain(self, series: Series, now: float, steady: float) -> None:
        if series.rebuilt and len(self._state.volumes(series).pool.stores) == 1:
            self._checks.give_up_missing_ranks(series)
        checkpoints = self._catalogue.checkpoints(series.key)
        grace = math.inf if self._state.is_behind(series) else self._state.volumes(series).pool.undelete
        purged = [each for each in checkpoints if each.deleted and min(now - each.deleted, steady) >= grace]
        surplus = retention.surplus(series, checkpoints, self._state.volumes(series).pool.copies) + purged
        doomed = [each for each in surplus if not any(map(self._state.volumes(series).is_leased, each.volumes))]
        for each in doomed:
            self._catalogue.discard(series, each)
        if doomed:
            self._state.wake()
        unchecked = [each for each in checkpoints if each.size is None and each not in doomed]
        for each in unchecked:
            self._checks.start(series, each)
        if not unchecked and doomed == surplus:
            self._catalogue.mark_tidy(series.key)

    async def _retag(self, volumes: Volumes) -> None:
        behind = [series for series in self._catalogue.mistagged() if series.pool == volumes.name][:RETAGGED_AT_ONCE]
        actual = await volumes.listing(Urgency.BACKGROUND) if behind else {}
        for series in behind:
            with self._going_on(f"tags of {series.key}"):
                checkpoints = self._catalogue.checkpoints(series.key)
                for checkpoint in (each for each in checkpoints if not each.unsealed):
                    for volume in (actual[name] for name in checkpoint.held_by(self._state.name) if name in actual):
                        wanted = tags.updated(volume.tags, series, checkpoint, checkpoint.volumes.index(volume.name))
                        if wanted != volume.tags or volume.writable:
                            async with volumes.group.turn(Urgency.BACKGROUND):
                                await volumes.group.retag(volume, wanted)
                if tags.are_current(checkpoints, self._catalogue.checkpoints(series.key), self._state.name) and all(
                    name in actual or name not in volumes.present for each in checkpoints for name in each.volumes
                ):
                    self._catalogue.mark_tagged(series.key, True)
