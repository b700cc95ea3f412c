"""What a node has of a run: a volume of its own, or the leader's over NFS."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from checkpoint_pool.adapters import mounts, tasks
from checkpoint_pool.agent.crew import Crew
from checkpoint_pool.agent.host import Host
from checkpoint_pool.agent.record import Record
from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.model.crew import News
from checkpoint_pool.model.series import Verdict


class Part(ABC):
    def __init__(self, record: Record, host: Host, crew: Crew) -> None:
        self.record, self._host, self._crew = record, host, crew
        self.lost = False
        """Nothing of the run is worth waiting for."""
        self._root: int | None = None
        self._flushing: asyncio.Future[None] | None = None

    @abstractmethod
    async def mount(self) -> None: ...

    @abstractmethod
    async def open(self, adopted: bool, troubled: bool) -> None:
        """Takes charge of what is mounted. `adopted`: an agent that has been restarted mounted it."""

    @abstractmethod
    def duties(self) -> list[Coroutine[Any, Any, None]]:
        """What goes on while the job runs."""

    @abstractmethod
    def is_reachable(self) -> bool: ...

    @abstractmethod
    async def mend(self, turn: int) -> None:
        """Called every few seconds, to keep up every path that can be had."""

    @property
    @abstractmethod
    def far_end(self) -> str: ...

    @property
    @abstractmethod
    def is_watched(self) -> bool: ...

    @abstractmethod
    async def last_state(self, status: int | None) -> tuple[Verdict, News | None]:
        """Once it is flushed."""

    @abstractmethod
    async def let_go(self) -> None: ...

    def is_stalled(self) -> bool:
        """Some of what the job can read or write is out of reach."""
        return not self.is_reachable()

    def silent_end(self) -> str:
        """The host for which a stalled job waits."""
        return self.far_end

    def is_disconnected(self) -> bool:
        """For good, so that there is nothing to wait for."""
        return False

    async def sync(self) -> None:
        """However much there is to write, this waits as long as the other end can be reached."""
        if self._flushing and not self._flushing.done():
            with suppress(OSError):
                await self._while_reachable(self._flushing)
        if self._root is None:
            raise Unavailable(f"the volume is not open on {self.record.node}")
        self._flushing = tasks.in_thread(mounts.flush, self._root)
        try:
            await self._while_reachable(self._flushing)
        except OSError as error:
            raise Failure(f"the volume lost writes ({error.strerror}), so this state is no checkpoint") from None

    async def _while_reachable(self, work: asyncio.Future[None]) -> None:
        while not (await asyncio.wait([work], timeout=1))[0]:
            if self.lost or not self.is_reachable():
                raise Unavailable(f"no fabric path to {self.far_end} works")
        work.result()
