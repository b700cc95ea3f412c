"""Compares what the stores hold with what Slurm says, and acts on the difference. Hooks only wake it."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from checkpoint_pool.adapters import tasks
from checkpoint_pool.controller import fencing
from checkpoint_pool.controller.endings import Endings
from checkpoint_pool.controller.holds import Holds
from checkpoint_pool.controller.mail import Mail
from checkpoint_pool.controller.quotas import Quotas
from checkpoint_pool.controller.recovery import Recovery
from checkpoint_pool.controller.signals import Signals
from checkpoint_pool.controller.starts import Starts
from checkpoint_pool.controller.surveys import Surveys
from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.series import Series
from checkpoint_pool.model.slurm import Job
from checkpoint_pool.model.text import printable
from checkpoint_pool.rpc.client import Peer
from checkpoint_pool.rpc.store_calls import Amend, Notice, Told
from checkpoint_pool.rules import jobs

QUICK, PERIOD = 0.5, 5
FULL_SCAN = 300
"""Now and then the whole queue is read, to find holds that a restart of the controller has forgotten."""
STORE_GRACE = 15
GAP_PER_SERIES, LONGEST_GAP = 0.001, PERIOD / 2
"""A comparison reads every series and its job, so the more there are, the more wakings share one."""

Work = Callable[[], Coroutine[Any, Any, None]]


class Reconciler:
    def __init__(self, world: World, starts: Starts, holds: Holds, signals: Signals, mail: Mail) -> None:
        self._world, self._starts, self._holds, self._signals, self._mail = (world, starts, holds, signals, mail)
        self._recovery, self._endings = Recovery(world, holds, starts), Endings(world)
        self._work: tasks.Shared[None] = tasks.Shared()
        self._surveys, self._quotas = Surveys(world), Quotas(world)
        self._held: set[str] = set()
        self._completing: dict[str, float] = {}
        self._finished: dict[str, float] = {}
        self._next_full_scan = self._not_before = 0.0

    async def step(self) -> float:
        if (early := self._not_before - time.monotonic()) > 0:
            await asyncio.sleep(early)
        began = time.monotonic()
        # The stores are read first: a run that is newer than Slurm's listing would look as if it had no job.
        fresh = await self._surveys.take()
        known = [(store, series) for store, listed in self._world.series.items() for series in listed]
        self._not_before = began + min(len(known) * GAP_PER_SERIES, LONGEST_GAP)
        labels = {series.claim.label for _, series in known} | self._starts.waiting.keys() | self._held
        queue = await self._world.slurm.jobs(None if began >= self._next_full_scan else labels)
        if began >= self._next_full_scan:
            self._next_full_scan = began + FULL_SCAN

        in_hand = set(self._starts.starting)
        duplicates = jobs.duplicates([series for store, series in known if store in fresh])
        for store, series in known:
            job = queue.get(series.claim.label)
            job = job if job and jobs.owns(job, series, time.time()) and not self._starts.is_replaced(series) else None
            if series.claim.label in self._starts.starting:
                continue
            if series.key in duplicates:
                self._start(series.key, partial(self._endings.drop, series), began)
                continue
            if job and (series.state == "active" or job.pending):
                in_hand.add(job.label)
            if store in fresh:
                self._start(series.key, self._duty(series, job), began)
                if self._quotas.applies(series):
                    self._start(f"quota of {series.key}", partial(self._quotas.enforce, series), began)
            elif store in self._surveys.down and job and series.state == "active":
                self._start(series.key, self._duty_without_store(series, job, *self._surveys.down[store]), began)
        self._mind_holds(queue, in_hand, began)
        for store, inventory in fresh.items():
            if inventory.notices:
                self._start(
                    store, partial(self._tell, self._world.cluster.stores[store], inventory.notices, queue), began
                )
        self._forget_all_but({series.key for _, series in known}, began)
        return self._pause(queue, labels)

    def _start(self, key: str, work: Work | None, seen: float) -> None:
        """What was seen before the last piece of work on a thing had ended is out of date."""
        if work is None or key in self._work or self._finished.get(key, 0) > seen:
            return

        async def attempt() -> None:
            try:
                await work()
            except Exception:
                await asyncio.sleep(2)
                raise
            finally:
                self._finished[key] = time.monotonic()

        self._work.start(key, attempt)

    def _duty(self, series: Series, job: Job | None) -> Work | None:
        fate = jobs.fate(job)
        if series.state != "active":
            if fate == "requeued":
                return partial(self._reopen, series)
            return partial(self._endings.copy, series) if self._endings.copy_is_due(series) else None
        if job is None or fate == "ended":
            return partial(self._end, series, job)
        if fate == "requeued":
            return partial(self._recovery.recover, series, job) if self._recovery.is_due(series, job) else None
        if fate == "completing":
            return None
        if jobs.stamp_of(job) != series.key:
            return partial(self._holds.stamp, job.label, series.key)
        run = series.run
        if run is None or run.restarts != job.restarts:
            return None
        if run.state == "lost" or (run.state != "live" and run.attached and job.batch and job.requeue):
            return partial(self._restart, series, job)
        return self._signal(series, job)

    def _signal(self, series: Series, job: Job) -> Work | None:
        occasion = self._signals.occasion(series, job, PERIOD)
        return partial(self._signals.send_for, series, occasion) if occasion else None

    def _duty_without_store(self, series: Series, job: Job, since: float, problem: str) -> Work | None:
        if job.finished:
            # Slurm forgets a finished job within minutes, so this cannot wait for the store.
            wanted = jobs.reason_to_requeue(series, job, broke=True)
            return partial(self._world.slurm.requeue, job.label) if wanted else None
        if job.pending and not job.held and time.monotonic() - since > STORE_GRACE:
            return partial(self._holds.hold, job.label, jobs.waiting_for(problem))
        return self._signal(series, job) if series.run and series.run.restarts == job.restarts else None

    async def _end(self, series: Series, job: Job | None) -> None:
        if await self._endings.end(series, job):
            self._world.wake()

    async def _reopen(self, series: Series) -> None:
        await self._world.store(series).ask(Amend(series.key, series.epoch, reopen=True))
        self._world.wake()

    async def _restart(self, series: Series, job: Job) -> None:
        """The job is running, but its volume is gone."""
        if job.batch and job.requeue:
            await self._world.slurm.requeue(job.label)
        else:
            text = f"the job has lost its volume. To go on, submit it with {jobs.sequel(series)}"
            await self._world.note(series, "advice", text, "owner")
        await fencing.fence(self._world, series)

    def _mind_holds(self, queue: dict[str, Job], in_hand: set[str], seen: float) -> None:
        self._held = {label for label, job in queue.items() if jobs.hold_cause(job) and not job.finished}
        for label in list(self._starts.waiting):
            if (label in queue and queue[label].finished) or (
                label not in queue and self._starts.waiting[label].since < seen
            ):
                del self._starts.waiting[label]
        # Until every store has answered, a job's series may simply not be known yet.
        blind = self._world.series.keys() != self._world.cluster.stores.keys()
        for label in self._held - self._starts.starting:
            job = queue[label]
            if job.pending and not jobs.is_settled(job):
                self._holds.keep_ours(label)
            if jobs.is_past_our_hold(job):
                self._start(label, partial(self._holds.forget, label), seen)
            elif blind and jobs.stamp_of(job) and label not in self._starts.waiting:
                continue
            elif label not in in_hand and job.pending and jobs.held_by_us(job) and self._starts.is_due(job):
                self._start(label, partial(self._starts.try_again, job, queue), seen)

    async def _tell(self, store: Peer, notices: list[Notice], queue: dict[str, Job]) -> None:
        for notice in notices:
            event, claim = notice.event, notice.claim
            job = queue.get(claim.label)
            if job and job.state == "RUNNING" and job.uid == claim.uid:
                with suppress(Unavailable):
                    await self._world.slurm.write_to_job(claim.job, f"checkpoint-pool: {printable(event.text)}")
            if event.audience == "owner":
                await self._mail.send(claim.uid, claim.label, event.kind, event.text)
        await store.ask(Told([notice.event.id for notice in notices]))

    def _forget_all_but(self, keys: set[str], now: float) -> None:
        self._finished = {key: at for key, at in self._finished.items() if at > now - 60}
        for notes in (self._recovery.attempts, self._endings.copy_tries, self._signals.sent, self._quotas.over):
            for key in notes.keys() - keys:
                del notes[key]

    def _pause(self, queue: dict[str, Job], labels: set[str]) -> float:
        """No hook says when a job has finished completing, so that is watched closely for a while."""
        now = time.monotonic()
        completing = (label for label in labels & queue.keys() if queue[label].state == "COMPLETING")
        self._completing = {label: self._completing.get(label, now) for label in completing}
        return QUICK if any(now - since < 20 for since in self._completing.values()) else PERIOD
