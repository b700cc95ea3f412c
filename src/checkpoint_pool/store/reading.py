"""The users' commands that only look: pools, list and show. A store that follows a series can answer them too."""

import time

from checkpoint_pool.model.reports import CheckpointReport, EventReport, RunReport, SeriesReport, Story
from checkpoint_pool.model.series import SEED, Checkpoint, Series
from checkpoint_pool.rpc.user_calls import ListCheckpoints, ListSeries, Locate, Show, Standing, Standings
from checkpoint_pool.rules import story
from checkpoint_pool.rules.outlook import Outlook
from checkpoint_pool.store import lookup
from checkpoint_pool.store.endings import Endings
from checkpoint_pool.store.state import State


def checkpoint_report(outlook: Outlook, series: Series, checkpoint: Checkpoint) -> CheckpointReport:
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
        ranks=len(checkpoint.volumes) if checkpoint.ranked else None,
        stores=sorted({store for stores in checkpoint.stores for store in stores}),
        copies=outlook.copies(checkpoint),
        sent=checkpoint.sent,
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
        key=series.key,
        store=series.home,
        term=series.term,
        state=series.state,
        outcome=series.outcome,
        created=series.created,
        expires=series.expires,
        volume_size=series.size,
        keep=str(series.options.keep),
        checkpoints=len(good),
        newest=checkpoint_report(state.outlook(series.pool), series, good[-1]) if good else None,
    )


class Reading:
    def __init__(self, state: State, endings: Endings) -> None:
        self._state, self._catalogue, self._endings = state, state.catalogue, endings

    async def standings(self, call: Standings) -> dict[str, Standing]:
        found = {}
        for name, volumes in self._state.pools.items():
            await volumes.refresh()
            footprints = self._catalogue.footprints(name) if volumes.pool.quotas else []
            found[name] = Standing(self._state.load(name), sum(size for uid, _, size in footprints if uid == call.uid))
        return found

    async def list_series(self, call: ListSeries) -> list[SeriesReport]:
        found = self._catalogue.of_user(call.uid)
        return [series_report(self._state, each) for each in found if call.deleted or each.state != "deleted"]

    async def locate(self, call: Locate) -> SeriesReport:
        return series_report(self._state, lookup.series_of(self._catalogue, call.uid, call.ref, deleted=True))

    async def list_checkpoints(self, call: ListCheckpoints) -> list[CheckpointReport]:
        series = lookup.series_of(self._catalogue, call.uid, call.ref, call.deleted)
        await self._endings.with_last_state(series)
        return self._listed(series, call.ref.number, call.deleted)

    def _listed(self, series: Series, number: int | None, deleted: bool) -> list[CheckpointReport]:
        outlook = self._state.outlook(series.pool)
        if number is not None:
            return [checkpoint_report(outlook, series, lookup.numbered(self._catalogue, series, number, deleted))]
        own = [
            each
            for each in self._catalogue.checkpoints(series.key)
            if each.number != SEED or each.pinned or each.state == "bad"
        ]
        return [checkpoint_report(outlook, series, each) for each in own if deleted or not each.deleted]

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
                    nodes=list(run.nodes),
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
