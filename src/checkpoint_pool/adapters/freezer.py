"""Freezes a file system from a process of its own, which thaws it whatever becomes of the agent."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from checkpoint_pool.adapters import commands, mounts, tasks
from checkpoint_pool.errors import Unavailable

FREEZE_LIMIT = 20

# It freezes at the first line of input, and thaws at the second, at the end of input, or at the time limit.
# It exits with 0 only if the file system was frozen until that second line.
_WATCHDOG = """
trap '' HUP INT TERM PIPE
read -r && fsfreeze --freeze "$1" || exit
echo
read -r -t "$2"
in_time=$?
fsfreeze --unfreeze "$1" && exit $in_time
"""


class Freezer:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process

    async def freeze(self) -> None:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(b"\n")
        if not await self._process.stdout.readline():
            raise Unavailable("the volume could not be frozen")

    async def thaw(self) -> bool:
        """Whether the freeze held until now."""
        await self._process.communicate(b"\n")
        return self._process.returncode == 0


@asynccontextmanager
async def freezer(root: int) -> AsyncIterator[Freezer]:
    """By descriptor, since a path cannot be looked up when the store is gone."""
    process = await asyncio.create_subprocess_exec(
        *("bash", "-c", _WATCHDOG, "sckpt-freeze", f"/proc/self/fd/{root}", str(FREEZE_LIMIT)),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        pass_fds=[root],
        env={"PATH": commands.PATH},
        start_new_session=True,
    )
    try:
        yield Freezer(process)
    finally:
        assert process.stdin
        process.stdin.close()
        with suppress(TimeoutError):
            if await asyncio.wait_for(process.wait(), 2) < 0:
                await asyncio.wait_for(tasks.in_thread(mounts.thaw, root), 2)
