"""Judges a job's writes: whether they have settled, and whether each one was finished, cut or is doubtful.

Arguments named `now` are monotonic seconds. Files are ordered by their ctimes, since events arrive out of order.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from checkpoint_pool.model.files import File, OpenFile
from checkpoint_pool.model.options import When
from checkpoint_pool.model.series import Shape, Verdict
from checkpoint_pool.model.text import printable
from checkpoint_pool.rules.applications import NEVER_TRAJECTORIES, Knowledge, is_backup
from checkpoint_pool.rules.blame import CUT, Blame, Death
from checkpoint_pool.rules.burst import MOST_KINDS, Burst, kind_of
from checkpoint_pool.rules.globs import Globs
from checkpoint_pool.rules.logs import Logs
from checkpoint_pool.rules.rhythm import Rhythm

SETTLE = 5.0
SETTLE_COMPLETE = 1.0
"""After an application's completion file."""
SETTLE_SHORT = 10.0
"""When the burst is less than the checkpoint before it."""
LONG_WAITS = 3
"""For each burst. A job whose checkpoints have become smaller may never pause for SETTLE_SHORT."""
AFTERMATH = 120.0
"""For this long after a writer's death, less than it had saved passes for side files, such as a retry's settings."""
MOST_SHAPES = 8
AFTER_SAVE = "it was written after the last save"

Exists = Callable[[bytes], bool]


@dataclass(frozen=True)
class _Suspect:
    file: File
    why: str


@dataclass(frozen=True)
class _Interruption:
    """The burst as it was when one of its writers last died."""

    closed: float
    """The ctime of the last file that any dead writer had closed."""
    newest: float


