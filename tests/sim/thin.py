"""LVM thin pools. Snapshots share chunks, so a delta and a damaged block mean what they do on a disk."""

import asyncio
import errno
import itertools
from contextlib import nullcontext, suppress
from types import SimpleNamespace

from checkpoint_pool.adapters import lvm
from checkpoint_pool.adapters.commands import CommandFailed
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.units import TIB
from sim.clock import dice, pause
from sim.hosts import effect, here, log

CHUNK = 512


def _by_chance(store, command, volume):
    if weather.trouble and dice.random() < weather.trouble:
        return dice.choice(["fails", "is killed"] * 3 + ["hangs"])
    return None


weather = SimpleNamespace(trouble=0.0, mishap=_by_chance, hangs=[10, 25, 50, 130])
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


async def _command(name, volume, seconds, act):
    """`fails` is before the effect, and `is killed` after it."""
    mishap = weather.mishap(here().name, name, volume)
    if mishap:
        log.info("LVM's %s of %s %s", name, volume, mishap)
    try:
        await pause(seconds)
        if mishap == "hangs":
            await asyncio.sleep(dice.choice(weather.hangs))
    except asyncio.CancelledError:
        # Nobody waits for the command any more, but it runs on.
        with suppress(Failure):
            act()
        raise
    if mishap != "fails":
        with nullcontext() if name == "listing" else effect("lvm"):
            result = act()
    if mishap in ("fails", "is killed"):
        raise CommandFailed("lvm", f"the {name} {mishap}")
    return result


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
        self._volumes[volume.name] = volume

    def is_active(self, volume):
        return volume in self._volumes and self._volumes[volume].active

    async def usage(self):
        return lvm.Usage(TIB, len(self._volumes) / 10_000, 0.01)

    async def room(self):
        room = lvm.Room(size=1 << 26, free=0, metadata=1 << 26, zeroes=True)
        return await _command("listing", self.pool, 0.1, lambda: room)

    async def grow_pool(self, data, metadata):
        assert not data and not metadata

    async def volumes(self, *names):
        def act():
            found = map(self._find, names or self._volumes)
            return [lvm.LogicalVolume(each.name, each.size, each.tags, each.writable, each.id) for each in found]

        return await _command("listing", self.name, 0.1, act)

    async def create(self, volume, size, tags=()):
        await _command("creation", volume, 0.15, lambda: self._add(Volume(volume, size, tags, {}, True, True)))

    def _snapshot_of(self, origin, volume, tags, writable):
        source = self._find(origin)
        source.flush()
        self._add(Volume(volume, source.size, tags, source.chunks, writable, writable))

    async def clone(self, origin, volume, tags):
        await _command("cloning", volume, 0.15, lambda: self._snapshot_of(origin, volume, tags, True))

    async def snapshot(self, origin, volume, tags):
        await _command("snapshot", volume, 0.15, lambda: self._snapshot_of(origin, volume, tags, False))

    async def activate(self, *volumes):
        def act():
            for name in set(volumes) - {self.pool}:
                self._find(name).active = True

        await _command("activation", volumes[0], 0.1, act)

    async def deactivate(self, *volumes):
        def act():
            for volume in map(self._find, volumes):
                _require_closed(volume)
                volume.flush()
                volume.active = False

        await _command("deactivation", volumes[0], 0.1, act)

    async def retag(self, volume, tags):
        def act():
            found = self._find(volume.name)
            found.tags = (found.tags | (tags - volume.tags)) - (volume.tags - tags)
            found.writable = False
            found.flush()

        await _command("tagging", volume.name, 0.1, act)

    def size(self, volume):
        return at(self.device(volume)).size

    async def extend(self, volume, size):
        if self.size(volume) < size:
            async with self.turn(lvm.Urgency.START):
                await _command("extension", volume, 0.1, lambda: setattr(self._find(volume), "size", size))

    async def remove(self, volume):
        def act():
            if volume in self._volumes:
                _require_closed(self._volumes[volume])
                del self._volumes[volume]

        await _command("removal", volume, 0.15, act)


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
