"""Clears away what an LVM command leaves in the kernel when it is killed halfway."""

import logging
import re
from collections.abc import Awaitable, Callable

from checkpoint_pool.adapters import commands

_TAKEN = re.compile(r'File exists\s+Failed to process message "create_(?:snap|thin) ([0-9]+)')

log = logging.getLogger(__name__)


async def _suspended() -> set[str]:
    listing = await commands.run("dmsetup", "info", "--columns", "--noheadings", "--options", "name,suspended")
    return {line.removesuffix(":Suspended") for line in listing.splitlines() if line.endswith(":Suspended")}


async def resume(is_ours: Callable[[str], bool], wait_for_lvm: Callable[[], Awaitable[object]]) -> None:
    """A snapshot's origin is suspended for a moment, and nothing but its own command would resume it."""
    if suspects := set(filter(is_ours, await _suspended())):
        await wait_for_lvm()
        # A device resumes only after those beneath it.
        layers = ("_tmeta", "_tdata", "-tpool", "")
        for name in sorted(suspects & await _suspended(), key=lambda name: [*map(name.endswith, layers)].index(True)):
            log.warning("resuming %s, which an LVM command has left suspended", name)
            await commands.run("dmsetup", "resume", name)


async def free_id(pool: str, errors: str) -> bool:
    """Deletes the kernel's device whose id LVM has just failed to give out, since until then it can do nothing.

    No finished volume has that id, or LVM would not have picked it.
    """
    if taken := _TAKEN.search(errors):
        log.warning("deleting thin device %s of %s, which an LVM command has left half made", taken[1], pool)
        await commands.run("dmsetup", "message", pool, "0", f"delete {taken[1]}")
    return taken is not None
