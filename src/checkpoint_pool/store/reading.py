"""The users' commands that only look: pools, list, show, ls and get."""

import asyncio
import time
from contextlib import suppress

from checkpoint_pool.adapters import tasks
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.manifest import Manifest
from checkpoint_pool.model.reports import CheckpointReport, EventReport, PoolReport, RunReport, SeriesReport, Story
from checkpoint_pool.model.series import SEED, Checkpoint, Series
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.user_calls import Fetch, ListCheckpoints, ListSeries, Locate, Pools, Show
from checkpoint_pool.rules import story
from checkpoint_pool.rules.pools import pool_report
from checkpoint_pool.store import lookup
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.endings import Endings
from checkpoint_pool.store.state import State
from checkpoint_pool.trees.sending import send

LONGEST_REQUEST = 64 << 20
FETCHES_PER_USER = 16


def checkpoint_report(series: Series, checkpoint: Checkpoint) -> CheckpointReport:
    return CheckpointReport(
        ref=checkpoint.ref(series),
        number=checkpoint.number,
        state="deleted" if checkpoint.deleted else checkpoint.state,
        reason=checkpoint.reason,
        detail=checkpoint.detail,
        label=checkpoint.label,
        time=checkpoint.time,
        run=checkpoint.epoch,
        pinned=checkpoint.pinned,
        size=checkpoint.size,
        files=checkpoint.files,
        changed=checkpoint.changed,
    )


def series_report(state: State, series: Series) -> SeriesReport:
    good = [
        each
        for each in state.catalogue.checkpoints(series.key)
        if each.state in ("good", "checking") and each.number != SEED and not each.deleted
    ]
    return SeriesReport(
        ref=series.title,
        job=series.claim.label,
        uid=series.claim.uid,
        pool=series.pool,
        store=state.name,
        state=series.state,
        outcome=series.outcome,
        created=series.created,
        expires=series.expires,
        volume_size=series.size,
        keep=str(series.options.keep),
        checkpoints=len(good),
        newest=checkpoint_report(series, good[-1]) if good else None,
    )


class Reading:
    def __init__(self, state: State, checks: Checks, endings: Endings) -> None:
        self._state, self._catalogue = state, state.catalogue
        self._checks, self._endings = checks, endings
        self._fetching = tasks.Locks(FETCHES_PER_USER)

    async def pools(self, call: Pools) -> list[PoolReport]:
        reports = []
        for name, volumes in self._state.pools.items():
            try:
                usage = await volumes.usage()
                reports.append(pool_report(name, volumes.pool, "up", usage.capacity, int(usage.capacity * usage.data)))
            except Failure as failure:
                reports.append(pool_report(name, volumes.pool, str(failure)))
        return reports

    async def list_series(self, call: ListSeries) -> list[SeriesReport]:
        found = self._catalogue.of_user(call.uid)
        return [series_report(self._state, each) for each in found if call.deleted or each.state != "deleted"]

    async def locate(self, call: Locate) -> SeriesReport:
        return series_report(self._state, lookup.series_of(self._catalogue, call.uid, call.ref, deleted=True))

    async def list_checkpoints(self, call: ListCheckpoints) -> list[CheckpointReport]:
        series = lookup.series_of(self._catalogue, call.uid, call.ref, call.deleted)
        await self._with_last_state(series)
        return self._listed(series, call.ref.number, call.deleted)

    def _listed(self, series: Series, number: int | None, deleted: bool) -> list[CheckpointReport]:
        if number is not None:
            return [checkpoint_report(series, lookup.numbered(self._catalogue, series, number, deleted))]
        own = [
            each
            for each in self._catalogue.checkpoints(series.key)
            if each.number != SEED or each.pinned or each.state == "bad"
        ]
        return [checkpoint_report(series, each) for each in own if deleted or not each.deleted]

    async def show(self, call: Show) -> Story:
        series = lookup.series_of(self._catalogue, call.uid, call.ref, deleted=True)
        runs, events = self._catalogue.runs(series.key), self._catalogue.events(series.key)
        checkpoints = self._catalogue.checkpoints(series.key)
        recoveries = story.recoveries(runs, events)
        return Story(
            series=series_report(self._state, series),
            checkpoints=self._listed(series, call.ref.number, deleted=True),
            runs=[
                RunReport(
                    epoch=run.epoch,
                    job=run.job,
                    partition=run.partition,
                    node=run.node,
                    started=run.started,
                    ended=run.ended,
                    restored=run.restored_ref,
                )
                for run in runs
            ],
            events=[
                EventReport(time=each.time, run=each.epoch, kind=each.kind, text=each.text, probe=each.probe)
                for each in events
            ],
            recoveries=recoveries,
            summary=story.summary(runs, recoveries, [each.cost for each in checkpoints if each.cost], time.time()),
        )

    async def fetch(self, call: Fetch, channel: Channel) -> None:
        async with self._fetching(call.uid):
            await self._fetch(call, channel)

    async def _with_last_state(self, series: Series) -> None:
        """A job's last state may be its newest checkpoint. Trouble with it must not hide the others."""
        with suppress(Failure):
            await self._endings.closed(series)

    async def _fetch(self, call: Fetch, channel: Channel) -> None:
        await self._with_last_state(lookup.series_of(self._catalogue, call.uid, call.ref))
        series, checkpoint = await lookup.checkpoint_of(self._catalogue, self._checks, call.uid, call.ref)
        volumes = self._state.volumes(series)
        with volumes.lease(checkpoint.volumes[0]):
            whole = await self._checks.manifest(checkpoint)
            if call.children_only:
                manifest = Manifest(tuple(await asyncio.to_thread(whole.children, call.path)))
            else:
                manifest = await asyncio.to_thread(whole.below, call.path)
            await channel.send(checkpoint_report(series, checkpoint))
            await channel.send(self._remark(series, checkpoint, named=call.ref.number is not None))
            await channel.send_blob(await asyncio.to_thread(manifest.encode))
            request = await channel.receive_blob(LONGEST_REQUEST)
            try:
                async with volumes.opened(checkpoint.volumes[0]) as root:
                    chunks = await tasks.in_thread(send, root, manifest, request)
                    await channel.send(None)
                    try:
                        while chunk := await asyncio.to_thread(next, chunks, b""):
                            await channel.write(chunk)
                    except Failure:
                        # The bytes have no framing, so an error can only show as their early end.
                        channel.close()
                        raise
                    finally:
                        del chunks
            except OSError as error:
                raise Failure(f"{checkpoint.ref(series)} does not mount: {error.strerror}") from None

    def _remark(self, series: Series, checkpoint: Checkpoint, named: bool) -> str:
        if checkpoint.state != "good":
            return f"{checkpoint.ref(series)} is no good checkpoint: {checkpoint.detail}"
        newest = [each for each in self._catalogue.checkpoints(series.key) if not each.deleted][-1]
        if named or newest.state not in ("bad", "passed-over"):
            return ""
        return f"{newest.ref(series)} is newer, but was passed over: {newest.detail}"
