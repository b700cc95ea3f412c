"""A job that writes to a volume in memory, and the ways in which it may write a checkpoint."""

import itertools
import signal
from dataclasses import dataclass

from checkpoint_pool.model.files import File, OpenFile
from checkpoint_pool.model.units import MIB
from checkpoint_pool.rules.applications import Knowledge
from checkpoint_pool.rules.writes import Writes

KILL, TERM, INT = signal.SIGKILL, signal.SIGTERM, signal.SIGINT
EXIT_1, EXIT_255 = 1 << 8, 255 << 8
TORN = "torn"
KNOWLEDGE = Knowledge({})


@dataclass(eq=False)
class Inode:
    id: bytes
    path: str
    kind: str = "file"
    size: int = 0
    ctime: float = 0
    content: object = TORN


class Job:
    """A volume, with events delivered and snapshots taken as the agent does. A file's content is its step."""

    def __init__(self, when="settled", marker="", knowledge=KNOWLEDGE, shape=None):
        self.now = 1000.0
        self.writes = Writes(knowledge, when, marker, shape or {}, self.now)
        self.inodes, self.snapshots, self.obstacle, self.asked = {}, [], None, False
        self._ids, self._ticks = itertools.count(), 0
        self._open, self._modified, self._deaths = {}, {}, []

    def _stat(self, inode):
        return File(inode.id, inode.path, inode.size, inode.ctime, inode.kind)

    def _change(self, inode):
        self.now += 0.001
        inode.ctime = self.now

    def _exists(self, id_):
        return any(inode.id == id_ for inode in self.inodes.values())

    def _create(self, path, kind="file"):
        inode = self.inodes[path] = Inode(b"%d" % next(self._ids), path, kind)
        self._change(inode)
        self.writes.written(self.now, self._stat(inode))

    def mkdir(self, path):
        self._create(path, "directory")

    def open(self, path, mode="write", pid=1, truncate=True):
        if path not in self.inodes:
            self._create(path)
        inode = self.inodes[path]
        if (mode == "append") != self.writes.is_appended(self._stat(inode)):
            self._deliver()
            self.writes.opened(self._stat(inode), mode == "append")
        self._open[inode] = (pid, mode)
        if mode == "write" and truncate and inode.size:
            self.write(path, -inode.size)

    def write(self, path, growth=MIB, content=TORN):
        inode = self.inodes[path]
        inode.size += growth
        inode.content = content
        self._change(inode)
        if self._open[inode][1] != "mmap":
            self._modified[inode] = None

    def close(self, path, exiting=False):
        inode = self.inodes[path]
        self.writes.closed(self.now, self._stat(inode), self._open.pop(inode)[0], exiting)

    def put(self, path, content, size=2 * MIB, pid=1, mode="write", exiting=False):
        self.open(path, mode, pid)
        self.write(path, size, content)
        self.close(path, exiting)

    def _within(self, path):
        return [each for each in self.inodes if each == path or each.startswith(path + "/")]

    def rename(self, old, new):
        for path in self._within(old):
            inode = self.inodes.pop(path)
            inode.path = new + path.removeprefix(old)
            self.inodes[inode.path] = inode
        self._change(self.inodes[new])
        self.writes.removed(self.now, old, self._exists)
        self.writes.renamed(self.now, self._stat(self.inodes[new]))

    def remove(self, path):
        for each in self._within(path):
            del self.inodes[each]
        self.writes.removed(self.now, path, self._exists)

    def die(self, status, pid=1, reported_first=False):
        if reported_first:
            self.writes.died(self.now, pid, status)
        else:
            self._deaths.append((pid, status))
        for inode, (owner, _) in list(self._open.items()):
            if owner == pid:
                self.close(inode.path, exiting=True)

    def requeue(self):
        self._deliver()
        self.writes.requeued_itself(self.now, self.now)

    def _deliver(self):
        for inode in self._modified:
            if self._exists(inode.id):
                self.writes.written(self.now, self._stat(inode))
        for death in self._deaths:
            self.writes.died(self.now, *death)
        self._modified, self._deaths = {}, []

    def _open_files(self):
        return [OpenFile(self._stat(inode), mode) for inode, (_, mode) in self._open.items()]

    def wait(self, seconds, each_second=None):
        for _ in range(round(seconds * 10)):
            self.now += 0.1
            self._ticks += 1
            if each_second and self._ticks % 10 == 0:
                each_second()
            self._deliver()
            if self._ticks % 30 == 0 and self.now - self.writes.last < 3:
                self.writes.note_open(self._open_files())
            if self.writes.ripe(self.now, self.asked):
                self.obstacle = self.writes.obstacle(self._open_files(), self._exists)
                if not self.obstacle and self.writes.ripe(self.now, self.asked):
                    self.save()

    def save(self):
        self._deliver()
        self.snapshots.append({path: each.content for path, each in self.inodes.items() if each.kind == "file"})
        self.now += 0.001
        return self.writes.taken(self.now)

    def end(self, status):
        self._deliver()
        return self.writes.last_state(status, self.asked, self._open_files(), self._exists)

    def history(self, path):
        return [snapshot.get(path) for snapshot in self.snapshots]


# Each writer yields wherever it can be stopped with its checkpoint unfinished.


def in_place(job, step, path="model.bin"):
    job.open(path)
    job.write(path)
    yield
    job.write(path, content=step)
    job.close(path)


def renamed_into_place(job, step):
    yield from in_place(job, step, "model.tmp")
    job.rename("model.tmp", "model.bin")


def through_mmap(job, step):
    job.open("model.bin", "mmap")
    job.write("model.bin", 2 * MIB - job.inodes["model.bin"].size)
    yield
    job.write("model.bin", 0, step)
    job.close("model.bin")


def several_files(job, step):
    for path in ("model.bin", "shard-0.bin", "shard-1.bin"):
        yield from in_place(job, step, path)
        if path != "shard-1.bin":
            yield


def several_renamed(job, step):
    job.put("draft", step)
    job.rename("draft", "model.bin")
    yield
    job.put("draft", step)
    job.rename("draft", "optimizer.bin")


def old_one_moved_aside(job, step):
    if "model.bin" in job.inodes:
        job.rename("model.bin", "model.bin.bak")
        yield
    yield from in_place(job, step)
    job.remove("model.bin.bak")


WRITERS = {
    in_place: 1,
    renamed_into_place: 1,
    through_mmap: 1,
    several_files: 5,
    several_renamed: 1,
    old_one_moved_aside: 2,
}
STOPS = [(writer, stop) for writer, stops in WRITERS.items() for stop in range(1, stops + 1)]


def checkpoint(job, writer, step, pause=0.0, each_second=None):
    for _ in writer(job, step):
        job.wait(pause, each_second)


def after_one(writer=in_place, **options):
    job = Job(**options)
    checkpoint(job, writer, 1)
    job.wait(15)
    return job
