"""One pool's thin volumes: making them, holding them while they are read, and removing them."""

import errno
import math
import re
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from checkpoint_pool.adapters import mounts, tasks
from checkpoint_pool.adapters.commands import CommandFailed
from checkpoint_pool.adapters.lvm import Group, LogicalVolume, NoSuchVolume, Urgency, is_ours
from checkpoint_pool.adapters.thin_metadata import Extent, Metadata
from checkpoint_pool.config import Config
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model import places
from checkpoint_pool.model.load import Load
from checkpoint_pool.model.units import HOUR
from checkpoint_pool.store import tags
from checkpoint_pool.store.catalogue import Catalogue
from checkpoint_pool.store.rebuilding import rebuild

LINGER, MOST_LINGERING = 300, 50
"""For how long volumes may stay active after they were read, and how many. Most are soon read again, or removed."""
DEACTIVATED_AT_ONCE = 10
"""Every LVM command reads the whole group, so they share one. A save may have to wait for it."""

_THROWAWAY = re.compile(r"(blank-[0-9]+|probe|job[0-9_]+-peer[0-9]+)-[0-9a-f]{6}")


def drawn(stem: str) -> str:
    """A volume's name."""
    return f"{stem}-{secrets.token_hex(3)}"


def _replay(device: Path, directory: Path) -> None:
    try:
        mounts.mount(device, directory)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EROFS):
            raise
        # An earlier home has had it replayed, and it was made read-only.
        mounts.mount_snapshot(device, directory)


