"""The end of a run and of a job: the fence, the last state, and the start of the expiry clock."""

import time
from contextlib import suppress
from types import MappingProxyType

from checkpoint_pool.adapters import tasks
from checkpoint_pool.adapters.lvm import NoSuchVolume
from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.model.series import Checkpoint, Run, Series, Verdict
from checkpoint_pool.model.units import show_time
from checkpoint_pool.rpc.store_calls import End, Fence, IsLive, Release
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.state import State
from checkpoint_pool.trees import checksums
from checkpoint_pool.trees.unreadable import is_damage

_UNSEEN = Verdict("passed-over", "the run ended without a report from its node, so a write may be cut short")


class Endings:
    REOPENED = MappingProxyType(
        {"state": "active", "outcome": "", "ended": None, "expires": None, "expiry_announced": False, "copy_due": False}
    )

    def __init__(self, state: State, checks: Checks) -> None:
        self._state, self._catalogue, self._checks = state, state.catalogue, checks
        self._closing: tasks.Shared[None] = tasks.Shared()

    async def is_live(self, call: IsLive) -> bool:
        try:
            self._catalogue.live(call.series, call.epoch)
        except Failure:
            return False
        return True

    async def release(self, call: Release) -> None:
        series = self._catalogue.at_epoch(call.series, call.epoch)
        if series.run and series.run.state == "live":
            verdict = call.verdict
            await self._fence(series, verdict=verdict, failed=verdict.io_failed, ended=time.time() - call.ago)

    async def fence(self, call: Fence) -> Series:
        series = self._catalogue.at_epoch(call.series, call.epoch)
        run = series.run
        if run and run.state in ("live", "lost"):
            ended = max(time.time() - call.ago, run.last_checkpoint or run.started)
            return await self._fence(series, failed=call.failed or run.state == "lost", ended=ended)
        return series

    async def _fence(self, series: Series, **facts: object) -> Series:
        # Recorded first, so that a restart of the store cannot export the volume again.
        series = self._catalogue.change_run(series.key, series.epoch, state="fenced", **facts)
        assert series.run
        await self._withdraw(series.run)
        self._catalogue.note(series, "fenced", f"run {series.epoch} on {series.run.node} is fenced")
        self.start_closing(series)
        return series

    async def _withdraw(self, run: Run) -> None:
        for volume in run.volumes:
            await self._state.exports.withdraw(volume.name)

    def start_closing(self, series: Series) -> None:
        self._closing.start((series.key, series.epoch), lambda: self._close(series.key))

    async def closed(self, series: Series) -> None:
        """Waits until a fenced run's last state is kept."""
        series = self._catalogue.series(series.key)
        if series.run and series.run.state == "fenced":
            await self._closing.result((series.key, series.epoch), lambda: self._close(series.key))

    async def _close(self, key: str) -> None:
        series = self._catalogue.series(key)
        run = series.run
        if run is None or run.state != "fenced":
            return None
        await self._withdraw(run)
        names = tuple(volume.name for volume in run.volumes)
        try:
            changed = run.attached is not None and await self._has_changed(series, run)
            verdict = run.verdict or _UNSEEN
        except OSError as error:
            if not is_damage(error):
                raise Unavailable(f"the store cannot mount a volume: {error.strerror}") from None
            changed, verdict = True, Verdict("passed-over", f"its log cannot be replayed ({error.strerror})")
        with self._catalogue.together():
            self._catalogue.change_run(key, run.epoch, state="closed")
            self._state.wake()
            if not changed:
                return self._catalogue.condemn(series.pool, names)
            # The volume itself becomes the last state, since a pool that is full refuses snapshots.
            last = Checkpoint(
                series=key,
                number=self._catalogue.next_number(key),
                epoch=run.epoch,
                time=run.ended or time.time(),
                volumes=names,
                reason="exit",
                state="passed-over" if verdict.kind == "passed-over" else "checking",
                detail=verdict.detail,
                minor=verdict.kind == "minor",
                shape=verdict.shape,
            )
            self._catalogue.add(series.pool, last)
            self._catalogue.mark_tagged(key, False)
            if verdict.kind == "checkpoint":
                self._catalogue.change_run(key, run.epoch, last_checkpoint=last.time)
                self._catalogue.change(key, fruitful_epoch=run.epoch)

    async def _has_changed(self, series: Series, run: Run) -> bool:
        """Also replays the volume's log. What cannot be compared is kept."""
        checkpoints = self._catalogue.checkpoints(series.key)
        earlier = [each for each in checkpoints if each.epoch == run.epoch or each.number == run.restored]
        try:
            async with self._state.volumes(series).opened(run.volumes[0].name, replay=True) as root:
                with suppress(Failure):
                    manifest = await self._checks.manifest(earlier[-1]) if earlier else None
                    return await tasks.in_thread(checksums.changed, root, manifest)
                return True
        except NoSuchVolume:
            return False

    async def end(self, call: End) -> None:
        async with self._state.locks(call.series):
            series = await self.fence(Fence(call.series, call.epoch))
            await self.closed(series)
            if self._catalogue.series(series.key).state != "active":
                return
            now, expire = time.time(), max(series.options.expire, series.extension)
            with self._catalogue.together():
                series = self._catalogue.change(
                    series.key,
                    state="ended",
                    outcome=call.outcome,
                    ended=now,
                    expires=now + expire,
                    copy_due=bool(series.options.copy_to),
                )
                text = f"job {series.claim.label} ended ({call.outcome}). The series expires in {show_time(expire)}"
                self._catalogue.note(series, "ended", text)
                if call.advice:
                    self._catalogue.note(series, "advice", call.advice, "owner")
            self._state.wake()
