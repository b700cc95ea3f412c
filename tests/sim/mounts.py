"""Mounted volumes, with a page cache, and the freezer. A `root` is the mount itself."""

import asyncio
import errno
from contextlib import asynccontextmanager

from checkpoint_pool.adapters.freezer import FREEZE_LIMIT
from checkpoint_pool.errors import Unavailable
from sim import filesystem, thin
from sim.clock import dice, loop, pause
from sim.hosts import effect, here, process
from sim.nvme import Controller


class Mount:
    def __init__(self, volume, controller):
        self.volume, self._controller = volume, controller
        self._dirty, self._freezer, self.dead = {}, None, False
        self.sectors, self.changes, self.open_files = 1, 0, set()
        self.has_settled, self.changed_at = False, 0.0

    @property
    def is_frozen(self):
        return self._freezer is not None and self._freezer.holds

    def _is_ready(self):
        if self.dead or (self._controller and self._controller.is_gone):
            raise OSError(errno.EIO, "Input/output error")
        return not self._controller or self._controller.is_live

    async def read(self):
        while not self._is_ready():  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        files = filesystem.read(self.volume) | self._dirty
        return {name: content for name, content in files.items() if content is not None}

    async def write(self, name, content):
        while self.is_frozen:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        ready = self._is_ready()
        self._dirty[name], self.changes, self.changed_at = content, self.changes + 1, loop.now
        if ready and dice.random() < 0.5:
            self._write_back()

    def _write_back(self):
        for name, content in self._dirty.items():
            filesystem.write(self.volume, name, content)
            self.sectors += 1
        self._dirty = {}

    async def flush(self):
        while not self._is_ready():  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        self._write_back()
        self.volume.flush()


class Freezer:
    def __init__(self, root):
        self._root, self._agent, self._until = root, process(), 0

    @property
    def holds(self):
        return self._agent.alive and loop.now < self._until

    async def freeze(self):
        try:
            await self._root.flush()
        except OSError:
            raise Unavailable("the volume could not be frozen") from None
        with effect("mount"):
            if self._until is not None:
                self._root._freezer, self._until = self, loop.now + FREEZE_LIMIT

    async def thaw(self):
        await pause(0.01)
        held = self._root._freezer is self and self.holds
        self.end()
        return held

    def end(self):
        self._until = None
        if self._root._freezer is self:
            self._root._freezer = None


@asynccontextmanager
async def freezer(root):
    await pause(0.02)
    watchdog = Freezer(root)
    try:
        yield watchdog
    finally:
        watchdog.end()


async def make_file_system(device, kind):
    await pause(0.3)
    with effect("device"):
        filesystem.make(thin.at(device))


def _mount(device, directory, writable):
    controller = device if isinstance(device, Controller) else None
    if controller and not controller.is_live:
        raise OSError(errno.EIO, "Input/output error")
    volume = controller.subsystem.volume if controller else thin.at(device)
    if writable and not volume.writable:
        raise OSError(errno.EACCES, "Permission denied")
    filesystem.table(volume)
    if writable:
        volume.flush()
    with effect("mount"):
        directory.mkdir()
        here().mounts[directory] = Mount(volume, controller)


def mount(device, directory):
    _mount(device, directory, True)


def mount_snapshot(device, directory):
    _mount(device, directory, False)


def mounted_under(parent):
    return [point for point in here().mounts if point.parent == parent]


def unmount(directory):
    with effect("mount"):
        if found := here().mounts.pop(directory, None):
            found.dead = True
        directory.unlink(missing_ok=True)


release = unmount


def open_root(directory):
    if directory not in here().mounts:
        raise FileNotFoundError(errno.ENOENT, "No such file or directory")
    return here().mounts[directory]


async def flush(root):
    await root.flush()


def thaw(root):
    root._freezer = None


def shut_down(root):
    root.dead = True


def used(root):
    return 0


def device_size(root):
    return root.volume.size


def written(root):
    return root.sectors


def grow(root, size):
    pass


def flush_device(device):
    thin.at(device).flush()
