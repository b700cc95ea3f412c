"""A pool's volume group and thin pool. Only the store uses this."""

import asyncio
import heapq
import itertools
import json
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from enum import IntEnum
from pathlib import Path

from msgspec import Struct

from checkpoint_pool.adapters import commands
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model.units import GIB, MIB, TIB

THIN_POOL = "pool"
TURN_LIMIT = 120

# The archive would gain a file with every snapshot. Monitoring would start dmeventd for each command.
_SETTINGS = ("--config", "backup{archive=0} activation{monitoring=0}")


class Urgency(IntEnum):
    """For how many seconds a command lets more urgent ones that came later go first."""

    SAVE = 0
    START = 5
    BACKGROUND = 30


class NoSuchVolume(Failure):
    pass


class Usage(Struct, frozen=True):
    capacity: int
    data: float
    metadata: float
    """The shares that are in use."""


class LogicalVolume(Struct, frozen=True):
    name: str
    size: int
    tags: frozenset[str]
    writable: bool = False


async def _lvm(*words: str) -> str:
    # No time limit: a command that is killed halfway can upset the pool's transaction id.
    try:
        return await commands.run("lvm", *words, *_SETTINGS, limit=None)
    except commands.CommandFailed as failure:
        if "Failed to find logical volume" in failure.said:
            raise NoSuchVolume(failure.said) from None
        raise


def _tagging(flag: str, tags: Iterable[str]) -> list[str]:
    return [word for tag in sorted(tags) for word in (flag, tag)]


