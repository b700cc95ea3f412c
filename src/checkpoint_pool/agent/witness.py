"""Watches the writers on a node that has the volume over NFS. To the server, a killed one looks like any other."""

import os
import select
import signal
import time
from collections import deque
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from checkpoint_pool.adapters import fanotify, inotify, processes
from checkpoint_pool.agent.lookout import OPENINGS_PER_SECOND, UNWATCHED, Lookout
from checkpoint_pool.model.crew import Casualty, News, Sight
from checkpoint_pool.model.files import File
from checkpoint_pool.model.series import Claim
from checkpoint_pool.rules.blame import Blame, Death

RETOLD = 30
"""The leader hears that a file is appended to at most once in this many seconds."""
MOST_REMEMBERED = 1000

_ANY = File(b"", "", 0, 0)


class Witness(Lookout):
    """It never looks at a file's attributes, which would wait for all that the file has yet to send."""

    def __init__(self, root: int, directory: Path, claim: Claim) -> None:
        self._prefix = bytes(directory) + b"/"
        self._blame = Blame()
        self._writers: dict[int, tuple[bytes, set[int]]] = {}
        """By inotify's watch: the path, and who has it open for writing."""
        self._appended: dict[bytes, float] = {}
        self._opened: dict[bytes, bool] = {}
        self._casualties: deque[tuple[bytes, str, float, int]] = deque(maxlen=64)
        self._opens: deque[float] = deque(maxlen=OPENINGS_PER_SECOND)
        self._resumes_at: float | None = None
        self._blind = False
        """Some writer may have opened a file unseen, and not have been found since."""
        self.has_news = False
        self.active_at = time.monotonic()
        super().__init__(root, claim)

    def _subscribe(self, stack: ExitStack) -> None:
        self._closes = stack.enter_context(closing(inotify.Closes()))

    def look(self) -> Sight:
        with self._lock:
            if self._closed:
                return Sight(obstacle="the volume is no longer watched")
            open_files, obstacle = [], None
            for descriptor, mode, pid in processes.writers(self._device, self._claim.uid):
                if path := self._path(descriptor):
                    open_files.append((path, mode))
                    if mode != "append":
                        self._follow(descriptor, path, pid)
                elif mode != "append":
                    obstacle = "a file is still open for writing"
            self._read_closes()
            self._read_deaths()
            self._blind = bool(self._resumes_at or obstacle)
            now, opened, self._opened, self.has_news = time.monotonic(), self._opened, {}, False
            casualties = [Casualty(path, why, now - at, serial) for path, why, at, serial in self._casualties]
            return Sight(obstacle=obstacle, news=News(open_files, list(opened.items()), casualties))

    def _path(self, descriptor: int) -> bytes:
        """Empty if a container has mounted the directory somewhere else."""
        return os.readlink(b"/proc/self/fd/%d" % descriptor).partition(self._prefix)[2]

    def _follow(self, descriptor: int, path: bytes, pid: int) -> None:
        with suppress(OSError):  # It is gone, or there are too many.
            self._writers.setdefault(self._closes.watch(descriptor), (path, set()))[1].add(pid)

    def _watch(self) -> None:
        by_descriptor = {
            self._closes.fileno(): self._read_closes,
            self._deaths.fileno(): self._read_deaths,
            self._openings.fileno(): self._read_openings,
        }
        poll = select.poll()
        for descriptor in (self._stop, *by_descriptor):
            poll.register(descriptor, select.POLLIN)
        while True:
            if self._resumes_at and time.monotonic() >= self._resumes_at:
                self._openings.mark(self._root, fanotify.OPEN_PERM)
                self._resumes_at, self.active_at = None, time.monotonic()
            for descriptor, _ in poll.poll(500 if self._resumes_at else None):
                if descriptor == self._stop:
                    return
                with self._lock:
                    by_descriptor[descriptor]()

    def _read_openings(self) -> None:
        for opening in self._openings.read():
            try:
                self._note_opening(opening)
            finally:
                self._openings.done(opening)

    def _note_opening(self, opening: fanotify.Opening) -> None:
        self.active_at = now = time.monotonic()
        self._opens.append(now)
        if len(self._opens) == OPENINGS_PER_SECOND and now - self._opens[0] < 1 and not self._resumes_at:
            self._openings.mark(self._root, fanotify.OPEN_PERM, wanted=False)
            self._resumes_at, self._blind = now + UNWATCHED, True
        flags = processes.open_flags(opening.thread)
        if flags is not None and not flags & os.O_ACCMODE:
            return
        if flags is None or not (path := self._path(opening.descriptor)):
            self._blind = True
            return
        if flags & os.O_APPEND and not flags & os.O_TRUNC:
            if now - self._appended.get(path, -RETOLD) >= RETOLD:
                self._appended = {**dict(list(self._appended.items())[-MOST_REMEMBERED:]), path: now}
                self._opened[path] = self.has_news = True
            return
        if self._appended.pop(path, None):
            self._opened[path], self.has_news = False, True
        self._read_closes()
        self._follow(opening.descriptor, path, processes.process_of(opening.thread))

    def _read_closes(self) -> None:
        for watch in self._closes.read():
            path, pids = self._writers.pop(watch, (b"", ()))
            self._closes.forget(watch)
            for pid in pids:
                file = File(path, os.fsdecode(path), 0, 0)
                self._mourn(self._blame.closed(time.monotonic(), file, pid, processes.is_exiting(pid)))

    def _read_deaths(self) -> None:
        for pid, (status, at) in self._deaths.read().items():
            self._read_closes()
            now = time.monotonic()
            death = self._blame.died(now, pid, status, now - at)
            if self._blind and os.WIFSIGNALED(status) and os.WTERMSIG(status) != signal.SIGPIPE:
                self._mourn(Death(_ANY, [(_ANY, "may have been cut short: a process was killed while it was written")]))
            self._mourn(death)

    def _mourn(self, death: Death | None) -> None:
        for file, why in (death.suspects or [(death.last, "")]) if death else ():
            self._casualties.append((file.id, why, time.monotonic(), time.monotonic_ns()))
            self.has_news = True
