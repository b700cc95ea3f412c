"""The end of a run and of a job: the fence, the last state, and the start of the expiry clock."""

import asyncio
import time
from contextlib import suppress
from types import MappingProxyType

from checkpoint_pool.adapters import tasks
from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.model.series import SEED, Checkpoint, Run, Series, Verdict
from checkpoint_pool.model.units import show_time
from checkpoint_pool.rpc.client import outcomes, replies
from checkpoint_pool.rpc.holder_calls import Finding, Seal, Withdraw
from checkpoint_pool.rpc.store_calls import End, Fence, IsLive, Release, Stop
from checkpoint_pool.rules import jobs
from checkpoint_pool.store.checks import Checks, earlier_volume
from checkpoint_pool.store.state import State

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
            series = self._mark(series, verdict=verdict, failed=verdict.io_failed, ended=time.time() - call.ago)
            # The node's Epilog waits for the verdict to be safe, and has no use for the rest.
            tasks.spawn(self._withdraw(series), f"fencing {series.key}")

    async def fence(self, call: Fence) -> Series:
        series = self._catalogue.at_epoch(call.series, call.epoch)
        run = series.run
        if run and run.state in ("live", "lost"):
            ended = max(time.time() - call.ago, run.last_checkpoint or run.started)
            return await self._fence(series, failed=call.failed or run.state == "lost", ended=ended)
        return series

    async def stop(self, call: Stop) -> None:
        _, run = self._catalogue.live(call.series, call.epoch)
        await self.lose(call.series, run.volumes[0].name, call.why, stopped=True)

    async def lose(self, key: str, volume: str, why: str, stopped: bool) -> None:
        """A holder no longer serves this volume."""
        series = self._catalogue.find(key)
        run = series.run if series and series.home == self._state.name else None
        if not (
            series and run and run.state == "live" and any(each.name == volume for each in run.volumes + run.peers)
        ):
            return
        if stopped:
            self._catalogue.note(
                series, "stopped", f"run {run.epoch} is stopped: {why}. What it had not saved is dropped", "owner"
            )
            await self._fence(series, stopped=why, failed=True, ended=time.time())
        else:
            self._catalogue.change_run(key, run.epoch, state="lost")
            self._catalogue.note(series, "detected", f"run {run.epoch} has lost a volume. {why}")

    async def _fence(self, series: Series, **facts: object) -> Series:
        series = self._mark(series, **facts)
        await self._withdraw(series)
        return series

    def _mark(self, series: Series, **facts: object) -> Series:
        """This comes first, so that a restart of the store cannot export the volume again."""
        with self._catalogue.together():
            series = self._catalogue.change_run(series.key, series.epoch, state="fenced", **facts)
            assert series.run
            self._catalogue.note(series, "fenced", f"run {series.epoch} on {series.run.node} is fenced")
        return series

    async def _withdraw(self, series: Series) -> None:
        assert series.run
        # No later run uses these volumes, so a holder that is away may hear of it late.
        volumes, outlook = series.run.volumes + series.run.peers, self._state.outlook(series.pool)
        await outcomes(
            {
                store: self._state.store(store).ask(
                    Withdraw(series.pool, [each.name for each in volumes if each.store == store])
                )
                for store in {each.store for each in volumes}
                if outlook.is_up(store)
            }
        )
        self.start_closing(series)

    def start_closing(self, series: Series) -> asyncio.Task[None]:
        return self._closing.start((series.key, series.epoch), lambda: self._close(series.key, series.epoch))

    async def closed(self, series: Series) -> None:
        """Waits until a fenced run's last state is kept."""
        series = self._catalogue.series(series.key)
        if series.run and series.run.state == "fenced" and series.home == self._state.name:
            await tasks.watch(self.start_closing(series))

    async def with_last_state(self, series: Series) -> None:
        """A job's last state may be its newest checkpoint. Trouble with it must not hide the others."""
        with suppress(Failure):
            await self.closed(series)

    async def _close(self, key: str, epoch: int) -> None:
        series = self._catalogue.series(key)
        run = series.run
        if run is None or (run.epoch, run.state) != (epoch, "fenced"):
            return
        verdict, outlook = run.verdict or _UNSEEN, self._state.outlook(series.pool)
        worth_keeping = run.attached is not None and not run.stopped and all(each.name for each in run.volumes)
        away = [each.store for each in run.volumes if not outlook.is_up(each.store)] if worth_keeping else []
        for store in away:
            if verdict.kind != "passed-over" and not (outlook.is_lost(store) and outlook.pool.copies > 1):
                raise Unavailable(outlook.problem(store))
            verdict = Verdict("passed-over", f"its run was cut off from {store}")
        findings = await self._seal(series, run) if worth_keeping and not away else []
        for damage in filter(None, (each.damage for each in findings)):
            verdict = Verdict("passed-over", damage)
        changed = bool(away) or any(each.changed for each in findings)
        with self._catalogue.together():
            self._catalogue.change_run(key, run.epoch, state="closed")
            self._state.wake()
            if not changed:
                return
            # The volume itself becomes the last state, since a pool that is full refuses snapshots.
            last = Checkpoint(
                series=key,
                number=self._catalogue.next_number(key),
                epoch=run.epoch,
                time=run.ended or time.time(),
                volumes=tuple(each.name for each in run.volumes),
                stores=tuple((each.store,) for each in run.volumes),
                ranked=series.options.layout == "per-node",
                unsealed=bool(away),
                cut_off=bool(away),
                reason="exit",
                state="passed-over" if verdict.kind == "passed-over" else "checking",
                detail=verdict.detail,
                minor=verdict.kind == "minor",
                shape=verdict.shape,
            )
            self._catalogue.add(last)
            self._catalogue.mark_tagged(key, False)
            if verdict.kind == "checkpoint":
                self._catalogue.change_run(key, run.epoch, last_checkpoint=last.time)
                self._catalogue.change(key, fruitful_epoch=run.epoch)

    async def _seal(self, series: Series, run: Run) -> list[Finding]:
        """Replays each volume's log, and compares it with the checkpoint before. What cannot be compared is kept."""
        checkpoints = self._catalogue.checkpoints(series.key)
        earlier = [each for each in checkpoints if each.epoch == run.epoch or each.number == run.restored][-1:]
        for each in earlier:
            with suppress(Failure):
                await self._checks.described(each)
        found = await replies(
            {
                rank: self._state.store(each.store).ask(
                    Seal(series.pool, each.name, earlier_volume(earlier, rank, each.store))
                )
                for rank, each in enumerate(run.volumes)
            }
        )
        return list(found.values())

    async def end(self, call: End) -> None:
        async with self._state.locks(call.series):
            if call.duplicate and jobs.is_used(self._catalogue.series(call.series)):
                return
            series = await self.fence(Fence(call.series, call.epoch))
            await self.closed(series)
            if call.duplicate:
                self._drop_unused(self._catalogue.series(series.key))
                return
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

    def _drop_unused(self, series: Series) -> None:
        checkpoints = self._catalogue.checkpoints(series.key)
        if jobs.is_used(series) or any(each.number != SEED for each in checkpoints):
            return
        with self._catalogue.together():
            for each in checkpoints:
                self._catalogue.discard(series, each)
            self._catalogue.forget(series)
        self._state.wake()
