"""Reads a thin pool's own metadata while it is in use, through its one metadata snapshot."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from checkpoint_pool.adapters import commands, tasks, thin_backups
from checkpoint_pool.adapters.lvm import Group, Urgency, is_ours
from checkpoint_pool.adapters.output import reads

Extent = tuple[int, int, bool]
"""An offset and a length in bytes, and whether the newer volume has blocks there."""

_RANGE = re.compile(r'<(same|different|left_only|right_only) begin="([0-9]+)" length="([0-9]+)"')


class Metadata:
    def __init__(self, group: Group) -> None:
        self._group = group
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def _snapshot(self) -> AsyncIterator[str]:
        async def tell(message: str) -> None:
            await commands.run("dmsetup", "message", self._group.mapping(), "0", message)

        async with self._lock:
            try:
                await tell("reserve_metadata_snap")
            except commands.CommandFailed:  # A service that was killed has left one.
                await tell("release_metadata_snap")
                await tell("reserve_metadata_snap")
            try:
                yield f"/dev/mapper/{self._group.mapping('_tmeta')}"
            finally:
                with suppress(commands.CommandFailed):
                    await tasks.shielded(tell("release_metadata_snap"))

    @reads("thin_delta")
    async def delta(self, older: int | None, newer: int) -> list[Extent]:
        """Where two volumes differ, by their thin ids, in order. With no `older`, all that `newer` has."""
        async with self._snapshot() as device:
            ids = ("--snap1", str(newer if older is None else older), "--snap2", str(newer))
            listing = await commands.run("thin_delta", "--metadata-snap", *ids, device, limit=3600)
        return await asyncio.to_thread(list, extents(listing, everything=older is None))

    async def ids(self) -> set[str]:
        """Of the thin devices that the kernel has."""
        async with self._snapshot() as device:
            listing = await commands.run(
                "thin_ls", "--metadata-snap", "--no-headers", "--format=DEV", device, limit=None
            )
        return set(listing.split())

    async def back_up(self, path: Path) -> int:
        """Gives the number of checkpoint volumes in it."""

        async def sealed() -> set[tuple[str, int]]:
            async with self._group.turn(Urgency.BACKGROUND):
                found = await self._group.volumes()
            return {(each.uuid, each.thin_id) for each in found if is_ours(each.name) and not each.writable}

        before = await sealed()
        async with self._snapshot() as device:
            # Only what is there before and after is sure to be the device of that id, since ids are reused.
            ids = dict(before & await sealed())
            await tasks.in_thread(thin_backups.write, path, device, ids)
        return len(ids)


def extents(listing: str, everything: bool) -> Iterator[Extent]:
    chunk = int(re.findall(r'data_block_size="([0-9]+)"', listing[:1000])[0]) * 512
    for match in _RANGE.finditer(listing):
        if everything or match[1] != "same":
            yield int(match[2]) * chunk, int(match[3]) * chunk, match[1] != "left_only"
