"""Feeds what happens in one volume to the rules, from a thread of its own."""

import os
import select
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import cache

from msgspec.structs import replace

from checkpoint_pool.adapters import commands, fanotify, processes
from checkpoint_pool.agent.lookout import OPENINGS_PER_SECOND, UNWATCHED, Lookout
from checkpoint_pool.agent.requeues import requeues
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.crew import Casualty, News, Sight
from checkpoint_pool.model.files import OpenFile
from checkpoint_pool.model.series import Claim, Shape, Verdict
from checkpoint_pool.rules.blame import Death
from checkpoint_pool.rules.writes import SETTLE_SHORT, Writes

EAGER = 0.01
"""Closes are read at once, while their writer can still be looked at."""
LAZY = 0.1
SAMPLING = 1.0
"""After a write is reported, writes go unreported for this long, since making the events costs a third of the
speed of small writes. A file that is written meanwhile is found all the same: it is closed later, or is still open.
"""
CALM = SETTLE_SHORT + 2
UNWATCHED_STATE = Verdict("passed-over", "its writes were not watched")

_NAMES = fanotify.CREATE | fanotify.DELETE | fanotify.MOVED_FROM | fanotify.MOVED_TO | fanotify.ON_DIRECTORY


class Watcher(Lookout):
    """Apart from `is_ripe`, its methods can block on the volume."""

    def __init__(self, root: int, claim: Claim, writes: Writes) -> None:
        self.writes = writes
        self.named_at = time.monotonic()
        """When a file was last created, closed, renamed or removed. Without that, little can change for a snapshot."""
        self.on_naming: Callable[[], object] = lambda: None
        """Called from the thread, when that happens after a calm."""
        self._elsewhere: dict[str, News] = {}
        self._serials: dict[str, int] = {}
        self._opens: list[float] = []
        self._suspended: dict[tuple[fanotify.Group, int], float] = {}
        super().__init__(root, claim)

    def _subscribe(self, stack: ExitStack) -> None:
        self._files = fanotify.Files(self._root)
        self._closes = stack.enter_context(closing(fanotify.Changes()))
        self._modifications = stack.enter_context(closing(fanotify.Changes()))
        # `Path.touch` sets an existing marker's times without opening it.
        touches = fanotify.ATTRIB if self.writes.when == "marker" else 0
        self._closes.mark(self._root, fanotify.CLOSE_WRITE | _NAMES | touches)
        self._modifications.mark(self._root, fanotify.MODIFY)
        self._requeues = stack.enter_context(requeues().of(self._claim.job, self._claim.uid))
        with suppress(Failure):
            requeues().mark(commands.find("scontrol"))

    def catch_up(self, since: float, troubled: bool) -> None:
        """Finds what changed while no agent was running."""
        for file in self._files.changed_since(since):
            with self._lock:
                self.writes.unwatched(time.monotonic(), file, troubled)

    def is_ripe(self, asked: bool) -> bool:
        if not self._lock.acquire(blocking=False):
            return False
        try:
            return not self._closed and self.writes.ripe(time.monotonic(), asked)
        finally:
            self._lock.release()

    def look(self, asked_at: float | None) -> Sight:
        with self._lock:
            writes = self.writes
            if self._closed:
                return Sight(obstacle="the volume is no longer watched", changes=writes.changes)
            open_files = self._open_files()
            self._drain()
            obstacle, now = writes.obstacle(open_files, self._files.exists), time.monotonic()
            return Sight(
                obstacle=obstacle,
                changes=writes.changes,
                dirty=writes.dirty,
                ripe=writes.ripe(now, asked_at is not None and writes.last > asked_at),
                quiet=now - writes.last,
            )

    def hear(self, node: str, news: News) -> None:
        """From a node that writes to the volume over NFS."""
        with self._lock:
            if self._closed:
                return
            self._drain()
            self._elsewhere[node] = news
            for path, appending in news.opened:
                if file := self._files.by_path(path):
                    # What was appended before the news came is no more a checkpoint than what follows.
                    self.writes.opened(replace(file, size=0), appending)
            known = self._serials.get(node, 0)
            for each in (each for each in news.casualties if each.serial > known):
                self._serials[node] = each.serial
                self._hear_of(each)

    def _hear_of(self, casualty: Casualty) -> None:
        died = time.time() - casualty.ago + 1
        file = self._files.by_path(casualty.path) if casualty.path else self.writes.latest()
        # Unless another writer has been at it since.
        if file and (file.ctime < died or not casualty.path):
            self.writes.died_elsewhere(Death(file, [(file, casualty.why)] if casualty.why else []))
        # It may have put that file in place under another name, and died before the next.
        elif not file and (latest := self.writes.latest(died)):
            self.writes.died_elsewhere(Death(latest, []))

    def note_open_files(self) -> None:
        with self._lock:
            if not self._closed:
                self.writes.note_open(self._open_files())

    def taken(self) -> tuple[Shape, float, Callable[[], None]]:
        """While frozen: the burst's shape, the seconds that it took, and what brings it back."""
        with self._lock:
            self._drain()
            writes = self.writes
            shape, seconds = writes.shape(), writes.last - (writes.began or writes.last)
            undo = writes.taken(time.time())

        def locked_undo() -> None:
            with self._lock:
                undo()

        return shape, seconds, locked_undo

    def last_state(self, status: int | None, asked_at: float | None) -> Verdict:
        with self._lock:
            if self._closed:
                return UNWATCHED_STATE
            open_files = self._open_files()
            self._drain()
            asked = asked_at is not None and self.writes.last > asked_at
            return self.writes.last_state(status, asked, open_files, self._files.exists)

    def _open_files(self) -> list[OpenFile]:
        found = [
            (self._files.by_descriptor(held), mode)
            for held, mode, _ in processes.writers(self._device, self._claim.uid)
        ]
        found += [
            (self._files.by_path(path), mode) for news in self._elsewhere.values() for path, mode in news.open_files
        ]
        return [OpenFile(file, mode) for file, mode in found if file]

    def _watch(self) -> None:
        readers: dict[int, tuple[Callable[[], object], float]] = {
            self._closes.fileno(): (self._read_closes, EAGER),
            self._modifications.fileno(): (self._sample_modifications, 0.0),
            self._deaths.fileno(): (self._read_deaths, LAZY),
            self._openings.fileno(): (self._read_openings, 0.0),
            self._requeues.fileno(): (self._read_deaths, 0.0),
        }
        resting: dict[int, float] = {}
        while True:
            now = time.monotonic()
            resting = {descriptor: until for descriptor, until in resting.items() if until > now}
            for group, mask in [key for key, until in self._suspended.items() if until <= now]:
                group.mark(self._root, mask)
                del self._suspended[group, mask]
            poll = select.poll()
            for descriptor in {self._stop, *readers} - resting.keys():
                poll.register(descriptor, select.POLLIN)
            alarms = [*resting.values(), *self._suspended.values()]
            for descriptor, _ in poll.poll((min(alarms) - now) * 1000 if alarms else None):
                if descriptor == self._stop:
                    return
                read, rest = readers[descriptor]
                with self._lock:
                    read()
                if rest:
                    resting[descriptor] = time.monotonic() + rest

    def _drain(self) -> None:
        if not self._closed:
            self._read_writes()
            self._read_deaths()

    def _read_writes(self) -> None:
        # A job that never pauses would keep the queues filled for ever.
        for _ in range(200):
            if not self._read_closes() + self._read_modifications():
                break

    def _read_closes(self) -> int:
        changes, now = self._closes.read(), time.monotonic()
        if changes:
            calm, self.named_at = now - self.named_at > CALM, now
            if calm:
                self.on_naming()
        self._report(changes, now)
        return len(changes)

    def _report(self, changes: list[fanotify.Change], now: float) -> None:
        closes = [change for change in changes if change.mask & fanotify.CLOSE_WRITE]
        exiting = set(filter(processes.is_exiting, {change.pid for change in closes}))
        # Each file is looked at once, and one that was closed need not be found by the name that it was made under.
        by_handle, closed_as = cache(self._files.by_handle), {(each.directory, each.name): each.file for each in closes}
        for each in changes:
            if each.mask & (fanotify.DELETE | fanotify.MOVED_FROM | fanotify.MOVED_TO):
                closed_as.pop((each.directory, each.name), None)
        for mask, pid, handle, directory, name in changes:
            if mask & (fanotify.DELETE | fanotify.MOVED_FROM) and (parent := by_handle(directory)):
                self.writes.removed(now, os.path.join(parent.path, os.fsdecode(name)), self._files.exists)
            if mask & (fanotify.CREATE | fanotify.MOVED_TO):
                made = closed_as.get((directory, name))
                if file := by_handle(made) if made else self._files.by_name(directory, name):
                    (self.writes.renamed if mask & fanotify.MOVED_TO else self.writes.written)(now, file)
            if mask & fanotify.ATTRIB and (file := by_handle(handle)):
                self.writes.touched(now, file)
            if mask & fanotify.CLOSE_WRITE and (file := by_handle(handle)):
                self.writes.closed(now, file, pid, pid in exiting)

    def _suspend(self, group: fanotify.Group, mask: int, seconds: float) -> None:
        if (group, mask) not in self._suspended:
            group.mark(self._root, mask, wanted=False)
            self._suspended[group, mask] = time.monotonic() + seconds

    def _sample_modifications(self) -> int:
        self._suspend(self._modifications, fanotify.MODIFY, SAMPLING)
        return self._read_modifications()

    def _read_modifications(self) -> int:
        changes, now = self._modifications.read(), time.monotonic()
        for handle in dict.fromkeys(change.file for change in changes):
            if file := self._files.by_handle(handle):
                self.writes.written(now, file)
        return len(changes)

    def _read_deaths(self) -> None:
        """And the job's own requeue, which excuses only the deaths that come after it."""
        requeue, deaths = self._requeues.take(), self._deaths.read()
        if requeue:
            self._read_writes()
            # Closes carry no time. Once the command is gone, those just read may be the work of Slurm's signals.
            until = requeue.now if processes.is_exiting(requeue.pid) else time.monotonic()
            for pid in [pid for pid, (_, at) in deaths.items() if at < requeue.now]:
                self._report_death(pid, *deaths.pop(pid))
            self.writes.requeued_itself(requeue.wall_time, until)
        for pid, death in deaths.items():
            self._report_death(pid, *death)

    def _report_death(self, pid: int, status: int, at: float) -> None:
        now = time.monotonic()
        self.writes.died(now, pid, status, now - at)

    def _read_openings(self) -> int:
        openings = self._openings.read()
        for opening in openings:
            try:
                self._opened(opening)
            finally:
                self._openings.done(opening)
        return len(openings)

    def _opened(self, opening: fanotify.Opening) -> None:
        now = time.monotonic()
        self._opens = [*self._opens[-OPENINGS_PER_SECOND:], now]
        if len(self._opens) > OPENINGS_PER_SECOND and now - self._opens[0] < 1:
            self._suspend(self._openings, fanotify.OPEN_PERM, UNWATCHED)
        flags = processes.open_flags(opening.thread)
        if flags is not None and flags & os.O_ACCMODE and (file := self._files.by_descriptor(opening.descriptor)):
            appending = bool(flags & os.O_APPEND and not flags & os.O_TRUNC)
            if appending != self.writes.is_appended(file):
                # What happened to the file before this open is judged by what it was then.
                self._drain()
                self.writes.opened(file, appending)
