"""The users' commands that change a series: verify, pin, extend, resize, rm and undelete."""

import time

from checkpoint_pool.adapters import tasks
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model.reports import CheckpointReport, SeriesReport
from checkpoint_pool.model.series import Checkpoint, Series
from checkpoint_pool.model.units import show_time
from checkpoint_pool.rpc.user_calls import Extend, Pin, Remove, Resize, Undelete, Verify
from checkpoint_pool.rules import admission, jobs, retention
from checkpoint_pool.rules.succession import PARTIAL, REBUILT
from checkpoint_pool.store import lookup
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.dossiers import Dossiers
from checkpoint_pool.store.reading import checkpoint_report, series_report
from checkpoint_pool.store.snapshots import Snapshots
from checkpoint_pool.store.state import State


class Editing:
    def __init__(self, state: State, checks: Checks, snapshots: Snapshots, dossiers: Dossiers) -> None:
        self._state, self._catalogue = state, state.catalogue
        self._checks, self._snapshots, self._dossiers = checks, snapshots, dossiers
        # One user's requests must not fill the queue in which other users' recoveries wait.
        self._verifying = tasks.Locks()

    async def verify(self, call: Verify) -> CheckpointReport:
        series, checkpoint = await lookup.checkpoint_of(self._catalogue, self._checks, call.uid, call.ref)
        if not all(checkpoint.stores):
            raise Refused(f"{checkpoint.ref(series)} is no good checkpoint: {PARTIAL}")
        async with self._verifying(call.uid):
            # One that could not be read has no checksums yet.
            if checkpoint.files is not None:
                checkpoint = await self._checks.verify(checkpoint)
                if not checkpoint.verified:
                    raise Refused(f"{checkpoint.ref(series)} is damaged: {checkpoint.detail}. Use an older checkpoint")
            if checkpoint.state == "bad":
                with self._catalogue.together():
                    self._catalogue.change_checkpoint(checkpoint, state="good", detail="")
                    self._spare(series, [checkpoint])
                    self._catalogue.change_checkpoint(checkpoint, state="checking")
            if checkpoint.state == "bad" or checkpoint.files is None:
                again = self._catalogue.change_checkpoint(checkpoint, size=None)
                checkpoint = await self._checks.described(again)
        if checkpoint.state == "bad" or checkpoint.files is None:
            raise Refused(f"{checkpoint.ref(series)} is no good checkpoint: {checkpoint.detail}")
        return checkpoint_report(self._state.outlook(series.pool), series, checkpoint)

    def _spare(self, series: Series, revived: list[Checkpoint]) -> list[str]:
        """Pins those that have come back only for retention to remove them at once."""
        surplus = retention.surplus(
            series, self._catalogue.checkpoints(series.key), self._state.volumes(series).pool.copies
        )
        doomed = [each for each in revived if any(each.number == other.number for other in surplus)]
        return [self._catalogue.change_checkpoint(each, pinned=True).ref(series) for each in doomed]

    async def pin(self, call: Pin) -> CheckpointReport:
        series = lookup.series_of(self._catalogue, call.uid, call.ref)
        # Rebuilt records name no deputy, and any other store's would replace them.
        if series.term == REBUILT:
            await self._dossiers.require_undisputed(series)
        series, checkpoint = await lookup.checkpoint_of(self._catalogue, self._checks, call.uid, call.ref)
        with self._catalogue.together():
            checkpoint = self._catalogue.change_checkpoint(checkpoint, pinned=call.pinned)
            series = self._catalogue.series(series.key)
            if series.state == "ended" and series.expires is None:
                self._expire_in(series, series.options.expire)
        self._state.wake()
        if call.pinned and series.deputy:
            try:
                await self._dossiers.spread(series.key, {series.deputy})
            except Unavailable as error:
                raise Failure(
                    f"{checkpoint.ref(series)} is pinned, but only on {series.home} for now: {error}. "
                    f"If {series.home} is lost before {series.deputy} is back, pin it again"
                ) from None
        outlook = self._state.outlook(series.pool)
        away = [store for each in checkpoint.stores if not any(map(outlook.is_up, each)) for store in each]
        # A home that was taken over from goes on with retention until it hears of that.
        if call.pinned and series.successions and away:
            raise Failure(
                f"{checkpoint.ref(series)} is pinned, but it is out of reach, and {away[0]} may have removed it "
                f"meanwhile. When that is back, run: sckpt verify {checkpoint.ref(series)}"
            )
        return checkpoint_report(outlook, series, checkpoint)

    def _expire_in(self, series: Series, seconds: float) -> Series:
        self._state.wake()
        return self._catalogue.change(series.key, state="ended", expires=time.time() + seconds, expiry_announced=False)

    async def extend(self, call: Extend) -> SeriesReport:
        series = lookup.series_of(self._catalogue, call.uid, call.ref)
        seconds = admission.allowed_expiry(call.seconds or series.options.expire, self._state.volumes(series).pool)
        if series.state == "active":
            return series_report(self._state, self._catalogue.change(series.key, extension=seconds))
        left = (series.expires or 0) - time.time()
        if seconds < left - 60:
            raise Refused(f"{series.title} has {show_time(left)} left, and the time counts from now: give a longer one")
        return series_report(self._state, self._expire_in(series, seconds))

    async def resize(self, call: Resize) -> SeriesReport:
        series = lookup.series_of(self._catalogue, call.uid, call.ref)
        size = admission.allowed_size(call.size, self._state.volumes(series).pool)
        return series_report(self._state, await self._snapshots.resize(series, size))

    async def remove(self, call: Remove) -> str:
        series = lookup.series_of(self._catalogue, call.uid, call.ref, deleted=call.now)
        grace = self._state.volumes(series).pool.undelete
        await self._dossiers.require_undisputed(series)
        async with self._state.locks(series.key):
            series = self._catalogue.series(series.key)
            if call.ref.number is not None:
                doomed = [lookup.numbered(self._catalogue, series, call.ref.number, deleted=call.now)]
            elif series.state == "active":
                job = series.claim.label
                wait = "" if jobs.is_used(series) else ". If it has ended, try again when all the pool's stores answer"
                raise Refused(f"job {job} still uses {series.title}: end it first, with `scancel {job}`{wait}")
            else:
                doomed = self._catalogue.checkpoints(series.key)
            for each in doomed:
                if each.pinned:
                    raise Refused(f"{each.ref(series)} is pinned: run `sckpt unpin {each.ref(series)}` first")
            if call.now and series.state == "active" and series.deputy:
                await self._announce_last(series, doomed[0])
            with self._catalogue.together():
                self._delete(series, doomed, call.now)
                if call.ref.number is None and call.now:
                    self._catalogue.forget(series)
                elif call.ref.number is None:
                    self._catalogue.change(series.key, state="deleted", expires=time.time() + grace, copy_due=False)
        self._state.wake()
        if call.now:
            return f"removed {call.ref} for good"
        return f"removed {call.ref}. For {show_time(grace)}, `sckpt undelete {call.ref}` brings it back"

    async def _announce_last(self, series: Series, doomed: Checkpoint) -> None:
        """A deputy that took over and found a job's only checkpoint gone would call it damaged, and hold the job."""
        others = [each for each in self._catalogue.checkpoints(series.key) if each.number != doomed.number]
        if any(each.state in ("good", "checking") and not each.deleted for each in others):
            return
        self._delete(series, [doomed], for_good=False)
        try:
            await self._dossiers.spread(series.key, {series.deputy})
        except Unavailable as error:
            raise Failure(
                f"{doomed.ref(series)} is removed, but not for good: {error}. Try again when {series.deputy} is back"
            ) from None

    def _delete(self, series: Series, checkpoints: list[Checkpoint], for_good: bool) -> None:
        now = time.time()
        for each in checkpoints:
            if for_good:
                self._catalogue.discard(series, each)
            elif not each.deleted:
                self._catalogue.change_checkpoint(each, deleted=now)

    async def undelete(self, call: Undelete) -> str:
        found = self._catalogue.matching(call.uid, call.ref.series)
        series = lookup.series_of(self._catalogue, call.uid, call.ref, deleted=True)
        if call.ref.number is not None:
            returning = [lookup.numbered(self._catalogue, series, call.ref.number, deleted=True)]
        else:
            # What went last, and not what its owner had removed before that.
            checkpoints = self._catalogue.checkpoints(series.key)
            last = max((each.deleted or 0 for each in checkpoints), default=0)
            returning = [each for each in checkpoints if each.deleted == last]
        if series.state != "deleted" and not any(each.deleted for each in returning):
            older = [each for each in found if each.state == "deleted" and each.claim.uid == series.claim.uid]
            advice = f". For the older series of that name, give its job: {older[-1].claim.label}" if older else ""
            raise Refused(f"{call.ref} is not deleted{advice}")
        name = series.options.name if series.state == "deleted" else ""
        if name and (other := self._catalogue.named(series.claim.uid, name)):
            raise Refused(f"job {other.claim.label} has started a new series {other.title}: remove that first")
        with self._catalogue.together():
            for each in returning:
                self._catalogue.change_checkpoint(each, deleted=None)
            pinned = self._spare(series, returning)
            if series.state == "deleted" or (series.state == "ended" and series.expires is None):
                self._expire_in(series, max(series.options.expire, self._state.volumes(series).pool.undelete))
        self._state.wake()
        remarks = [f"{call.ref} is back"]
        if pinned:
            remarks.append(f"Pinned, or retention would remove it: {', '.join(pinned)}")
        try:
            await self._dossiers.spread(series.key, {series.deputy} - {""})
        except Unavailable:
            self._catalogue.require_home(self._catalogue.series(series.key))
            remarks.append(f"If {series.home} is lost before {series.deputy} answers again, undelete it again")
        return ". ".join(remarks)