class Writes:
    def __init__(self, knowledge: Knowledge, when: When, marker: str, shape: Shape, since: float) -> None:
        self.when = when
        self._knowledge = knowledge
        self._marker = Globs([marker] if marker else [])
        self._shapes = [shape]
        """Of earlier bursts that share no kind of file, newest first."""
        self._since = since
        self._burst = self._new_burst()
        self._pauses = 0
        self._logs = Logs()
        self._rhythm = Rhythm()
        self._trajectory_ended = False
        self._unfinished: dict[bytes, File] = {}
        self._suspects: dict[bytes, _Suspect] = {}
        self._blame = Blame()
        self._vacated = ""
        self._moved_aside: File | None = None
        self._interrupted: _Interruption | None = None
        self._vouched: float | None = None
        """When the job requeued itself, by the clock that gives ctimes."""
        self.began: float | None = None
        self.last = 0.0
        self.changes = 0
        """Rises with every change that a snapshot must not overlap."""
        self.anything = False
        """Whether the run has written at all, even to a log."""

    # What the watcher reports.

    def is_appended(self, file: File) -> bool:
        return self._logs.is_appended(file)

    def opened(self, file: File, appending: bool) -> None:
        if appending and file.size == 0 and not self.is_appended(file):
            self._forget(file.id)
        self._logs.opened(file, appending)

    def written(self, now: float, file: File) -> None:
        """The file was created or its content changed."""
        self.anything = True
        self._note_name(file)
        self._logs.written(file)
        if self._is_side(file):
            return
        if file.kind == "directory" and not self._marker.names(file.path):
            self._stir(now)
        else:
            self._add(now, file)

    def unwatched(self, now: float, file: File, troubled: bool) -> None:
        """The file changed before this watch began. `troubled`: the watch before it knew of a cut write."""
        self.written(now, file)
        if troubled:
            self._suspect(file, "may have been cut short")

    def touched(self, now: float, file: File) -> None:
        """Only the file's times or mode changed."""
        if self._marker.names(file.path):
            self.written(now, file)

    def closed(self, now: float, file: File, pid: int, exiting: bool) -> None:
        """`exiting`: the process was gone, or going, by the time that the watcher looked."""
        self._logs.closed(file)
        if self._logs.is_trajectory(file) and not exiting and self.when == "settled":
            # Had it been a slow checkpoint file after all, no snapshot so far would hold the whole of it.
            self._trajectory_ended = True
            self._stir(now)
        if self._is_side(file) or (file.ctime < self._since and not self._burst.get(file.id)):
            return
        self.anything = True
        self._finish(now, file)
        self._bereaved(self._blame.closed(now, file, pid, exiting))

    def renamed(self, now: float, file: File) -> None:
        """The file now has this path."""
        self.anything = True
        self._note_name(file)
        self._logs.written(file)
        if file.kind == "directory":
            self._move(self._vacated, file.path)
        if suspect := self._suspects.get(file.id):
            self._suspects[file.id] = _Suspect(file, suspect.why)
        if self._is_side(file):
            self._forget(file.id)
        elif self._marker.names(file.path):
            self._finish(now, file)
        elif is_backup(file.path, of=self._vacated):
            self._burst.drop(file.id)
            self._moved_aside = replace(file, path=self._vacated)
            self._stir(now)
        elif self._burst.below(file.path):
            self._stir(now)
        else:
            self._finish(now, file)
        self._blame.put_in_place(file)

    def removed(self, now: float, path: str, exists: Exists) -> None:
        """The path was deleted, or renamed to another."""
        self._vacated = path
        if self._is_ignored(path):
            return
        self.anything = True
        self._rhythm.removed(path)
        # Nothing is reported of the files in a directory that is gone before their events are read.
        for file in filter(None, [self._burst.at(path), *self._burst.below(path)]):
            if not exists(file.id):
                self._forget(file.id)
        if self.when != "marker":
            self._stir(now)

    def died(self, now: float, pid: int, status: int, ago: float = 0) -> None:
        """A process on the node ended with a wait status other than 0."""
        self._bereaved(self._blame.died(now, pid, status, ago))

    def died_elsewhere(self, death: Death) -> None:
        """On a node that shares the volume. The news is too slow to tell a requeue's cause from its effect."""
        vouched, self._vouched = self._vouched, None
        self._bereaved(death)
        self._vouch(vouched)

    def requeued_itself(self, wall_time: float, until: float) -> None:
        """The job asked Slurm for its own requeue, so it holds what it had written by then to be whole.

        `until`: closes that were reported up to this `now` came before Slurm's answer.
        """
        self._blame.absolve(until)
        self._vouch(wall_time)

    # What follows from it.

    def ripe(self, now: float, asked: bool) -> bool:
        """Whether it is time to look for obstacles. `asked`: the job was sent its signal."""
        if not (self._burst or self._trajectory_ended) or (self.when == "request" and not asked):
            return False
        if self.when == "marker":
            return self._burst.ends_with(self._marker)
        quiet = now - self.last
        if self._rhythm.is_between_rounds(now, quiet, now - (self.began or now)):
            return True
        if quiet < SETTLE_COMPLETE:
            return False
        if self._burst.ends_with(self._knowledge.complete):
            return True
        return quiet >= (SETTLE_SHORT if self._pauses < LONG_WAITS and self._is_short() else SETTLE)

    def note_open(self, open_files: Sequence[OpenFile]) -> None:
        """Learns which of the files that are open now are logs."""
        recent = list(islice(reversed(self._burst), MOST_KINDS))
        usual = {kind: files for shape in self._shapes for kind, files in shape.items()}
        self._logs.look(self.last, open_files, recent, usual)
        for each in open_files:
            if self._is_side(each.file):
                self._forget(each.file.id)

    def obstacle(self, open_files: Sequence[OpenFile], exists: Exists) -> str | None:
        """Why the volume is no checkpoint as it stands."""
        self.note_open(open_files)
        unclosed = [file for file in self._logs.open_files() if not self._is_side(file) and exists(file.id)]
        if self.when == "marker" and self._burst:
            return self._marker_obstacle(unclosed, {each.file.id for each in open_files})
        if unclosed:
            return f"{printable(unclosed[0].path)} is still open for writing"
        return self._damage(exists) or self._missing_part(exists)

    def last_state(self, status: int | None, asked: bool, still_open: Sequence[OpenFile], exists: Exists) -> Verdict:
        """`status` is the wait status of the job's script, if it is known."""
        if self.when == "request" and not (self._burst and (asked or self._is_vouched())):
            return Verdict("passed-over", AFTER_SAVE, idle=not self.dirty)
        obstacle = self.obstacle(still_open, exists)
        if not self._burst and not self._suspects and (self.when == "marker" or not obstacle):
            if status == 0 and self.when != "marker":
                return Verdict("minor", shape=self._shapes[0], idle=True)
            return Verdict("passed-over", "it differs from the state before only in logs and deletions", idle=True)
        if obstacle:
            return Verdict("passed-over", obstacle)
        if status != 0 and not self._is_vouched() and self.when != "marker" and self._is_short():
            return Verdict("passed-over", "the job ended after writing only part of what it wrote last time")
        return Verdict("checkpoint", shape=self.shape())

    def shape(self) -> Shape:
        return self._burst.shape()

    def taken(self, wall_time: float) -> Callable[[], None]:
        """Starts the next burst, while the volume is frozen. Returns what undoes that if the snapshot fails."""
        burst, shapes, since, began = self._burst, self._shapes, self._since, self.began
        pauses, trajectory_ended = self._pauses, self._trajectory_ended
        if shape := self.shape():
            self._shapes = [shape, *(each for each in shapes if each.keys().isdisjoint(shape))][:MOST_SHAPES]
        self._burst, self._since, self.began = self._new_burst(), wall_time, None
        self._pauses, self._trajectory_ended, self._interrupted, self._moved_aside = 0, False, None, None

        def undo() -> None:
            for file in self._burst:
                burst.put(file)
            self._burst, self._shapes, self._since, self.began = burst, shapes, since, began or self.began
            self._pauses = pauses
            self._trajectory_ended |= trajectory_ended

        return undo

    @property
    def dirty(self) -> bool:
        return bool(self._burst or self._suspects or self._trajectory_ended)

    @property
    def troubled(self) -> bool:
        return bool(self._suspects)

    def latest(self, before: float = math.inf) -> File | None:
        return max((file for file in self._burst if file.ctime < before), key=lambda file: file.ctime, default=None)

    def busiest(self) -> str:
        return printable(file.path) if (file := self.latest()) else ""

    # Keeping track.

    def _new_burst(self) -> Burst:
        sequences = (globs for parts, complete, _ in self._knowledge.sequences for globs in (parts, complete))
        return Burst([self._marker, self._knowledge.complete, *sequences])

    def _is_ignored(self, path: str) -> bool:
        return self._knowledge.ignore.covers(path)

    def _is_side(self, file: File) -> bool:
        if self._marker.names(file.path):
            return False
        return self.is_appended(file) or self._logs.is_trajectory(file) or self._is_ignored(file.path)

    def _stir(self, now: float) -> None:
        self._pauses += self.began is not None and self.began < now and now - self.last >= SETTLE
        self.last = now
        self.changes += 1

    def _add(self, now: float, file: File) -> None:
        suspect = self._suspects.get(file.id)
        if suspect and file.ctime > suspect.file.ctime:
            del self._suspects[file.id]
        if (replaced := self._burst.at(file.path)) and replaced.id != file.id:
            self._suspects.pop(replaced.id, None)
        self._burst.put(file)
        self.began = self.began or now
        self._stir(now)

    def _finish(self, now: float, file: File) -> None:
        self._add(now, file)
        self._rhythm.finished(now, file.path)
        for trajectory in self._logs.finished(now, file):
            self._forget(trajectory.id)

    def _forget(self, id_: bytes) -> None:
        self._suspects.pop(id_, None)
        self._burst.drop(id_)
        if not self._burst:
            self.began, self._pauses = None, 0

    def _move(self, old: str, new: str) -> None:
        for file in self._burst.below(old):
            moved = replace(file, path=new + file.path.removeprefix(old))
            if self._is_side(moved):
                self._forget(file.id)
            else:
                self._burst.put(moved)

    def _note_name(self, file: File) -> None:
        if not self._knowledge.unfinished.names(file.path) or self._is_ignored(file.path):
            self._unfinished.pop(file.id, None)
            return
        if file.id not in self._unfinished:
            # An attempt that was given up leaves its sign behind for good. The next attempt takes its place.
            kind = kind_of(file.path)
            for other in list(islice(self._unfinished.values(), MOST_KINDS)):
                if file.ctime - other.ctime >= SETTLE and kind_of(other.path) == kind:
                    del self._unfinished[other.id]
        self._unfinished[file.id] = file

    def _bereaved(self, death: Death | None) -> None:
        if death is None:
            return
        if self._burst and death.last.ctime >= self._since:
            closed = max(death.last.ctime, self._interrupted.closed if self._interrupted else 0)
            self._interrupted = _Interruption(closed, self._burst.newest())
            self.changes += 1
        for file, why in death.suspects:
            self._suspect(file, why)

    def _vouch(self, wall_time: float | None) -> None:
        # `train || scontrol requeue` says nothing for a writer that died between files.
        if not self._is_abandoned():
            self._vouched = wall_time

    def _suspect(self, closed: File, why: str) -> None:
        current = self._burst.get(closed.id)
        if current and (current.ctime == closed.ctime or current.path != closed.path):
            self._suspects[current.id] = _Suspect(current, why)
            self.changes += 1

    # Judging.

    def _damage(self, exists: Exists) -> str | None:
        later, later_than = None, 0.0
        # What outlives the newest suspect outlives the others too, so the burst is read only once.
        for suspect in sorted(self._suspects.values(), key=lambda each: -each.file.ctime):
            if exists(suspect.file.id):
                later_than = later_than or suspect.file.ctime + SETTLE
                if later is None and self._burst.newest() >= later_than:
                    later = self._burst.since(later_than)
                if not (later and self._supersedes(later, suspect.file)):
                    return f"{printable(suspect.file.path)} {suspect.why}"
            del self._suspects[suspect.file.id]
        return None

    def _supersedes(self, later: Burst, suspect: File) -> bool:
        kind = kind_of(suspect.path)
        shape = next((each for each in self._shapes if kind in each), None)
        if shape is None:
            return later.has_kind(kind) or later.size >= suspect.size or not NEVER_TRAJECTORIES.names(suspect.path)
        if any(map(later.has_kind, shape)):
            return later.files_of(kind).count >= shape[kind].count
        return later.size >= sum(files.size for files in shape.values())

    def _missing_part(self, exists: Exists) -> str | None:
        for file in list(self._unfinished.values()):
            if exists(file.id):
                return f"{printable(file.path)} shows that a checkpoint is unfinished"
            del self._unfinished[file.id]
        for parts, complete, name in self._knowledge.sequences:
            if self._burst.newest(parts) > self._burst.newest(complete):
                return f"{printable(name)} has not been written yet"
        aside = self._moved_aside
        if aside and aside.ctime > self._burst.newest() and not self._burst.has_kind(kind_of(aside.path)):
            return f"{printable(aside.path)} was moved aside, and nothing has taken its place"
        if self._is_abandoned():
            return "a writer died after only part of what was written last time"
        return None

    def _is_vouched(self) -> bool:
        return self._vouched is not None and self._burst.newest() <= self._vouched

    def _is_short(self, until: float = math.inf) -> bool:
        if self._burst.ends_with(self._knowledge.complete):
            return False
        return any(self._burst.is_part_of(shape, until) for shape in self._shapes)

    def _is_abandoned(self) -> bool:
        then = self._interrupted
        if then is None or self._is_vouched() or not self._is_short(then.closed):
            return False
        after = self._burst.newest() - then.newest
        if not SETTLE <= after < AFTERMATH:
            return after < SETTLE
        later = self._burst.since(then.newest + SETTLE).size
        return later < 0.9 * (self._burst.size - later)

    def _marker_obstacle(self, unclosed: Sequence[File], open_ids: set[bytes]) -> str | None:
        if not self._burst.ends_with(self._marker):
            return f"no marker was written after {self.busiest()}"
        for file in self._burst.matching(self._marker):
            suspect = self._suspects.get(file.id)
            if file.id in open_ids or (suspect and suspect.why == CUT and file.ctime == self._burst.newest()):
                return f"the marker {printable(file.path)} is unfinished"
        # Writes through mmap raise no event, but they do set the ctime.
        for file in unclosed:
            if file.ctime > self._burst.newest():
                return f"no marker was written after {printable(file.path)}"
        self._suspects.clear()
        return None