class Group:
    """Commands that change the group are given inside a `turn`, so that a snapshot never waits while frozen."""

    def __init__(self, pool: str) -> None:
        self.name = f"sckpt-{pool}"
        self._busy = False
        self._queue: list[tuple[float, int, asyncio.Future[None]]] = []
        self._tickets = itertools.count()

    @asynccontextmanager
    async def turn(self, urgency: Urgency) -> AsyncIterator[None]:
        if self._busy:
            granted = asyncio.get_running_loop().create_future()
            heapq.heappush(self._queue, (time.monotonic() + urgency, next(self._tickets), granted))
            try:
                await asyncio.wait([granted], timeout=None if urgency is Urgency.BACKGROUND else TURN_LIMIT)
            except asyncio.CancelledError:
                if not granted.cancel():
                    self._pass_on()
                raise
            if granted.cancel():
                raise Unavailable(f"LVM has been busy with {self.name} for {TURN_LIMIT} s")
        self._busy = True
        try:
            yield
        finally:
            self._pass_on()

    def _pass_on(self) -> None:
        while self._queue:
            granted = heapq.heappop(self._queue)[2]
            if not granted.done():
                return granted.set_result(None)
        self._busy = False

    def device(self, volume: str) -> Path:
        return Path("/dev", self.name, volume)

    def is_active(self, volume: str) -> bool:
        return self.device(volume).exists()

    async def create_pool(self, devices: Sequence[str]) -> None:
        size = 0
        for device in devices:
            if not Path(device).is_block_device():
                raise Refused(f"{device} is not a block device: `lsblk` lists them")
            if found := (await commands.run("wipefs", "--noheadings", "--output=TYPE", device)).split():
                raise Refused(
                    f"{device} holds data ({', '.join(dict.fromkeys(found))}). "
                    f"If none of it is needed, erase it first: wipefs --all {device}"
                )
            size += int(await commands.run("blockdev", "--getsize64", device))
        if self.name in (await _lvm("vgs", "--noheadings", "-o", "vg_name")).split():
            raise Refused(f"the volume group {self.name} exists already: `lvs {self.name}` shows it")
        # Metadata holds at most about 250 million chunks, and snapshots need their share of it.
        chunk = 64 << 10
        while size > chunk // (64 << 10) * 4 * TIB:
            chunk *= 2
        metadata = min(max(size // chunk * 256 // MIB, 64), 15 * GIB // MIB)
        # The default area for LVM's own records fills at about 1,400 volumes, and then removals fail too.
        await _lvm("vgcreate", "--metadatasize", "64m", self.name, *devices)
        try:
            await _lvm(
                *("lvcreate", "--type", "thin-pool", "--name", THIN_POOL, "--extents", "95%FREE"),
                *("--chunksize", f"{chunk}b", "--poolmetadatasize", f"{metadata}m"),
                *("--zero", "y", "--discards", "passdown", self.name),
            )
        except commands.CommandFailed:
            await _lvm("vgremove", self.name)
            await _lvm("pvremove", *devices)
            raise
        # By default a full pool queues writes for longer than a node waits for them.
        await _lvm("lvchange", "--errorwhenfull", "y", self._of(THIN_POOL))

    async def usage(self) -> Usage:
        """From the kernel, which is much quicker than `lvs` and takes no lock."""
        stem = f"{self.name.replace('-', '--')}-{THIN_POOL}"
        name = f"{stem}-tpool" if Path("/dev/mapper", f"{stem}-tpool").exists() else stem
        fields = (await commands.run("dmsetup", "status", "--noflush", name, limit=20)).split()
        if len(fields) < 7 or "ro" in fields or "needs_check" in fields:
            raise Unavailable(f"the thin pool {self.name}/{THIN_POOL} needs repair: see `lvs {self.name}`")
        metadata, data = (int(used) / int(of) for used, of in (field.split("/") for field in fields[4:6]))
        return Usage(int(fields[1]) * 512, data, metadata)

    async def volumes(self) -> list[LogicalVolume]:
        report = await _lvm(
            *("lvs", "--reportformat", "json", "--units", "b", "--nosuffix"),
            *("-o", "lv_name,lv_size,lv_tags,lv_attr", self.name),
        )
        return [
            LogicalVolume(
                row["lv_name"],
                int(row["lv_size"]),
                frozenset(row["lv_tags"].split(",")) - {""},
                row["lv_attr"][1] == "w",
            )
            for row in json.loads(report)["report"][0]["lv"]
        ]

    async def create(self, volume: str, size: int) -> None:
        await _lvm(
            *("lvcreate", "--thin", "--name", volume, "--virtualsize", f"{size}b"),
            *("--setactivationskip", "y", "-K", "--wipesignatures", "n", f"{self.name}/{THIN_POOL}"),
        )

    async def clone(self, origin: str, volume: str, tags: Iterable[str]) -> None:
        """A writable snapshot, active now but not at boot."""
        await self._snapshot(origin, volume, "--permission", "rw", "-K", *_tagging("--addtag", tags))

    async def snapshot(self, origin: str, volume: str, tags: Iterable[str]) -> None:
        await self._snapshot(origin, volume, "--permission", "r", *_tagging("--addtag", tags))

    async def _snapshot(self, origin: str, volume: str, *options: str) -> None:
        await _lvm("lvcreate", "--snapshot", "--name", volume, "--setactivationskip", "y", *options, self._of(origin))

    async def activate(self, *volumes: str) -> None:
        await _lvm("lvchange", "--activate", "y", "-K", *map(self._of, volumes))

    async def deactivate(self, *volumes: str) -> None:
        await _lvm("lvchange", "--activate", "n", *map(self._of, volumes))

    async def retag(self, volume: LogicalVolume, tags: frozenset[str]) -> None:
        """Also makes it read-only."""
        changes = [*_tagging("--addtag", tags - volume.tags), *_tagging("--deltag", volume.tags - tags)]
        await _lvm("lvchange", *changes, *("--permission", "r") * volume.writable, self._of(volume.name))

    def size(self, volume: str) -> int:
        """Of an active volume."""
        return int(Path("/sys/class/block", self.device(volume).resolve().name, "size").read_text()) * 512

    async def extend(self, volume: str, size: int) -> None:
        """Takes its own turn, since most often there is nothing to do."""
        if self.size(volume) < size:
            async with self.turn(Urgency.START):
                await _lvm("lvextend", "--size", f"{size}b", self._of(volume))

    async def remove(self, volume: str) -> None:
        with suppress(NoSuchVolume):
            await _lvm("lvremove", "--yes", self._of(volume))

    def _of(self, volume: str) -> str:
        return f"{self.name}/{volume}"
