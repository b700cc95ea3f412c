"""One pool's thin volumes: making them, holding them while they are read, and removing them."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from checkpoint_pool.adapters import mounts, tasks
from checkpoint_pool.adapters.commands import CommandFailed
from checkpoint_pool.adapters.lvm import THIN_POOL, Group, LogicalVolume, NoSuchVolume, Urgency, Usage
from checkpoint_pool.config import Pool
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model import places
from checkpoint_pool.model.units import HOUR
from checkpoint_pool.store import tags
from checkpoint_pool.store.catalogue import Catalogue


class Volumes:
    def __init__(self, name: str, pool: Pool, catalogue: Catalogue, wake: Callable[[], None]) -> None:
        self.name, self.pool = name, pool
        self.group = Group(name)
        self.ready = False
        self._catalogue, self._wake = catalogue, wake
        self._leases: Counter[str] = Counter()
        self._readers: Counter[str] = Counter()
        self._activated: set[str] = set()
        self._deactivating: str | None = None
        self._locks = tasks.Locks()

    async def usage(self) -> Usage:
        """Also proves that the pool can serve, and that the catalogue knows what it holds."""
        try:
            try:
                usage = await self.group.usage()
            except CommandFailed:
                async with self.group.turn(Urgency.START):
                    await self.group.activate(THIN_POOL)
                usage = await self.group.usage()
        except (CommandFailed, NoSuchVolume) as failure:
            raise Unavailable(
                f"the store has no thin pool for {self.name} ({failure}). "
                f"An administrator makes one with `sckpt pool create {self.name} DEVICE`"
            ) from None
        async with self._locks("adoption"):
            if not self.ready:
                await self._take_stock()
                self.ready = True
        return usage

    async def listing(self, urgency: Urgency) -> dict[str, LogicalVolume]:
        """In a turn, since `lvs` holds a lock for which a frozen job would wait."""
        async with self.group.turn(urgency):
            return {each.name: each for each in await self.group.volumes()}

    async def _take_stock(self) -> None:
        found = await self.listing(Urgency.START)
        with self._catalogue.together():
            for size, value in self._blanks().items():
                if value.partition(" ")[0] not in found:
                    self._catalogue.set_fact(f"blank/{self.name}/{size}", None)
            if self.name in self._catalogue.facts("pool/"):
                return
            self._catalogue.condemn(self.name, [name for name in found if name.startswith(("blank-", "probe-"))])
            for series, checkpoints in tags.rebuild(self.name, self.pool, found.values(), time.time()):
                self._catalogue.put(series)
                for checkpoint in checkpoints:
                    self._catalogue.add(self.name, checkpoint)
                self._catalogue.note(series, "rebuilt", "the store rebuilt this record from the volumes' tags")
            self._catalogue.set_fact(f"pool/{self.name}", "adopted")

    @contextmanager
    def lease(self, volume: str) -> Iterator[None]:
        """A leased volume is neither removed nor deactivated."""
        self._leases[volume] += 1
        try:
            yield
        finally:
            self._leases -= Counter([volume])
            self._wake()

    @contextmanager
    def intend(self, stem: str) -> Iterator[str]:
        """Names a volume that is about to be made. Unless a record comes to own it, it is removed afterwards."""
        volume = f"{stem}-{secrets.token_hex(3)}"
        with self.lease(volume):
            self._catalogue.condemn(self.name, [volume])
            yield volume

    async def clone(self, origin: str, volume: str, labels: Iterable[str] = ()) -> None:
        async with self.group.turn(Urgency.START):
            await self.group.clone(origin, volume, labels)

    @asynccontextmanager
    async def blank(self, size: int) -> AsyncIterator[str]:
        """An empty file system to clone, so that no job waits for mkfs or pays for its log."""
        async with self._locks(size):
            volume = self._blanks().get(size, "").partition(" ")[0] or await self._make_blank(size)
            if size != self.pool.size:
                self._record_blank(size, volume)
        with self.lease(volume):
            yield volume

    async def _make_blank(self, size: int) -> str:
        with self.intend(f"blank-{size}") as volume:
            async with self.group.turn(Urgency.START):
                await self.group.create(volume, size)
            self._activated.add(volume)
            await mounts.make_file_system(self.group.device(volume))
            with self._catalogue.together():
                self._catalogue.own(self.name, [volume])
                self._record_blank(size, volume)
        return volume

    def _blanks(self) -> dict[int, str]:
        return {int(size): value for size, value in self._catalogue.facts(f"blank/{self.name}/").items()}

    def _record_blank(self, size: int, volume: str) -> None:
        self._catalogue.set_fact(f"blank/{self.name}/{size}", f"{volume} {time.time()}")

    def retire_blanks(self) -> None:
        for size, value in self._blanks().items():
            volume, _, used = value.partition(" ")
            if size != self.pool.size and time.time() - float(used) > HOUR:
                with self._catalogue.together():
                    self._catalogue.set_fact(f"blank/{self.name}/{size}", None)
                    self._catalogue.condemn(self.name, [volume])

    async def activate(self, volume: str, urgency: Urgency) -> Path:
        if volume == self._deactivating or not self.group.is_active(volume):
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
                    device = await self.activate(volume, Urgency.START)
                    self._activated.add(volume)
                    await tasks.in_thread(mounts.mount if replay else mounts.mount_snapshot, device, directory)
                self._readers[volume] += 1
            try:
                yield directory
            finally:
                await asyncio.shield(self._close(volume, directory))

    async def _close(self, volume: str, directory: Path) -> None:
        async with self._locks(volume):
            self._readers -= Counter([volume])
            if not self._readers[volume]:
                await tasks.in_thread(mounts.unmount, directory)

    async def deactivate_idle(self) -> None:
        for volume in self._activated - self._leases.keys():
            async with self.group.turn(Urgency.BACKGROUND):
                if self._leases[volume]:
                    continue
                self._activated.discard(volume)
                if self.group.is_active(volume) and not self._catalogue.is_garbage(self.name, volume):
                    self._deactivating = volume
                    try:
                        await self.group.deactivate(volume)
                    finally:
                        self._deactivating = None

    async def remove(self, volume: str) -> bool:
        """Removes a volume that is garbage, unless it is leased."""
        async with self.group.turn(Urgency.BACKGROUND):
            if not self.is_unwanted(volume):
                return False
            await self.group.remove(volume)
        return True

    def is_unwanted(self, volume: str) -> bool:
        return not self.is_leased(volume) and self._catalogue.is_garbage(self.name, volume)

    def is_leased(self, volume: str) -> bool:
        return bool(self._leases[volume])
