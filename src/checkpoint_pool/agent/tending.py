"""Grows a running job's volume, and warns a job whose writes lead to no checkpoint."""

import asyncio
import itertools
import logging
import time

from checkpoint_pool.adapters import mounts, tasks
from checkpoint_pool.agent.host import Host
from checkpoint_pool.agent.record import Record
from checkpoint_pool.agent.watcher import Watcher
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.units import show_time
from checkpoint_pool.rpc.store_calls import Grow, Note
from checkpoint_pool.rules import admission

TICK = 2

log = logging.getLogger(__name__)


class Tending:
    def __init__(self, record: Record, root: int, host: Host) -> None:
        self._record, self._root, self._host = record, root, host
        self._size = 0
        self._began = time.monotonic()
        self._warned: set[object] = set()
        self.obstacle: str | None = None
        """What last kept a snapshot from being taken."""

    async def run(self, watcher: Watcher | None) -> None:
        complaint = ""
        for turns in itertools.count(1):
            await asyncio.sleep(TICK)
            try:
                await self._make_room()
                if watcher:
                    await self._mind_writes(watcher, turns)
            except (Failure, OSError) as error:
                if str(error) != complaint:
                    log.warning("job %s: %s", self._record.series.claim.label, complaint := str(error))

    def fill_device(self) -> int:
        """Grows the file system to the size of its device. Gives the bytes in use."""
        if (size := mounts.device_size(self._root)) > self._size:
            mounts.grow(self._root, size)
            self._size = size
        return mounts.used(self._root)

    async def _make_room(self) -> None:
        series = self._record.series
        used = await tasks.in_thread(self.fill_device)
        limit = self._host.config.pool(series.pool).max_size
        if not series.options.size_fixed and admission.grown_size(self._size, used, limit) > self._size > 0:
            await self._host.cluster.store(self._record.series.home).ask(Grow(series.key, series.epoch, used))

    async def _mind_writes(self, watcher: Watcher, turns: int) -> None:
        writes, now, long = watcher.writes, time.monotonic(), self._host.config.warn_after
        if writes.troubled != self._record.troubled:
            self._record.troubled = writes.troubled
            self._record.write()
        # A file that grows all the time keeps the writes from ever looking ripe, until it is known as a log.
        if turns % 2 == 0 and (now - watcher.named_at < 3 * TICK):
            await tasks.in_thread(watcher.note_open_files)
        if not self._record.leads:
            return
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
                "settled": self.obstacle or "its writing never pauses",
            }[writes.when]
            await self._warn(
                writes.began,
                f"the job has been writing for {show_time(long)} without completing a checkpoint: {why}. "
                "Use --checkpoint-ignore for side files, or call `sckpt save` after each checkpoint",
            )

    async def _warn(self, subject: object, text: str) -> None:
        if subject not in self._warned:
            await self._host.cluster.store(self._record.series.home).ask(
                Note(self._record.series.key, self._record.series.epoch, "warning", text, "job")
            )
            self._warned.add(subject)
