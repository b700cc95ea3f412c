"""A pool's volume group and thin pool. Only the store uses this."""

import asyncio
import fcntl
import heapq
import itertools
import json
import re
import struct
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from enum import IntEnum
from pathlib import Path

from msgspec import Struct

from checkpoint_pool.adapters import commands, lvm_mending, tasks
from checkpoint_pool.adapters.output import reads
from checkpoint_pool.errors import Failure, Unavailable

TURN_LIMIT = 120

_HEADER = struct.Struct("3IIIIiI16x128s136x")
_TABLE_STATUS, _NO_FLUSH = 0xC138FD0C, 1 << 11

# The archive would gain a file with every snapshot. Monitoring would start dmeventd for each command.
# A power cut can leak a block that was being provisioned. Without that option, which is LVM's own default but not
# Debian's, thin_check does not free it, and the pool stays inactive.
_CHECK = 'global{thin_check_options=["-q","--clear-needs-check-flag"]}'
_SETTINGS = ("--config", f"backup{{archive=0}} activation{{monitoring=0}} {_CHECK}")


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


class Room(Struct, frozen=True):
    size: int
    free: int
    """In the volume group."""
    metadata: int
    """The size of the thin pool's."""
    zeroes: bool


class LogicalVolume(Struct, frozen=True):
    name: str
    size: int
    tags: frozenset[str]
    writable: bool = False
    thin_id: int = 0
    uuid: str = ""


async def lvm(*words: str) -> str:
    # No time limit: a command that is killed halfway can upset the pool's transaction id.
    try:
        return await commands.run("lvm", *words, *_SETTINGS, limit=None)
    except commands.CommandFailed as failure:
        if re.search(r"Failed to find logical volume|Snapshot origin LV \S+ not found", failure.said):
            raise NoSuchVolume(failure.said) from None
        raise


async def _status(mapping: str) -> list[str]:
    """The length and the status of a device-mapper device's one target. It is asked too often to run dmsetup."""

    def ask() -> list[str]:
        request = bytearray(4096)
        _HEADER.pack_into(request, 0, 4, 0, 0, len(request), _HEADER.size, 0, 0, _NO_FLUSH, mapping.encode())
        with open("/dev/mapper/control", "rb", buffering=0) as control:
            fcntl.ioctl(control, _TABLE_STATUS, request)
        start = _HEADER.unpack_from(request)[4]
        return [
            str(struct.unpack_from("8xQ", request, start)[0]),
            *request[start + 40 :].partition(b"\0")[0].decode().split(),
        ]

    try:
        return await asyncio.wait_for(tasks.in_thread(ask), 20)
    except TimeoutError:
        raise Unavailable(f"the kernel does not answer about {mapping}") from None
    except OSError as error:
        raise NoSuchVolume(f"{mapping} is not active: {error.strerror}") from None


def is_ours(volume: str) -> bool:
    """By its name. An adopted pool may have others."""
    return re.fullmatch(r"(blank-[0-9]+|probe|job[0-9_]+-[a-z0-9-]+)-[0-9a-f]{6}", volume) is not None


def _tagging(flag: str, tags: Iterable[str]) -> list[str]:
    return [word for tag in sorted(tags) for word in (flag, tag)]


