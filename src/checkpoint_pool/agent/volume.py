"""One run's volume on this node, from its mount until the store has the node's report."""

import asyncio
import itertools
import logging
import os
import time
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from checkpoint_pool.adapters import mounts, nvme, processes, tasks
from checkpoint_pool.adapters.nvme import is_reachable
from checkpoint_pool.adapters.slurm import Slurm
from checkpoint_pool.agent.fabric import Fabric, own_addresses
from checkpoint_pool.agent.record import Record
from checkpoint_pool.agent.saver import Saver
from checkpoint_pool.agent.watcher import Watcher
from checkpoint_pool.config import Config
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model.series import Verdict
from checkpoint_pool.model.units import show_time
from checkpoint_pool.rpc.client import Peer
from checkpoint_pool.rpc.store_calls import Attached, Grow, IsLive, Note, Release
from checkpoint_pool.rules import admission, jobs
from checkpoint_pool.rules.applications import Knowledge
from checkpoint_pool.rules.writes import Writes

TICK = 2
KILL_GRACE = 8
"""How long tasks that are being killed may stay stuck in I/O.

Slurm drains the node at 60 s, but it looks at ever longer intervals, and for the last time at 31 s.
"""
OUTAGE_LIMIT = 240
"""How long a job's last writes wait for a store that is out of reach. No task is held up by then."""

log = logging.getLogger(__name__)


