"""A run's own volume on this node: mounted, watched, frozen for each snapshot, and let go."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from checkpoint_pool.adapters import mounts, nvme, tasks
from checkpoint_pool.adapters.freezer import FREEZE_LIMIT, Freezer, freezer
from checkpoint_pool.agent.crew import Crew
from checkpoint_pool.agent.host import Host
from checkpoint_pool.agent.part import Part
from checkpoint_pool.agent.record import Record
from checkpoint_pool.agent.tending import Tending
from checkpoint_pool.agent.watcher import CALM, UNWATCHED_STATE, Watcher
from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.model.crew import News, Sight
from checkpoint_pool.model.probe import Export
from checkpoint_pool.model.series import Shape, Verdict
from checkpoint_pool.rpc.crew_calls import Conclude, Flush, Freeze, Look, Ripe, Thaw
from checkpoint_pool.rpc.store_calls import Note
from checkpoint_pool.rules import groups, placement
from checkpoint_pool.rules.applications import Knowledge
from checkpoint_pool.rules.writes import SETTLE, Writes

POLL = 0.25
MOUNTED_AT_ONCE = 8

log = logging.getLogger(__name__)


class Volume(Part):
    def __init__(self, record: Record, host: Host, crew: Crew) -> None:
        super().__init__(record, host, crew)
        assert record.export
        self._export = record.export
        self._mounts = {record.directory: record.export}
        self._mounts |= {record.peer_directory / str(rank): each for rank, each in enumerate(record.peers)}
        self._resources = ExitStack()
        for each in self._mounts.values():
            self._resources.enter_context(host.fabric.using(each))
        self.watcher: Watcher | None = None
        self.tending: Tending | None = None
        self.stirred = asyncio.Event()
        self.asked_at: float | None = None
        """When the job was sent the oldest signal that is still unanswered."""
        self._freezing = AsyncExitStack()
        self._freezer: Freezer | None = None
        self._taken: tuple[Shape, float, Callable[[], None]] | None = None

    @property
    def far_end(self) -> str:
        return self._export.store

    @property
    def is_watched(self) -> bool:
        return self.watcher is not None

    def is_reachable(self) -> bool:
        return nvme.is_reachable(self._export.name)

    def is_stalled(self) -> bool:
        return not nvme.is_reachable(*(each.name for each in self._mounts.values()))

    def silent_end(self) -> str:
        return next((each.store for each in self._mounts.values() if not nvme.is_reachable(each.name)), self.far_end)

    def is_disconnected(self) -> bool:
        return not nvme.connections(self._export.name)

    async def mount(self) -> None:
        if self.record.peers:
            self.record.peer_directory.mkdir(mode=0o755, exist_ok=True)
        turns = asyncio.Semaphore(MOUNTED_AT_ONCE)

        async def bring_up(directory: Path, export: Export) -> str:
            async with turns:
                probe = await self._host.fabric.bring_up(export, directory, writable=export is self._export)
            finding, series = placement.finding(probe, self._host.config.contacts), self.record.series
            if probe.failed or probe.dead_fabrics:
                with suppress(Failure):
                    await self._host.cluster.store(series.home).insist(
                        Note(series.key, series.epoch, "probe", finding, probe=probe)
                    )
            return finding if probe.failed else ""

        for finding in filter(None, await asyncio.gather(*(bring_up(*each) for each in self._mounts.items()))):
            raise Failure(finding)

    async def open(self, adopted: bool, troubled: bool) -> None:
        await tasks.in_thread(self._open, adopted)
        if self.watcher:
            self.watcher.on_naming = partial(asyncio.get_running_loop().call_soon_threadsafe, self.stirred.set)
            if adopted:
                await tasks.in_thread(self.watcher.catch_up, self.record.since, troubled)

    def _open(self, adopted: bool) -> None:
        record, series = self.record, self.record.series
        self._root = root = mounts.open_root(record.directory)
        self.tending = Tending(record, root, self._host)
        if adopted:
            mounts.thaw(root)
        else:
            os.fchown(root, series.claim.uid, series.claim.gid)
            os.fchmod(root, 0o700)
            self.tending.fill_device()
        knowledge = Knowledge(self._host.config.applications, series.options.ignore, completes=record.leads)
        writes = Writes(knowledge, series.when, series.options.marker, record.shape, record.since)
        writes.anything = adopted
        try:
            self.watcher = Watcher(root, series.claim, writes)
        except OSError as error:
            log.warning("job %s: cannot watch its writes: %s", series.claim.label, error)

    def duties(self) -> list[Coroutine[Any, Any, None]]:
        assert self.tending
        return [self.tending.run(self.watcher), *([] if self.record.leads else [self._nudge_leader()])]

    async def mend(self, turn: int) -> None:
        if turn % 10 == 1 and self.is_reachable():
            for each in self._mounts.values():
                await self._host.fabric.connect(each, writable=each is self._export)
            await tasks.in_thread(nvme.bypass_schedulers, self._export.name)

    # Checkpoints

    async def pause(self, seconds: float) -> None:
        """The agent shares the node with the job, so it polls quickly only while files come and go."""
        await asyncio.sleep(POLL + seconds)
        if not self.watcher or time.monotonic() - self.watcher.named_at > CALM:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.stirred.wait(), SETTLE)
        self.stirred.clear()

    async def _nudge_leader(self) -> None:
        rest = 0.0
        while self.watcher:
            await self.pause(rest)
            rest = min(rest + 1, 3) if self.watcher.is_ripe(False) else 0
            if rest:
                with suppress(Failure):
                    await self._crew.ask_leader(Ripe())

    def note_save(self) -> None:
        if not self.record.series.saves:
            self.record.series = replace(self.record.series, saves=True)
            self.record.write()
            if self.watcher:
                self.watcher.writes.when = self.record.series.when

    async def look(self, call: Look) -> Sight:
        if call.asked_ago is not None:
            self.asked_at = time.monotonic() - call.asked_ago
        return await self._look(self.asked_at if call.asked_ago is not None else None)

    async def _look(self, asked_at: float | None) -> Sight:
        if self.watcher is None:
            return Sight(obstacle="its writes are not watched")
        has_written = bool(self.record.shape or self._export.sample)
        awaited = groups.patience(has_written) if self.record.ranked and self.record.others else 0
        return replace(await tasks.in_thread(self.watcher.look, asked_at), awaited=awaited)

    async def flush(self, call: Flush) -> int:
        if call.saving:
            self.note_save()
        await self.sync()
        return mounts.written(self._open_root())

    def _open_root(self) -> int:
        """The run may be given up while a save is under way."""
        if self._root is None:
            raise Unavailable(f"the volume is not open on {self.record.node}")
        return self._root

    async def prepare(self) -> None:
        """Starts the watchdog, which takes longer than the freeze."""
        await self.conclude(Conclude(kept=False))
        self._freezer = await self._freezing.enter_async_context(freezer(self._open_root()))

    async def hold(self) -> None:
        if self._freezer is None:
            raise Unavailable(f"the volume is not open on {self.record.node}")
        await self._while_reachable(tasks.spawn(self._freezer.freeze(), f"job {self.record.series.claim.label}"))

    async def cut(self, look: bool) -> Sight:
        """While it is frozen. Unless something stands in the way, what is written from now on is the next burst."""
        sight = await self._look(None) if look else Sight()
        if sight.obstacle:
            return sight
        since = time.time()
        shape, writing, undo = await tasks.in_thread(self.watcher.taken) if self.watcher else ({}, 0.0, lambda: None)
        self._taken = (shape, since, undo)
        return replace(sight, shape=shape, writing=writing, written=mounts.written(self._open_root()))

    async def freeze(self, call: Freeze) -> Sight:
        await self.prepare()
        watchdog = self._freezer
        await self.hold()

        async def give_up() -> None:
            await asyncio.sleep(3 * FREEZE_LIMIT)
            if self._freezer is watchdog:
                await self.conclude(Conclude(kept=False))

        tasks.spawn(give_up(), "waiting for the leader")
        return await self.cut(call.look)

    async def thaw(self, call: Thaw) -> bool:
        return self._freezer is not None and await self._freezer.thaw()

    async def conclude(self, call: Conclude) -> None:
        taken, self._taken, self._freezer = self._taken, None, None
        freezing, self._freezing = self._freezing, AsyncExitStack()
        if taken and call.kept:
            self.record.shape, self.record.since, self.asked_at = taken[0] or self.record.shape, taken[1], None
            self.record.write()
        await freezing.aclose()
        if taken and not call.kept:
            await asyncio.wait([tasks.in_thread(taken[2])], timeout=2)

    # When it is over

    async def last_state(self, status: int | None) -> tuple[Verdict, News | None]:
        await self.conclude(Conclude(kept=False))
        if self.watcher is None:
            return UNWATCHED_STATE, None
        return await tasks.in_thread(self.watcher.last_state, status, self.asked_at), None

    async def let_go(self) -> None:
        fabric = self._host.fabric
        if self.lost or not self.is_reachable():
            await asyncio.gather(*(fabric.disconnect(each.name) for each in self._mounts.values()))
            if self._root is not None:
                await asyncio.wait([tasks.in_thread(mounts.shut_down, self._root)], timeout=10)
        await self.conclude(Conclude(kept=False))
        if self.watcher:
            await asyncio.wait([tasks.in_thread(self.watcher.stop)], timeout=10)
        if self._root is not None:
            root, self._root = self._root, None
            await tasks.in_thread(_thaw_and_close, root)
        await self._host.server.unexport(self.record.directory)
        await asyncio.gather(
            *(fabric.disconnect(each.name, then_unmount=place) for place, each in self._mounts.items())
        )
        with suppress(FileNotFoundError):
            self.record.peer_directory.rmdir()
        self._resources.close()


def _thaw_and_close(root: int) -> None:
    # Unmounting a frozen file system would strand it.
    mounts.thaw(root)
    os.close(root)