class Group:
    """Commands that change the group are given inside a `turn`, so that a snapshot never waits while frozen."""

    def __init__(self, thin_pool: str) -> None:
        self.name, _, self.pool = thin_pool.partition("/")
        self._busy = False
        self._queue: list[tuple[float, int, asyncio.Future[None]]] = []
        self._tickets = itertools.count()
        self._in_doubt = True
        """A command may have been killed, if only together with the last service."""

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

    async def _lvm(self, *words: str) -> str:
        await self._mend()
        try:
            try:
                return await lvm(*words)
            except commands.CommandFailed as failure:
                if not await lvm_mending.free_id(self.mapping(), failure.errors):
                    raise
                return await lvm(*words)
        except commands.CommandFailed:
            self._in_doubt = True
            with suppress(Failure):  # The next command tries again.
                await self._mend()
            raise

    async def _mend(self) -> None:
        if self._in_doubt:
            await lvm_mending.resume(self._has_mapping, lambda: lvm("vgs", self.name))
            self._in_doubt = False

    def _has_mapping(self, mapping: str) -> bool:
        volume = mapping.removeprefix(self._mapping_of("")).replace("--", "-")
        layers = [self.pool + suffix for suffix in ("", "-tpool", "_tdata", "_tmeta")]
        return mapping.startswith(self._mapping_of("")) and (volume in layers or is_ours(volume))

    def device(self, volume: str) -> Path:
        return Path("/dev", self.name, volume)

    def is_active(self, volume: str) -> bool:
        return self.device(volume).exists()

    def _mapping_of(self, volume: str) -> str:
        return f"{self.name.replace('-', '--')}-{volume.replace('-', '--')}"

    def mapping(self, suffix: str = "") -> str:
        """The device-mapper's name for the thin pool, or with `_tmeta` for its metadata."""
        stem = self._mapping_of(self.pool)
        return stem + (suffix or "-tpool" * Path("/dev/mapper", f"{stem}-tpool").exists())

    @reads("the device-mapper")
    async def usage(self) -> Usage:
        """From the kernel, which is much quicker than `lvs` and takes no lock."""
        try:
            fields = await _status(self._mapping_of(self.pool) + "-tpool")
        except NoSuchVolume:  # LVM adds that layer with the first volume.
            fields = await _status(self._mapping_of(self.pool))
        if len(fields) < 7 or "ro" in fields or "needs_check" in fields:
            raise Unavailable(f"the thin pool {self._of(self.pool)} needs repair: see `sckpt pool repair --help`")
        metadata, data = (int(used) / int(of) for used, of in (field.split("/") for field in fields[2:4]))
        return Usage(int(fields[0]) * 512, data, metadata)

    async def _report(self, fields: str, *what: str) -> list[dict[str, str]]:
        report = await self._lvm("lvs", "--reportformat", "json", "--units", "b", "--nosuffix", "-o", fields, *what)
        return list(json.loads(report)["report"][0]["lv"])

    @reads("lvs")
    async def room(self) -> Room:
        (row,) = await self._report("lv_size,vg_free,lv_metadata_size,lv_attr", self._of(self.pool))
        if row["lv_attr"][0] != "t":
            raise NoSuchVolume(f"{self._of(self.pool)} is no thin pool")
        return Room(int(row["lv_size"]), int(row["vg_free"]), int(row["lv_metadata_size"]), row["lv_attr"][7] == "z")

    async def grow_pool(self, data: int, metadata: int) -> None:
        if metadata:
            await self._lvm("lvextend", "--poolmetadatasize", f"+{metadata}b", self._of(self.pool))
        if data:
            await self._lvm("lvextend", "--size", f"+{data}b", self._of(self.pool))

    @reads("lvs")
    async def volumes(self, *names: str) -> list[LogicalVolume]:
        """Those of the thin pool: an adopted group may have others."""
        rows = await self._report(
            "lv_name,lv_size,lv_tags,lv_attr,pool_lv,thin_id,lv_uuid", *map(self._of, names or [""])
        )
        return [
            LogicalVolume(
                row["lv_name"],
                int(row["lv_size"]),
                frozenset(row["lv_tags"].split(",")) - {""},
                row["lv_attr"][1] == "w",
                int(row["thin_id"]),
                row["lv_uuid"],
            )
            for row in rows
            if row["pool_lv"] == self.pool
        ]

    async def create(self, volume: str, size: int, tags: Iterable[str] = ()) -> None:
        await self._create(volume, size, tags)
        # Where the kernel has a forgotten device with the new id, LVM takes it over without a word, blocks and all.
        if await self.mapped(volume):
            await self.remove(volume)
            await self._create(volume, size, tags)

    async def _create(self, volume: str, size: int, tags: Iterable[str]) -> None:
        await self._lvm(
            *("lvcreate", "--thin", "--name", volume, "--virtualsize", f"{size}b"),
            *("--setactivationskip", "y", "-K", "--wipesignatures", "n", *_tagging("--addtag", tags)),
            self._of(self.pool),
        )

    async def clone(self, origin: str, volume: str, tags: Iterable[str]) -> None:
        """A writable snapshot, active now but not at boot."""
        await self._snapshot(origin, volume, "--permission", "rw", "-K", *_tagging("--addtag", tags))

    async def snapshot(self, origin: str, volume: str, tags: Iterable[str]) -> None:
        """A job is frozen meanwhile, and no device appears for which it would be worth waiting."""
        await self._snapshot(origin, volume, "--permission", "r", "--noudevsync", *_tagging("--addtag", tags))

    async def _snapshot(self, origin: str, volume: str, *options: str) -> None:
        await self._lvm(
            "lvcreate", "--snapshot", "--name", volume, "--setactivationskip", "y", *options, self._of(origin)
        )

    async def activate(self, *volumes: str) -> None:
        await self._lvm("lvchange", "--activate", "y", "-K", *map(self._of, volumes))

    async def deactivate(self, *volumes: str) -> None:
        await self._lvm("lvchange", "--activate", "n", *map(self._of, volumes))

    async def retag(self, volume: LogicalVolume, tags: frozenset[str]) -> None:
        """Also makes it read-only."""
        changes = [*_tagging("--addtag", tags - volume.tags), *_tagging("--deltag", volume.tags - tags)]
        await self._lvm("lvchange", *changes, *("--permission", "r") * volume.writable, self._of(volume.name))

    def size(self, volume: str) -> int:
        """Of an active volume."""
        return int(Path("/sys/class/block", self.device(volume).resolve().name, "size").read_text()) * 512

    def written(self, volume: str) -> int:
        """The bytes that were written to it since it was activated."""
        return int(Path("/sys/class/block", self.device(volume).resolve().name, "stat").read_text().split()[6]) * 512

    async def mapped(self, volume: str) -> int:
        """The bytes of an active volume that have blocks, whether it shares them or not."""
        fields = await _status(self._mapping_of(volume))
        return int(fields[1]) * 512 if fields[1].isdigit() else 0

    async def extend(self, volume: str, size: int) -> None:
        """Takes its own turn, since most often there is nothing to do."""
        if self.size(volume) < size:
            async with self.turn(Urgency.START):
                await self._lvm("lvextend", "--size", f"{size}b", self._of(volume))

    async def remove(self, volume: str) -> None:
        with suppress(NoSuchVolume):
            await self._lvm("lvremove", "--yes", self._of(volume))

    def _of(self, volume: str) -> str:
        return f"{self.name}/{volume}".removesuffix("/")