class Volumes:
    def __init__(self, store: str, name: str, config: Config, catalogue: Catalogue, wake: Callable[[], None]) -> None:
        self.name, self.pool = name, config.pool(name)
        self.group = Group(config.thin_pool(name))
        self.metadata = Metadata(self.group)
        self.ready = False
        self.present: set[str] = set()
        self.unremovable: set[str] = set()
        self.load = Load(problem=f"{store} is starting")
        self._store, self._catalogue, self._holdings, self._wake = store, catalogue, catalogue.holdings, wake
        self._leases: Counter[str] = Counter()
        self._readers: Counter[str] = Counter()
        self._borrowed: dict[str, float] = {}
        self._deactivating: list[str] = []
        self._locks = tasks.Locks()

    async def require_working(self) -> None:
        """Brings `load` up to date. Also proves that the catalogue knows what the pool holds."""
        try:
            try:
                try:
                    usage = await self.group.usage()
                except NoSuchVolume:
                    self.ready = False
                    async with self.group.turn(Urgency.START):
                        await self.group.activate(self.group.pool)
                    usage = await self.group.usage()
                async with self._locks("adoption"):
                    if not self.ready:
                        await self._take_stock()
                        self.ready = True
            except (CommandFailed, NoSuchVolume) as failure:
                if "Check of pool" in str(failure):
                    advice = f"An administrator runs `sckpt pool repair {self.name}` there"
                    raise Unavailable(f"the thin pool on {self._store} needs repair. {advice}") from None
                raise Unavailable(
                    f"{self._store} has no thin pool for {self.name} ({failure}). "
                    f"An administrator makes one with `sckpt pool create {self.name} DEVICE`"
                ) from None
        except Unavailable as error:
            self.load = replace(self.load, problem=str(error))
            raise
        self.load = replace(self.load, problem="", capacity=usage.capacity, data=usage.data, metadata=usage.metadata)

    async def refresh(self) -> None:
        with suppress(Unavailable):
            await self.require_working()

    async def listing(self, urgency: Urgency, *names: str) -> dict[str, LogicalVolume]:
        """In a turn, since `lvs` holds a lock for which a frozen job would wait."""
        async with self.group.turn(urgency):
            return {each.name: each for each in await self.group.volumes(*names)}

    async def _take_stock(self) -> None:
        async with self.group.turn(Urgency.START):
            room = await self.group.room()
        if not room.zeroes:
            raise Unavailable(f"the thin pool on {self._store} would show old data: run `sckpt pool adopt {self.name}`")
        found = await self.listing(Urgency.START)
        self.present, self.load = set(found), replace(self.load, spare=room.free)
        lingering = (name for name, each in found.items() if is_ours(name) and not each.writable)
        self._borrowed |= dict.fromkeys(filter(self.group.is_active, lingering), time.monotonic())
        with self._catalogue.together():
            for kind, value in self._blanks().items():
                if value.partition(" ")[0] not in found:
                    self._holdings.set_fact(f"blank/{self.name}/{kind}", None)
            if self.name not in self._holdings.facts("pool/"):
                self._rebuild(found)
                self._holdings.set_fact(f"pool/{self.name}", "adopted")

    def _rebuild(self, found: dict[str, LogicalVolume]) -> None:
        leftovers = [name for name, each in found.items() if _THROWAWAY.fullmatch(name) or tags.ARRIVING in each.tags]
        self._holdings.condemn(self.name, leftovers)
        for series, checkpoints in rebuild(self._store, self.name, self.pool, found.values(), time.time()):
            self._catalogue.put(series)
            for checkpoint in checkpoints:
                self._catalogue.add(checkpoint)
            self._catalogue.note(series, "rebuilt", "the store rebuilt this record from the volumes' tags")
            # Any other store of the pool may have the real records.
            self._catalogue.followers.add(series.key, set(self.pool.stores) - {self._store})
            self._catalogue.followers.doubt(series.key)

    @contextmanager
    def lease(self, *volumes: str) -> Iterator[None]:
        """A leased volume is neither removed nor deactivated. On a series' home, that goes for all its copies."""
        self._leases.update(volumes)
        try:
            yield
        finally:
            self._leases -= Counter(volumes)
            self._wake()

    async def create(self, volume: str, size: int, labels: Iterable[str] = ()) -> None:
        async with self.group.turn(Urgency.START):
            await self.group.create(volume, size, labels)
        self.present.add(volume)

    async def clone(self, origin: str, volume: str, size: int, labels: Iterable[str] = ()) -> None:
        with self.lease(origin):
            async with self.group.turn(Urgency.START):
                await self.group.clone(origin, volume, labels)
        self.present.add(volume)
        await self.group.extend(volume, size)

    async def snapshot(self, origin: str, volume: str, labels: Iterable[str]) -> None:
        """The caller has the turn."""
        await self.group.snapshot(origin, volume, labels)
        self.present.add(volume)

    async def delta(self, older: str | None, newer: str) -> list[Extent]:
        names = [*filter(None, [older]), newer]
        with self.lease(*names):
            found = await self.listing(Urgency.START, *names)
            return await self.metadata.delta(found[older].thin_id if older else None, found[newer].thin_id)

    def _kind(self, size: int) -> str:
        return f"{size}{'' if self.pool.file_system == 'xfs' else self.pool.file_system}"

    @asynccontextmanager
    async def blank(self, size: int) -> AsyncIterator[str]:
        """An empty file system to clone, so that no job waits for mkfs or pays for its log."""
        async with self._locks(size):
            volume = self._blanks().get(self._kind(size), "").partition(" ")[0] or await self._make_blank(size)
            if size != self.pool.size:
                self._record_blank(size, volume)
        with self.lease(volume):
            yield volume

    async def _make_blank(self, size: int) -> str:
        volume = drawn(f"blank-{size}")
        with self.lease(volume):
            self._holdings.condemn(self.name, [volume])
            await self.create(volume, size)
            self._borrowed[volume] = -math.inf
            await mounts.make_file_system(self.group.device(volume), self.pool.file_system)
            with self._catalogue.together():
                self._holdings.own(self.name, [volume])
                self._record_blank(size, volume)
        return volume

    def _blanks(self) -> dict[str, str]:
        return self._holdings.facts(f"blank/{self.name}/")

    def blank_names(self) -> list[str]:
        return [value.partition(" ")[0] for value in self._blanks().values()]

    def _record_blank(self, size: int, volume: str) -> None:
        self._holdings.set_fact(f"blank/{self.name}/{self._kind(size)}", f"{volume} {time.time()}")

    def retire_blanks(self) -> None:
        for kind, value in self._blanks().items():
            volume, _, used = value.partition(" ")
            if kind != self._kind(self.pool.size) and time.time() - float(used) > HOUR:
                with self._catalogue.together():
                    self._holdings.set_fact(f"blank/{self.name}/{kind}", None)
                    self._holdings.condemn(self.name, [volume])

    async def borrow(self, volume: str) -> Path:
        """Its device, which is deactivated some time after its lease has ended."""
        device = await self.activate(volume, Urgency.START)
        self._borrowed[volume] = time.monotonic()
        return device

    async def activate(self, volume: str, urgency: Urgency) -> Path:
        if volume in self._deactivating or not self.group.is_active(volume):
            async with self.group.turn(urgency):
                await self.group.activate(volume)
        return self.group.device(volume)

    @asynccontextmanager
    async def opened(self, volume: str, replay: bool = False) -> AsyncIterator[Path]:
        """The volume's files. `replay` recovers a volume that its node never unmounted. May raise OSError."""
        directory = places.SNAPSHOTS / volume
        with self.lease(volume):
            async with self._locks(volume):
                if not self._readers[volume]:
                    device = await self.borrow(volume)
                    await tasks.in_thread(_replay if replay else mounts.mount_snapshot, device, directory)
                self._readers[volume] += 1
            try:
                yield directory
            finally:
                await tasks.shielded(self._close(volume, directory))

    async def _close(self, volume: str, directory: Path) -> None:
        async with self._locks(volume):
            self._readers -= Counter([volume])
            if not self._readers[volume]:
                await tasks.in_thread(mounts.unmount, directory)

    def _due(self) -> list[str]:
        idle = sorted((at, name) for name, at in self._borrowed.items() if not self.is_leased(name))
        due = idle and (len(idle) > MOST_LINGERING or idle[0][0] < time.monotonic() - LINGER)
        return [name for _, name in idle[:DEACTIVATED_AT_ONCE]] if due else []

    async def deactivate_idle(self) -> None:
        while self._due():
            async with self.group.turn(Urgency.BACKGROUND):
                idle = self._due()
                for name in idle:
                    del self._borrowed[name]
                self._deactivating = [
                    name
                    for name in filter(self.group.is_active, idle)
                    if not self._holdings.is_garbage(self.name, name)
                ]
                try:
                    if self._deactivating:
                        await self.group.deactivate(*self._deactivating)
                finally:
                    self._deactivating = []

    async def remove(self, volume: str) -> bool:
        """Removes a volume that is garbage, unless it is leased."""
        async with self.group.turn(Urgency.BACKGROUND):
            if not self.is_unwanted(volume):
                return False
            await self.destroy(volume)
        return True

    async def destroy(self, volume: str) -> None:
        """The caller has the turn."""
        try:
            await self.group.remove(volume)
        except CommandFailed:
            self.unremovable.add(volume)
            raise
        self.present.discard(volume)
        self._borrowed.pop(volume, None)
        self.unremovable.discard(volume)

    def is_unwanted(self, volume: str) -> bool:
        return not self.is_leased(volume) and self._holdings.is_garbage(self.name, volume)

    def is_leased(self, volume: str) -> bool:
        return bool(self._leases[volume])

    def is_being_read(self, volume: str) -> bool:
        return bool(self._readers[volume])
