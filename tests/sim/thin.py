"""LVM thin pools. Snapshots share chunks, so a delta and a damaged block mean what they do on a disk."""

import errno
import itertools

from checkpoint_pool.adapters import lvm
from checkpoint_pool.adapters.commands import CommandFailed
from checkpoint_pool.model.units import TIB
from sim.clock import pause
from sim.hosts import effect, here

CHUNK = 512

_ids = itertools.count(1)


class Volume:
    def __init__(self, name, size, tags, chunks, writable, active):
        self.name, self.size, self.tags, self.writable, self.active = name, size, frozenset(tags), writable, active
        self.id, self.chunks, self._durable = next(_ids), dict(chunks), dict(chunks)

    def read(self, index):
        return bytes(self.chunks.get(index) or CHUNK)

    def write(self, index, data):
        assert self.writable and len(data) <= CHUNK
        self.chunks[index] = bytearray(bytes(data).ljust(CHUNK, b"\0"))

    def discard(self, index):
        self.chunks.pop(index, None)

    def flush(self):
        self._durable = dict(self.chunks)

    def lose_power(self):
        self.chunks, self.active = dict(self._durable), False


def at(device):
    volume = here().groups[device.parent.name].get(device.name)
    if not (volume and volume.active):
        raise FileNotFoundError(errno.ENOENT, "No such file or directory")
    return volume


def _require_closed(volume):
    users = [*here().mounts.values(), *here().subsystems.values()]
    if any(each.volume is volume for each in users):
        raise CommandFailed("lvm", f"Logical volume {volume.name} in use")


class Group(lvm.Group):
    """The turns are the real ones."""

    @property
    def _volumes(self):
        return here().groups[self.name]

    def _find(self, name):
        if name not in self._volumes:
            raise lvm.NoSuchVolume(f"Failed to find logical volume {self.name}/{name}")
        return self._volumes[name]

    def _add(self, volume):
        if volume.name in self._volumes:
            raise CommandFailed("lvm", f"Logical Volume {volume.name} already exists")
        with effect("lvm"):
            self._volumes[volume.name] = volume

    def is_active(self, volume):
        return volume in self._volumes and self._volumes[volume].active

    async def usage(self):
        return lvm.Usage(TIB, len(self._volumes) / 10_000, 0.01)

    async def room(self):
        await pause(0.1)
        return lvm.Room(size=1 << 26, free=0, metadata=1 << 26, zeroes=True)

    async def grow_pool(self, data, metadata):
        assert not data and not metadata

    async def volumes(self, *names):
        await pause(0.1)
        found = map(self._find, names or self._volumes)
        return [lvm.LogicalVolume(each.name, each.size, each.tags, each.writable, each.id) for each in found]

    async def create(self, volume, size, tags=()):
        await pause(0.15)
        self._add(Volume(volume, size, tags, {}, True, True))

    async def _snapshot_of(self, origin, volume, tags, writable):
        await pause(0.15)
        source = self._find(origin)
        source.flush()
        self._add(Volume(volume, source.size, tags, source.chunks, writable, writable))

    async def clone(self, origin, volume, tags):
        await self._snapshot_of(origin, volume, tags, True)

    async def snapshot(self, origin, volume, tags):
        await self._snapshot_of(origin, volume, tags, False)

    async def activate(self, *volumes):
        await pause(0.1)
        with effect("lvm"):
            for name in set(volumes) - {self.pool}:
                self._find(name).active = True

    async def deactivate(self, *volumes):
        await pause(0.1)
        with effect("lvm"):
            for volume in map(self._find, volumes):
                _require_closed(volume)
                volume.flush()
                volume.active = False

    async def retag(self, volume, tags):
        await pause(0.1)
        with effect("lvm"):
            found = self._find(volume.name)
            found.tags = (found.tags | (tags - volume.tags)) - (volume.tags - tags)
            found.writable = False
            found.flush()

    def size(self, volume):
        return at(self.device(volume)).size

    async def extend(self, volume, size):
        if self.size(volume) < size:
            async with self.turn(lvm.Urgency.START):
                await pause(0.1)
                with effect("lvm"):
                    self._find(volume).size = size

    async def remove(self, volume):
        await pause(0.15)
        if volume in self._volumes:
            _require_closed(self._volumes[volume])
            with effect("lvm"):
                del self._volumes[volume]


class Metadata:
    def __init__(self, group):
        self._group = group

    async def delta(self, older, newer):
        await pause(0.1)
        by_id = {each.id: each.chunks for each in here().groups[self._group.name].values()}
        old, new = by_id[older] if older else {}, by_id[newer]
        return [(i * CHUNK, CHUNK, i in new) for i in sorted({*old, *new}) if old.get(i) is not new.get(i)]


class Device:
    def __init__(self, path, longest, writable):
        self._volume = at(path)
        if writable and not self._volume.writable:
            raise OSError(errno.EROFS, "Read-only file system")

    def close(self):
        pass

    def read(self, offset, length):
        return b"".join(map(self._volume.read, range(offset // CHUNK, (offset + length) // CHUNK)))

    def write(self, offset, data):
        if not self._volume.writable:
            raise OSError(errno.EPERM, "Operation not permitted")
        with effect("device"):
            for start in range(0, len(data), CHUNK):
                self._volume.write((offset + start) // CHUNK, data[start : start + CHUNK])

    def zero(self, offset, length):
        self.write(offset, bytes(length))

    def discard(self, offset, length):
        with effect("device"):
            for index in range(offset // CHUNK, (offset + length) // CHUNK):
                self._volume.discard(index)

    async def flush(self):
        await pause(0.3)
        with effect("device"):
            self._volume.flush()
