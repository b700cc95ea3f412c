"""Backs up each thin pool's metadata, without which its blocks mean nothing."""

import asyncio
import time
from pathlib import Path

from checkpoint_pool.adapters import tasks
from checkpoint_pool.errors import Failure
from checkpoint_pool.model import places
from checkpoint_pool.model.units import HOUR, MINUTE
from checkpoint_pool.rpc.health_calls import BackUp
from checkpoint_pool.store.state import State

FIRST_AFTER = 20 * MINUTE
"""After a start, recovery has the disks first."""


def path_of(pool: str) -> Path:
    return places.STATE / f"thin-metadata-{pool}.xml.gz"


class Backups:
    def __init__(self, state: State) -> None:
        self._state, self._turns = state, tasks.Locks()
        self.problems: dict[str, str] = {}
        """By pool, why its last backup failed."""

    async def back_up(self, call: BackUp) -> int:
        volumes = self._state.pool(call.pool)
        await volumes.require_working()
        async with self._turns(call.pool):
            try:
                count = await volumes.metadata.back_up(path_of(call.pool))
            except (Failure, OSError) as error:
                self.problems[call.pool] = str(error)
                raise Failure(f"cannot back up the metadata of pool {call.pool}: {error}") from None
            self.problems.pop(call.pool, None)
            return count

    async def run(self) -> None:
        """Every hour, and for at most a twentieth of the time, since copies wait for it."""
        await asyncio.sleep(FIRST_AFTER)
        while True:
            began = time.monotonic()
            for pool in self._state.pools:
                await asyncio.wait([tasks.spawn(self.back_up(BackUp(pool)), f"backing up the metadata of {pool}")])
            await asyncio.sleep(max(HOUR, 20 * (time.monotonic() - began)))
