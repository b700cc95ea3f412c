"""Which files a process's death casts doubt on. Arguments named `now` are monotonic seconds."""

import os
import signal
from collections import OrderedDict
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from checkpoint_pool.model.files import File

DOUBT = 3.0
"""A process that fails within this time of closing a file may have closed it while unwinding."""
SLOWEST_EXIT = 60.0
"""From closing its files to the report of its death, a process may have a GPU to release."""
RECENT_WRITERS = 64

CUT = "was cut short: its writer was killed"
DOUBTFUL = "is doubtful: its writer failed right after closing it"


@dataclass(frozen=True)
class Death:
    last: File
    """What the process closed last."""
    suspects: list[tuple[File, str]]


@dataclass
class _Writer:
    file: File
    now: float
    on_exit: dict[bytes, File] = field(default_factory=dict)


class Blame:
    def __init__(self) -> None:
        self._writers: OrderedDict[int, _Writer] = OrderedDict()
        self._deaths: OrderedDict[int, tuple[float, int]] = OrderedDict()

    def closed(self, now: float, file: File, pid: int, exiting: bool) -> Death | None:
        """`exiting`: the process was gone, or going, by the time that the watcher looked."""
        self._expire(now)
        writer = self._writers.pop(pid, None)
        self._writers[pid] = writer = _Writer(file, now, writer.on_exit if writer else {})
        if exiting:
            writer.on_exit[file.id] = file
            if pid in self._deaths:
                return self.died(now, pid, self._deaths[pid][1])
        return None

    def died(self, now: float, pid: int, status: int, ago: float = 0) -> Death | None:
        """A process ended with a wait status other than 0. On a busy node, that is heard some seconds later."""
        self._expire(now)
        self._deaths.pop(pid, None)
        self._deaths[pid] = (now, status)
        writer = self._writers.pop(pid, None)
        if writer is None:
            return None
        suspects = []
        killer = os.WTERMSIG(status) if os.WIFSIGNALED(status) else None
        # An uncaught exception closes its files in good order, and then ends in one of these ways.
        unwound = killer in (signal.SIGINT, signal.SIGABRT) or (not killer and os.WEXITSTATUS(status) == 1)
        if unwound and (writer.on_exit or now - ago - writer.now < DOUBT):
            suspects += [(file, DOUBTFUL) for file in (writer.file, *writer.on_exit.values())]
        if killer:
            suspects += [(file, CUT) for file in writer.on_exit.values()]
        return Death(writer.file, suspects)

    def put_in_place(self, file: File) -> None:
        """Its writer lived to rename it, so a later failure casts no doubt on it."""
        for writer in islice(reversed(self._writers.values()), RECENT_WRITERS):
            if writer.file.id == file.id:
                writer.file = replace(file, id=b"")

    def absolve(self, until: float) -> None:
        """Those whose last close came by then, unless they were dying already."""
        for pid in [pid for pid, writer in self._writers.items() if writer.now <= until and not writer.on_exit]:
            del self._writers[pid]

    def _expire(self, now: float) -> None:
        """Processes that end well are never reported, and process ids are reused."""
        while self._writers and now - next(iter(self._writers.values())).now >= SLOWEST_EXIT:
            self._writers.popitem(last=False)
        while self._deaths and now - next(iter(self._deaths.values()))[0] >= DOUBT:
            self._deaths.popitem(last=False)
