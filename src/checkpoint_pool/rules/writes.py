"""Judges a job's writes: whether they have settled, and whether each one was finished, cut or is doubtful.

A *burst* is all that was written since the last snapshot, apart from logs and ignored files.
Arguments named `now` are monotonic seconds. Files are ordered by their ctimes, since events arrive out of order.
"""

import os
import re
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from checkpoint_pool.model.files import File, OpenFile
from checkpoint_pool.model.options import When
from checkpoint_pool.model.series import Files, Shape, Verdict
from checkpoint_pool.model.text import printable
from checkpoint_pool.model.units import MIB
from checkpoint_pool.rules.applications import Knowledge
from checkpoint_pool.rules.globs import Globs

SETTLE = 5.0
SETTLE_COMPLETE = 1.0
"""After an application's completion file."""
SETTLE_SHORT = 10.0
"""When the burst is less than the checkpoint before it."""
DOUBT = 3.0
"""A process that fails within this time of closing a file may have closed it while unwinding."""
MOST_SHAPES = 64

Exists = Callable[[bytes], bool]


@dataclass(frozen=True)
class _Close:
    file: File
    now: float
    exiting: bool


@dataclass(frozen=True)
class _Suspect:
    file: File
    why: str


@dataclass
class _Held:
    """A file that stays open. It is a log if it only grows while a checkpoint is written again and again."""

    file: File
    only_grows: bool = True
    finished: dict[str, float] = field(default_factory=dict)
    """When a file of each kind was last finished while this one was open."""
    outlasted: bool = False


