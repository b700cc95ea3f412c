"""Brings LVM and nvmet in line with the catalogue, and applies retention and expiry."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from checkpoint_pool.adapters.lvm import Urgency
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.series import SEED, Checkpoint, Series
from checkpoint_pool.model.units import HOUR, show_time
from checkpoint_pool.rules import retention
from checkpoint_pool.store import tags
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.endings import Endings
from checkpoint_pool.store.state import State
from checkpoint_pool.store.volumes import Volumes

PERIOD = 5
RETAGGED_AT_ONCE = 20

log = logging.getLogger(__name__)


class Sweep:
    def __init__(self, state: State, checks: Checks, endings: Endings) -> None:
        self._state, self._catalogue = state, state.catalogue
        self._checks, self._endings = checks, endings
        self._complaints: dict[str, str] = {}
        self._next_round = 0.0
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
        if time.monotonic() >= self._next_review:
            self._next_review = time.monotonic() + HOUR
            self._catalogue.review_deleted()
        for series in self._catalogue.due(now):
            # A job that is just taking the series over holds its lock.
            if series.key not in self._state.locks:
                with self._going_on(series.key), self._catalogue.together():
                    self._age(series, now)
        for series in self._catalogue.untidy():
            with self._going_on(series.key), self._catalogue.together():
                self._retain(series, now)
        return PERIOD

    async def devices(self) -> float:
        if time.monotonic() >= self._next_round:
            self._next_round = time.monotonic() + PERIOD
            await self._round()
        ready = {name: volumes for name, volumes in self._state.pools.items() if volumes.ready}
        for pool, volume in self._catalogue.garbage():
            # Since the list was read, a run may have come to own the volume.
            if pool in ready and ready[pool].is_unwanted(volume):
                with self._going_on(volume):
                    await self._state.exports.withdraw(volume)
                    if await ready[pool].remove(volume):
                        self._checks.forget(volume)
                        self._catalogue.own(pool, [volume])
        for name, volumes in ready.items():
            with self._going_on(f"tags in {name}"):
                await self._retag(volumes)
            with self._going_on(f"idle volumes of {name}"):
                await volumes.deactivate_idle()
        return PERIOD

    async def _round(self) -> None:
        for name, volumes in self._state.pools.items():
            with self._going_on(f"pool {name}"):
                if not volumes.ready:
                    await volumes.usage()
                async with volumes.blank(volumes.pool.size):
                    volumes.retire_blanks()
        await self._state.exports.publish([])
        for series in self._catalogue.active():
            if series.run and series.run.state == "fenced":
                self._endings.start_closing(series)

    def _age(self, series: Series, now: float) -> None:
        assert series.expires
        title, grace = series.title, self._state.volumes(series).pool.undelete
        present = [each for each in self._catalogue.checkpoints(series.key) if not each.deleted]
        doomed = [each for each in present if not each.pinned]
        worth_telling = any(each.number != SEED for each in doomed)
        if series.state == "deleted":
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
                self._catalogue.change_checkpoint(series.key, each.number, deleted=now)
            if len(doomed) < len(present):
                self._catalogue.change(series.key, expires=None)
            else:
                self._catalogue.change(series.key, state="deleted", expires=now + grace)
            if worth_telling:
                text = f"{title} has expired. For {show_time(grace)}, `sckpt undelete {title}` brings it back"
                self._catalogue.note(series, "expired", text, "owner")

    def _retain(self, series: Series, now: float) -> None:
        checkpoints = self._catalogue.checkpoints(series.key)
        grace = self._state.volumes(series).pool.undelete
        purged = [each for each in checkpoints if each.deleted and now - each.deleted >= grace]
        surplus = retention.surplus(series, checkpoints) + purged
        doomed = [each for each in surplus if not any(map(self._state.volumes(series).is_leased, each.volumes))]
        for each in doomed:
            self._catalogue.discard(series, each)
        if doomed:
            self._state.wake()
        unchecked = [each for each in checkpoints if each.size is None and each not in doomed]
        for each in unchecked:
            self._checks.start(each)
        if not unchecked and doomed == surplus:
            self._catalogue.mark_tidy(series.key)

    async def _retag(self, volumes: Volumes) -> None:
        behind = [series for series in self._catalogue.mistagged() if series.pool == volumes.name][:RETAGGED_AT_ONCE]
        actual = await volumes.listing(Urgency.BACKGROUND) if behind else {}
        for series in behind:
            with self._going_on(f"tags of {series.key}"):
                checkpoints = self._catalogue.checkpoints(series.key)
                for checkpoint in checkpoints:
                    for volume in (actual[name] for name in checkpoint.volumes if name in actual):
                        wanted = tags.updated(volume.tags, series, checkpoint)
                        if wanted != volume.tags or volume.writable:
                            async with volumes.group.turn(Urgency.BACKGROUND):
                                await volumes.group.retag(volume, wanted)
                if _tagged(checkpoints) == _tagged(self._catalogue.checkpoints(series.key)):
                    self._catalogue.mark_tagged(series.key, True)


def _tagged(checkpoints: list[Checkpoint]) -> dict[int, set[str]]:
    return {each.number: tags.changeable(each) for each in checkpoints}
