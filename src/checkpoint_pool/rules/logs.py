"""Tells logs from checkpoint files.

A log is opened with O_APPEND, or is a *trajectory*: it stays open and only grows while a checkpoint is written
again and again.
"""

from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from checkpoint_pool.model.files import File, OpenFile
from checkpoint_pool.model.series import Files
from checkpoint_pool.rules.applications import NEVER_TRAJECTORIES
from checkpoint_pool.rules.burst import MOST_KINDS, kind_of

APART = 5.0
"""Files of one kind that are finished closer together than this are shards of one checkpoint."""
MOST_REMEMBERED = 10_000
"""Nothing reports that a log is gone. One that is forgotten too early is learnt again."""


@dataclass
class _Finish:
    path: str
    first: float
    """When that path was first finished."""
    last: float


@dataclass
class _Held:
    file: File
    usual_size: int
    """Of the files of its kind in earlier checkpoints. Until it is well past that, it is one of them."""
    may_be_log: bool
    growing: bool = True
    outlasted: bool = False
    finishes: dict[str, _Finish] = field(default_factory=dict)
    """By kind, while this file was open."""

    @property
    def is_trajectory(self) -> bool:
        return self.may_be_log and self.growing and self.outlasted and self.file.size >= 2 * self.usual_size

    def see(self, file: File) -> None:
        if file.ctime < self.file.ctime:
            return
        self.may_be_log &= file.size >= self.file.size
        # A write sets the ctime before the size, and some trajectories update a header: growth makes up for both.
        if (file.size, file.ctime) != (self.file.size, self.file.ctime):
            self.growing = file.size > self.file.size
        self.file = file

    def count(self, now: float, path: str) -> None:
        kind = kind_of(path)
        if kind == kind_of(self.file.path):
            return
        before = self.finishes.get(kind)
        if before:
            first = before.first if before.path == path else now
            self.outlasted |= now - min(first, before.last) >= APART
            self.finishes[kind] = _Finish(path, first, now)
        elif len(self.finishes) < MOST_KINDS:
            self.finishes[kind] = _Finish(path, now, now)


class Logs:
    def __init__(self) -> None:
        self._appended: OrderedDict[bytes, None] = OrderedDict()
        self._held: dict[bytes, _Held] = {}
        self._ended: OrderedDict[bytes, File] = OrderedDict()
        """Trajectories that are no longer open. Their last events may still be on the way."""

    def is_appended(self, file: File) -> bool:
        return file.id in self._appended

    def is_trajectory(self, file: File) -> bool:
        if held := self._held.get(file.id):
            return held.is_trajectory
        ended = self._ended.get(file.id)
        return ended is not None and file.ctime <= ended.ctime

    def open_files(self) -> Iterator[File]:
        """Those that were open at the last look, other than with O_APPEND."""
        return (held.file for held in self._held.values())

    def opened(self, file: File, appending: bool) -> None:
        self._appended.pop(file.id, None)
        if appending:
            self._appended[file.id] = None
            if len(self._appended) > MOST_REMEMBERED:
                self._appended.popitem(last=False)

    def written(self, file: File) -> None:
        if held := self._held.get(file.id):
            held.see(file)

    def closed(self, file: File) -> None:
        self.written(file)
        held = self._held.pop(file.id, None)
        if held and held.is_trajectory:
            self._ended[file.id] = held.file
            if len(self._ended) > MOST_REMEMBERED:
                self._ended.popitem(last=False)

    def finished(self, now: float, file: File) -> Iterator[File]:
        """Yields the files that this shows to be trajectories."""
        for held in self._held.values():
            if held.may_be_log and not held.outlasted:
                held.count(now, file.path)
                if held.is_trajectory:
                    yield held.file

    def look(self, now: float, found: Sequence[OpenFile], recent: Sequence[File], usual: Mapping[str, Files]) -> None:
        """`found` are all open files. `recent` are the last files written."""
        open_ids = {each.file.id for each in found}
        for id_ in self._held.keys() - open_ids:
            self.closed(self._held[id_].file)
        for each in found:
            file = each.file
            if each.mode == "append":
                self.opened(file, appending=True)
                continue
            if file.id not in self._held and not self.is_trajectory(file):
                before = usual.get(kind_of(file.path), Files(1, 0))
                held = _Held(file, before.size // before.count, not NEVER_TRAJECTORIES.names(file.path))
                self._held[file.id] = held
                for other in recent:
                    if other.id not in open_ids:
                        held.count(now, other.path)
            if known := self._held.get(file.id):
                known.may_be_log &= each.mode != "mmap"
                known.see(file)
