"""Fresh looks at single jobs. Those that are asked for together share one query to Slurm."""

import asyncio

from checkpoint_pool.adapters import tasks
from checkpoint_pool.adapters.slurm import Slurm
from checkpoint_pool.model.slurm import Job


class Lookups:
    def __init__(self, slurm: Slurm) -> None:
        self._slurm, self._turn = slurm, asyncio.Lock()
        self._wanted: set[str] = set()
        self._next: asyncio.Task[dict[str, Job]] | None = None

    async def job(self, label: str) -> Job | None:
        """Never from a query that is already under way, which may have missed the caller's own last change."""
        self._wanted.add(label)
        self._next = self._next or tasks.spawn(self._query(), "looking at jobs")
        return (await tasks.watch(self._next)).get(label)

    async def _query(self) -> dict[str, Job]:
        async with self._turn:
            labels, self._wanted, self._next = self._wanted, set(), None
            return await self._slurm.jobs(labels)