class Writes:
    def __init__(self, knowledge: Knowledge, when: When, marker: str, shape: Shape, since: float) -> None:
        self.when = when
        self._knowledge = knowledge
        self._marker = Globs([marker] if marker else [])
        self._shape = shape
        self._since = since
        self._burst: dict[bytes, File] = {}
        self._paths: dict[str, bytes] = {}
        self._logs: set[bytes] = set()
        self._held: dict[bytes, _Held] = {}
        self._unfinished: dict[bytes, File] = {}
        self._suspects: dict[bytes, _Suspect] = {}
        self._closes: dict[int, list[_Close]] = {}
        self._deaths: dict[int, tuple[float, int]] = {}
        self._vouched = False
        self._wait: float | None = None
        self.began: float | None = None
        self.last = 0.0
        self.changes = 0
        """Rises with every change that a snapshot must not overlap."""
        self.anything = False
        """Whether the run has written at all, even to a log."""

    # What the watcher reports.

    def is_appended(self, file: File) -> bool:
        return file.id in self._logs

    def opened(self, file: File, appending: bool) -> None:
        if not appending:
            self._logs.discard(file.id)
        elif file.id not in self._logs:
            self._logs.add(file.id)
            if file.size == 0:
                self._forget(file.id)

    def written(self, now: float, file: File) -> None:
        """The file was created or its content changed."""
        self.anything = True
        if self._knowledge.unfinished.names(file.path):
            self._unfinished[file.id] = file
        if self._is_side(file):
            return
        if held := self._held.get(file.id):
            held.only_grows &= file.size > held.file.size or file.ctime == held.file.ctime
            held.file = file
            if self._is_trajectory(file.id):
                return
        if file.kind == "directory" and not self._marker.names(file.path):
            self._stir(now)
        else:
            self._add(now, file)

    def closed(self, now: float, file: File, pid: int, exiting: bool) -> None:
        """`exiting`: the process was gone, or going, by the time that the watcher looked."""
        was_log = self._is_trajectory(file.id)
        self._held.pop(file.id, None)
        if self._is_side(file) or was_log or (file.ctime < self._since and file.id not in self._burst):
            return
        self.anything = True
        self._add(now, file)
        self._count_rewrite(now, file)
        recent = [each for each in self._closes.get(pid, ()) if each.exiting]
        self._closes[pid] = [*recent[-MOST_SHAPES:], _Close(file, now, exiting)]
        if pid in self._deaths and exiting:
            self.died(now, pid, self._deaths[pid][1])

    def renamed(self, now: float, file: File) -> None:
        """The file now has this path. Its writer lived to put it in place, so a later failure says nothing."""
        self.anything = True
        self._unfinished.pop(file.id, None)
        if self._knowledge.unfinished.names(file.path):
            self._unfinished[file.id] = file
        if self._is_side(file):
            self._forget(file.id)
            return
        if suspect := self._suspects.get(file.id):
            self._suspects[file.id] = _Suspect(file, suspect.why)
        for closes in self._closes.values():
            closes[:] = [each for each in closes if each.file.id != file.id or each.exiting]
        self._add(now, file)
        self._count_rewrite(now, file)

    def removed(self, now: float, path: str, exists: Exists) -> None:
        if self._knowledge.ignore.covers(path):
            return
        self.anything = True
        if path in self._paths and not exists(self._paths[path]):
            self._forget(self._paths[path])
        if self.when != "marker":
            self._stir(now)

    def died(self, now: float, pid: int, status: int) -> None:
        """A process on the node ended with a wait status other than 0."""
        self._deaths = {other: death for other, death in self._deaths.items() if now - death[0] < DOUBT}
        self._deaths[pid] = (now, status)
        killer = os.WTERMSIG(status) if os.WIFSIGNALED(status) else None
        # An uncaught exception closes its files in good order, and then ends in one of these ways.
        unwound = killer in (signal.SIGINT, signal.SIGABRT) or (not killer and os.WEXITSTATUS(status) == 1)
        for close in self._closes.pop(pid, ()):
            if killer and close.exiting:
                why = "was cut short: its writer was killed"
            elif unwound and now - close.now < DOUBT:
                why = "is doubtful: its writer failed right after closing it"
            else:
                continue
            current = self._burst.get(close.file.id)
            if current and (current.ctime == close.file.ctime or current.path != close.file.path):
                self._suspects[current.id] = _Suspect(current, why)
                self.changes += 1

    def requeued_itself(self) -> None:
        """The job asked Slurm for its own requeue, so it holds what it has written to be whole."""
        self._closes.clear()
        self._vouched = True

    # What follows from it.

    def ripe(self, now: float, asked: bool) -> bool:
        """Whether it is time to look for obstacles. `asked`: the job was sent its signal."""
        if not self._burst or (self.when == "request" and not asked):
            return False
        if self._wait is None:
            if self.when != "marker" and now - self.last < SETTLE_COMPLETE:
                return False
            self._wait = self._time_to_settle()
        return now - self.last >= self._wait

    def note_open(self, open_files: Sequence[OpenFile]) -> None:
        """Learns which of the files that are open now are logs."""
        held = {}
        open_ids = {each.file.id for each in open_files}
        for each in open_files:
            if each.mode == "append":
                if each.file.id not in self._logs:
                    self._logs.add(each.file.id)
                    self._forget(each.file.id)
            else:
                state = held[each.file.id] = self._held.get(each.file.id) or _Held(each.file)
                state.only_grows &= each.mode != "mmap"
                if each.file.id not in self._held:
                    state.finished = self._finished_beside(each.file, open_ids)
        self._held = held
        for id_ in filter(self._is_trajectory, held):
            self._forget(id_)

    def obstacle(self, open_files: Sequence[OpenFile], exists: Exists) -> str | None:
        """Why the volume is no checkpoint as it stands."""
        self.note_open(open_files)
        if self.when == "marker" and self._burst:
            return self._marker_obstacle({each.file.id for each in open_files})
        for id_, held in self._held.items():
            if not self._is_side(held.file) and not self._is_trajectory(id_) and exists(id_):
                return f"{printable(held.file.path)} is still open for writing"
        for id_, suspect in list(self._suspects.items()):
            if exists(id_) and not self._is_outlived(suspect.file):
                return f"{printable(suspect.file.path)} {suspect.why}"
            del self._suspects[id_]
        for id_, file in list(self._unfinished.items()):
            if exists(id_):
                return f"{printable(file.path)} shows that a checkpoint is unfinished"
            del self._unfinished[id_]
        for parts, complete, name in self._knowledge.sequences:
            if self._newest(parts) > self._newest(complete):
                return f"{printable(name)} has not been written yet"
        return None

    def last_state(self, status: int | None, asked: bool, still_open: Sequence[OpenFile], exists: Exists) -> Verdict:
        """`status` is the wait status of the job's script, if it is known."""
        if self.when == "request" and not (self._burst and (asked or self._vouched)):
            return Verdict("passed-over", "it was written after the last save")
        obstacle = self.obstacle(still_open, exists)
        if not self._burst and not self._suspects and (self.when == "marker" or not obstacle):
            if status == 0 and self.when != "marker":
                return Verdict("minor", shape=self._shape)
            return Verdict("passed-over", "it differs from the state before only in logs and deletions")
        if obstacle:
            return Verdict("passed-over", obstacle)
        if status != 0 and not self._vouched and self.when != "marker" and self._is_short():
            return Verdict("passed-over", "the job ended after writing only part of what it wrote last time")
        return Verdict("checkpoint", shape=self.shape())

    def shape(self) -> Shape:
        shape: Shape = {}
        for file in self._burst.values():
            kind = _kind(file.path)
            if kind in shape or len(shape) < MOST_SHAPES:
                so_far = shape.get(kind, Files(0, 0))
                shape[kind] = Files(so_far.count + 1, so_far.size + file.size * (file.kind == "file"))
        return shape

    def taken(self, wall_time: float) -> Callable[[], None]:
        """Starts the next burst, while the volume is frozen. Returns what undoes that if the snapshot fails."""
        burst, shape, since, began = self._burst, self._shape, self._since, self.began
        self._shape = self.shape() or shape
        self._burst, self._paths, self._closes = {}, {}, {}
        self._since, self.began, self._wait = wall_time, None, None

        def undo() -> None:
            self._burst = burst | self._burst
            self._paths = {file.path: id_ for id_, file in self._burst.items()}
            self._shape, self._since, self.began, self._wait = shape, since, began or self.began, None

        return undo

    @property
    def troubled(self) -> bool:
        return bool(self._suspects)

    def busiest(self) -> str:
        """The file that changed last."""
        return printable(max(self._burst.values(), key=lambda file: file.ctime).path) if self._burst else ""

    def _is_side(self, file: File) -> bool:
        if self._marker.names(file.path):
            return False
        return file.id in self._logs or self._knowledge.ignore.covers(file.path)

    def _is_trajectory(self, id_: bytes) -> bool:
        held = self._held.get(id_)
        return held is not None and held.only_grows and held.outlasted

    def _stir(self, now: float) -> None:
        self.last, self._wait = now, None
        self.changes += 1

    def _add(self, now: float, file: File) -> None:
        known = self._burst.get(file.id)
        if known != file:
            self._vouched = False
        suspect = self._suspects.get(file.id)
        if suspect and file.ctime > suspect.file.ctime:
            del self._suspects[file.id]
        if (replaced := self._paths.get(file.path)) and replaced != file.id:
            self._forget(replaced)
        if known:
            self._paths.pop(known.path, None)
        self._burst[file.id], self._paths[file.path] = file, file.id
        self.began = self.began or now
        self._stir(now)

    def _forget(self, id_: bytes) -> None:
        self._suspects.pop(id_, None)
        if file := self._burst.pop(id_, None):
            self._paths.pop(file.path, None)
            self._wait = None
        if not self._burst:
            self.began = None

    def _count_rewrite(self, now: float, file: File) -> None:
        """Counts a checkpoint that is finished again, long enough after the last time not to be its next shard."""
        for id_, held in self._held.items():
            if id_ != file.id and not held.outlasted:
                kind = _kind(file.path)
                held.outlasted = now - held.finished.get(kind, now) >= SETTLE
                if kind in held.finished or len(held.finished) < MOST_SHAPES:
                    held.finished[kind] = now

    def _finished_beside(self, file: File, open_ids: set[bytes]) -> dict[str, float]:
        """The kinds that were just finished when `file` was first seen open."""
        newest = islice(reversed(self._burst.values()), MOST_SHAPES)
        kinds = {_kind(each.path) for each in newest if each.id not in open_ids}
        return dict.fromkeys(kinds - {_kind(file.path)}, self.last)

    def _is_outlived(self, suspect: File) -> bool:
        """A later burst has replaced this file's kind, or the file is of no kind that checkpoints have."""
        later = {_kind(file.path) for file in self._burst.values() if file.ctime - suspect.ctime >= SETTLE}
        kind = _kind(suspect.path)
        return kind in later or (bool(later) and kind not in self._shape)

    def _newest(self, globs: Globs) -> float:
        return max((file.ctime for file in self._burst.values() if globs.names(file.path)), default=0.0)

    def _ends_with(self, globs: Globs) -> bool:
        return bool(self._burst) and self._newest(globs) >= max(file.ctime for file in self._burst.values())

    def _is_short(self) -> bool:
        """The burst has only kinds of file that the checkpoint before it had, and less of them."""
        shape = self.shape()
        if not shape.keys() <= self._shape.keys() or self._ends_with(self._knowledge.complete):
            return False
        return any(
            (now := shape.get(kind, Files(0, 0))).count < before.count or MIB <= before.size > now.size / 0.9
            for kind, before in self._shape.items()
        )

    def _time_to_settle(self) -> float:
        if self.when == "marker":
            return 0.0 if self._ends_with(self._marker) else float("inf")
        if self._ends_with(self._knowledge.complete):
            return SETTLE_COMPLETE
        return SETTLE_SHORT if self._is_short() else SETTLE

    def _marker_obstacle(self, open_ids: set[bytes]) -> str | None:
        if not self._ends_with(self._marker):
            return f"no marker was written after {self.busiest()}"
        for file in self._burst.values():
            if self._marker.names(file.path):
                suspect = self._suspects.get(file.id)
                if file.id in open_ids or (suspect and "cut" in suspect.why):
                    return f"the marker {printable(file.path)} is unfinished"
        self._suspects.clear()
        return None


def _kind(path: str) -> str:
    return re.sub(r"[0-9]+", "#", printable(path))