class Volume:
    def __init__(self, record: Record, config: Config, fabric: Fabric, store: Peer, slurm: Slurm) -> None:
        self.record = record
        self._config, self._fabric, self._store, self._slurm = config, fabric, store, slurm
        self._export = record.export.name
        self._root: int | None = None
        self._watcher: Watcher | None = None
        self._saver: Saver | None = None
        self._duties: list[asyncio.Task[None]] = []
        self._opening: asyncio.Task[None] | None = None
        self._detaching: asyncio.Task[None] | None = None
        self._lost = False
        self._size = 0
        self._addresses: set[str] | None = None
        self._warned: set[object] = set()
        self._began = time.monotonic()
        self.detached = asyncio.Event()
        self._resources = ExitStack()
        self._resources.enter_context(fabric.using(record.export))

    async def saver(self) -> Saver:
        if self._opening:
            await asyncio.wait([self._opening])
        if self._saver is None or self._detaching:
            raise Refused("the job's volume is not attached any more, so nothing can be saved")
        return self._saver

    @property
    def in_use(self) -> bool:
        return self._detaching is None

    @property
    def is_finished(self) -> bool:
        return self._detaching is not None and self._detaching.done() and not self._detaching.exception()

    async def answer(self) -> int:
        """Also when the job has ended since it got its signal."""
        return await (self._saver or await self.saver()).answer()

    def start(self, adopted: bool = False) -> asyncio.Task[None]:
        """Takes charge of the mounted volume. `adopted`: it was mounted by an agent that has been restarted."""
        self._opening = tasks.spawn(self._start(adopted), f"opening {self._export}")
        self._duties.append(tasks.spawn(self._guard_paths(), "watching the paths"))
        return self._opening

    async def _start(self, adopted: bool) -> None:
        record = self.record
        await tasks.in_thread(self._open, adopted)
        assert self._root is not None
        if adopted and self._watcher:
            # Writers that were killed with the job while nobody watched look like any others.
            killed = await self._is_being_killed() and record.files.exit_status() != 0
            await tasks.in_thread(self._watcher.catch_up, record.since, record.troubled or killed)
        self._saver = Saver(record, self._root, self._store, self._watcher, self._config.signal_patience)
        if self.in_use:
            self._duties += [tasks.spawn(self._saver.watch(), "snapshots"), tasks.spawn(self._tend(), "tending")]

    def _open(self, adopted: bool) -> None:
        record, series = self.record, self.record.series
        self._root = root = mounts.open_root(record.directory)
        if adopted:
            mounts.thaw(root)
        else:
            os.fchown(root, series.claim.uid, series.claim.gid)
            os.fchmod(root, 0o700)
            self._fill_device()
        knowledge = Knowledge(self._config.applications, series.options.ignore)
        writes = Writes(knowledge, series.when, series.options.marker, record.shape, record.since)
        writes.anything = adopted
        try:
            self._watcher = Watcher(root, series.claim, writes)
        except OSError as error:
            log.warning("job %s: cannot watch its writes: %s", series.claim.label, error)

    @property
    def is_watched(self) -> bool:
        return self._watcher is not None

    # While the job runs

    async def _guard_paths(self) -> None:
        """Adds missing paths, and fails the I/O of a run that is over, since nothing else can end it."""
        stuck: dict[str, float] = {}
        for turn in itertools.count(1):
            await asyncio.sleep(TICK)
            try:
                if is_reachable(self._export):
                    stuck = {}
                    if turn % 10 == 0:
                        await self._fabric.connect(self.record.export)
                        await self.report_addresses()
                    continue
                claim = self.record.series.claim
                waiting = await tasks.in_thread(processes.unkillable, claim.uid, claim.job)
                if "job" in stuck or (turn % 3 == 0 and await self._is_being_killed()):
                    waiting.add("job")
                now = time.monotonic()
                stuck = {each: stuck.get(each, now) for each in waiting}
                if now - min(stuck.values(), default=now) > KILL_GRACE or await self._is_fenced():
                    self._lost = True
                    self.detach()
            except (Failure, OSError) as error:
                self._complain(error)

    async def report_addresses(self) -> None:
        """The store watches these to tell whether the node is alive."""
        addresses = {*own_addresses(self._export), *(self._addresses or ())}
        if addresses != self._addresses:
            await self._store.insist(Attached(self.record.series.key, self.record.series.epoch, tuple(addresses)))
            self._addresses = addresses

    def _complain(self, error: Exception) -> None:
        if str(error) not in self._warned:
            self._warned.add(str(error))
            log.warning("job %s: %s", self.record.series.claim.label, error)

    async def _is_being_killed(self) -> bool:
        series = self.record.series
        assert series.run
        with suppress(Unavailable):
            job = await self._slurm.job(series.claim.label)
            return jobs.fate(job) != "running" or (job is not None and job.restarts != series.run.restarts)
        return False

    async def _is_fenced(self) -> bool:
        if not nvme.connections(self._export):
            return True
        with suppress(Unavailable):
            return not await self._store.ask(IsLive(self.record.series.key, self.record.series.epoch))
        return False

    async def _tend(self) -> None:
        for turns in itertools.count(1):
            await asyncio.sleep(TICK)
            try:
                await self._make_room()
                if self._watcher:
                    await self._mind_writes(self._watcher, turns)
            except (Failure, OSError) as error:
                self._complain(error)

    def _fill_device(self) -> int:
        """Grows the file system to the size of its device. Gives the bytes in use."""
        assert self._root is not None
        if (size := mounts.device_size(self._root)) > self._size:
            mounts.grow(self._root, size)
            self._size = size
        return mounts.used(self._root)

    async def _make_room(self) -> None:
        series = self.record.series
        used = await tasks.in_thread(self._fill_device)
        limit = self._config.pool(series.pool).max_size
        if not series.options.size_fixed and admission.grown_size(self._size, used, limit) > self._size > 0:
            await self._store.ask(Grow(series.key, series.epoch, used))

    async def _mind_writes(self, watcher: Watcher, turns: int) -> None:
        writes, now, long = watcher.writes, time.monotonic(), self._config.warn_after
        if writes.troubled != self.record.troubled:
            self.record.troubled = writes.troubled
            self.record.write()
        # A file that grows all the time keeps the writes from ever looking ripe, until it is known as a log.
        if turns % 2 == 0 and now - watcher.named_at < 3 * TICK:
            await tasks.in_thread(watcher.note_open_files)
        if not writes.anything and now - self._began > long:
            await self._warn(
                "idle",
                f"the job has written nothing to $CHECKPOINT_DIR in {show_time(long)}, so a restart would "
                "lose all its work. Point the application's checkpoints there",
            )
        elif writes.began and now - writes.began > long:
            why = {
                "request": "it has not called `sckpt save`",
                "marker": "no marker was written last",
                "settled": (await self.saver()).obstacle or "its writing never pauses",
            }[writes.when]
            await self._warn(
                writes.began,
                f"the job has been writing for {show_time(long)} without completing a checkpoint: {why}. "
                "Use --checkpoint-ignore for side files, or call `sckpt save` after each checkpoint",
            )

    async def _warn(self, subject: object, text: str) -> None:
        if subject not in self._warned:
            await self._store.ask(Note(self.record.series.key, self.record.series.epoch, "warning", text, "job"))
            self._warned.add(subject)

    # When it is over

    def detach(self) -> asyncio.Task[None]:
        """The task ends when the store has the report."""
        if self._detaching is None or (self._detaching.done() and self._detaching.exception()):
            self._detaching = tasks.spawn(self._detach(), f"detaching {self._export}")
        return self._detaching

    async def _detach(self) -> None:
        record = self.record
        for duty in self._duties:
            duty.cancel()
        if record.verdict is None:
            record.ended = time.time()
            record.verdict = await self._judge_last_state()
            record.write()
        # Afterwards the directory and the job's files may belong to a later run.
        if not record.released:
            await self._let_go()
            record.files.drop("environment")
            record.released = True
            record.write()
        self.detached.set()
        while True:
            try:
                await self._store.ask(
                    Release(record.series.key, record.series.epoch, record.verdict, time.time() - record.ended)
                )
                break
            except Refused:  # A later run has begun.
                break
            except Unavailable:
                await asyncio.sleep(3)
        record.delete()
        self._resources.close()

    async def _judge_last_state(self) -> Verdict:
        while self._opening and not self._opening.done() and is_reachable(self._export):
            await asyncio.wait([self._opening], timeout=TICK)
        saver, status = self._saver, self.record.files.exit_status()
        if saver is None:
            return Verdict("passed-over", "its writes were not watched")
        broke = not is_reachable(self._export) or time.monotonic() - (saver.failed_at or -1e9) < 60
        saver.over, verdict = True, Verdict("passed-over", "it was written after the last save")
        try:
            deadline = time.monotonic() + OUTAGE_LIMIT
            while not await self._flushed(saver):
                if self._lost or time.monotonic() > deadline or await self._is_fenced():
                    self._lost = True
                    raise Failure("its last writes never reached the store")
                await asyncio.sleep(TICK)
            if self._watcher:
                verdict = await tasks.in_thread(self._watcher.last_state, status, saver.asked_at)
        except Failure as failure:
            return Verdict("passed-over", str(failure), io_failed=broke or self._lost)
        return replace(verdict, io_failed=broke and status != 0)

    async def _flushed(self, saver: Saver) -> bool:
        if self._lost or not is_reachable(self._export):
            return False
        async with saver.lock:
            with suppress(Unavailable):
                await saver.flush()
                return True
        return False

    async def _let_go(self) -> None:
        if self._lost or not is_reachable(self._export):
            await self._fabric.disconnect(self._export)
            if self._root is not None:
                await asyncio.wait([tasks.in_thread(mounts.shut_down, self._root)], timeout=10)
        if self._watcher:
            await asyncio.wait([tasks.in_thread(self._watcher.stop)], timeout=10)
        if self._root is not None:
            root, self._root = self._root, None
            await tasks.in_thread(_thaw_and_close, root)
        await self._fabric.disconnect(self._export, then_unmount=self.record.directory)

    async def abandon(self) -> None:
        """The store has fenced this run, so nothing of it is worth waiting for."""
        self._lost = True
        self.detach()
        await self.detached.wait()


def _thaw_and_close(root: int) -> None:
    # Unmounting a frozen file system would strand it.
    mounts.thaw(root)
    os.close(root)
