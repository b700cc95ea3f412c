"""Makes one run's checkpoints: on `save`, when its writes have settled, and in answer to its signal."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from checkpoint_pool.adapters import mounts, tasks
from checkpoint_pool.adapters.freezer import FREEZE_LIMIT, freezer
from checkpoint_pool.adapters.nvme import is_reachable
from checkpoint_pool.agent.record import Record
from checkpoint_pool.agent.watcher import CALM, Watcher
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model.series import Checkpoint
from checkpoint_pool.model.units import show_time
from checkpoint_pool.rpc.client import Peer, patiently
from checkpoint_pool.rpc.store_calls import Frozen, Snapshot
from checkpoint_pool.rules.writes import SETTLE

STORE_PATIENCE = 12
POLL = 0.25

log = logging.getLogger(__name__)


@dataclass
class _Question:
    """The job has been sent its signal."""

    asked: float
    label: str
    answer: asyncio.Future[int]


class Saver:
    def __init__(self, record: Record, root: int, store: Peer, watcher: Watcher | None, patience: int) -> None:
        self._record, self._root, self._store, self._watcher = record, root, store, watcher
        self._patience = patience
        self.lock = asyncio.Lock()
        self._flushing: asyncio.Future[None] | None = None
        self._last_save: tuple[float, Checkpoint] | None = None
        self._question: _Question | None = None
        self._newest = 0
        self.over = False
        self.obstacle: str | None = None
        self.failed_at: float | None = None

    @property
    def asked_at(self) -> float | None:
        return self._question.asked if self._question else None

    async def save(self, label: str) -> Checkpoint:
        arrived = time.monotonic()
        series = self._record.series
        if not series.saves:
            self._record.series = series = replace(series, saves=True)
            self._record.write()
            if self._watcher:
                self._watcher.writes.when = series.when
        async with self.lock:
            # Saves that arrive together, as those of a job's ranks do, make one checkpoint.
            if self._last_save and self._last_save[0] >= arrived and self._last_save[1].label == label:
                return self._last_save[1]
            try:
                checkpoint: Checkpoint | None = await patiently(STORE_PATIENCE)(self._take, "save", label, None)
            except Unavailable as error:
                self.failed_at = time.monotonic()
                raise Unavailable(
                    f"no checkpoint was made: {error}. The job can go on, and save again when the store is back"
                ) from None
        assert checkpoint
        self._answered(checkpoint)
        return checkpoint

    async def watch(self) -> None:
        """Takes the automatic snapshots, until it is cancelled."""
        watcher, blocked_for, named = self._watcher, 0.0, asyncio.Event()
        if watcher:
            watcher.on_naming = partial(asyncio.get_running_loop().call_soon_threadsafe, named.set)
        while watcher:
            await asyncio.sleep(POLL + blocked_for)
            # The agent shares the node with the job, so it polls quickly only while files come and go.
            named.clear()
            if time.monotonic() - watcher.named_at > CALM:
                with suppress(TimeoutError):
                    await asyncio.wait_for(named.wait(), SETTLE)
            question = self._question
            asked = question is not None and watcher.writes.last > question.asked
            if not watcher.is_ripe(asked):
                blocked_for = 0
                continue
            label = question.label if question and asked else ""
            try:
                checkpoint = await asyncio.shield(
                    self._take_if_clear(watcher, "signal" if asked else watcher.writes.when, label, asked)
                )
            except (Failure, OSError) as failure:
                self.obstacle, checkpoint = str(failure), None
            blocked_for = 0 if checkpoint else min(blocked_for + POLL, 3)
            if checkpoint and asked:
                self._answered(checkpoint)

    async def _take_if_clear(self, watcher: Watcher, reason: str, label: str, asked: bool | None) -> Checkpoint | None:
        """With `asked` None, the writes need not be ripe."""
        async with self.lock:
            before = watcher.writes.changes
            self.obstacle, changes = await tasks.in_thread(watcher.look)
            if self.obstacle or changes != before or not (asked is None or watcher.is_ripe(asked)):
                return None
            return await self._take(reason, label, changes)

    def expect(self, label: str) -> None:
        if self._question is None:
            self._question = _Question(time.monotonic(), label, asyncio.get_running_loop().create_future())

    async def answer(self) -> int:
        """The number of the checkpoint that the signal caused, or 0 if the job wrote and then ended."""
        question = self._question
        if question is None:
            return self._newest
        try:
            while not question.answer.done():
                last = self._watcher.writes.last if self._watcher else 0
                if self.over and last > question.asked:
                    return 0
                if self.over or time.monotonic() - max(last, question.asked) > self._patience:
                    waited = show_time(time.monotonic() - question.asked)
                    raise Refused(self.obstacle if last > question.asked else f"it wrote nothing in {waited}")
                await asyncio.wait([question.answer], timeout=1)
            return question.answer.result()
        finally:
            if self._question is question and not self.over:
                self._question = None

    def _answered(self, checkpoint: Checkpoint) -> None:
        if self._question:
            self._question.answer.set_result(checkpoint.number)
            self._question = None

    async def take_when_quiet(self, label: str) -> int:
        """For `sckpt save JOB`, when the job has no signal."""
        watcher, deadline = self._watcher, time.monotonic() + self._patience
        while watcher and not self.over and time.monotonic() < deadline:
            quiet = time.monotonic() - watcher.writes.last >= SETTLE
            if quiet and (checkpoint := await self._take_if_clear(watcher, "request", label, None)):
                return checkpoint.number
            await asyncio.sleep(1)
        raise Refused(f"{self.obstacle or 'it does not pause in its writing'}. Give it a --checkpoint-signal")

    async def flush(self) -> None:
        """However much there is to write, this waits as long as the store can be reached."""
        if self._flushing and not self._flushing.done():
            with suppress(OSError):
                await self._while_reachable(self._flushing)
        self._flushing = tasks.in_thread(mounts.flush, self._root)
        try:
            await self._while_reachable(self._flushing)
        except OSError as error:
            raise Failure(f"the volume lost writes ({error.strerror}), so this state is no checkpoint") from None

    async def _while_reachable(self, work: asyncio.Future[None]) -> None:
        while not (await asyncio.wait([work], timeout=1))[0]:
            if not is_reachable(self._record.export.name):
                raise Unavailable(f"no fabric path to {self._store.name} works")
        work.result()

    async def _take(self, reason: str, label: str, changes: int | None) -> Checkpoint | None:
        """With `changes`, gives up if the job has changed anything since it counted that many."""
        if self.over:
            raise Refused("the job's volume is detached")
        began, series, watcher = time.monotonic(), self._record.series, self._watcher
        await self.flush()
        call = Snapshot(series.key, series.epoch, reason, label)
        async with freezer(self._root) as frozen, self._store.converse(call) as store:
            await store.receive(type(None), Snapshot.limit)
            frozen_at = time.monotonic()
            await self._while_reachable(tasks.spawn(frozen.freeze(), f"job {series.claim.label}"))
            if watcher and changes is not None and await tasks.in_thread(watcher.look) != (None, changes):
                return None
            since = time.time()
            shape, writing, undo = await tasks.in_thread(watcher.taken) if watcher else ({}, 0.0, lambda: None)
            try:
                waited = time.monotonic() - (began if reason == "save" else frozen_at)
                await store.send(Frozen(shape, waited + (writing if watcher and writing < 600 else 0)))
                await store.receive(type(None), FREEZE_LIMIT)
                await store.send(await frozen.thaw())
                checkpoint = await store.receive(Checkpoint, 30)
            except BaseException:
                tasks.in_thread(undo)
                raise
        if reason == "save":
            self._last_save = (frozen_at, checkpoint)
        self._newest, self.failed_at, self.obstacle = checkpoint.number, None, None
        self._record.shape, self._record.since = shape or self._record.shape, since
        self._record.write()
        log.info("job %s, series %s: checkpoint %d (%s)", series.claim.label, series.key, checkpoint.number, reason)
        return checkpoint
