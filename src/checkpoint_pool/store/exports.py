"""Which volumes are on the fabric, and for which nodes."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path

from checkpoint_pool.adapters import tasks
from checkpoint_pool.adapters.nvmet import Target
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.fabric import Host

log = logging.getLogger(__name__)


class Exports:
    def __init__(self, target: Target, addresses: int, host_of: Callable[[str], Host]) -> None:
        self.target = target
        self._addresses, self._host_of = addresses, host_of
        self._names: set[str] = set()
        self._missing: list[str] = []
        # One change at a time, so that a late link can never undo a fence.
        self._locks = tasks.Locks()

    async def define(self, name: str, device: Path, uuid: str, nodes: Iterable[str]) -> None:
        async with self._locks("nvmet"):
            await tasks.in_thread(self.target.define, name, device, uuid, list(map(self._host_of, nodes)))
            self._names.add(name)

    async def open(self, name: str, device: Path, uuid: str, nodes: Iterable[str]) -> None:
        await self.define(name, device, uuid, nodes)
        await self.publish([name])
        if len(self._missing) == self._addresses:
            raise Unavailable(f"the store has none of its fabric addresses ({', '.join(self._missing)})")

    async def publish(self, names: Iterable[str] | None = None) -> None:
        """While an address is missing, as it may be at boot, every export is linked again."""
        async with self._locks("nvmet"):
            wanted = self._names if names is None or self._missing else self._names & set(names)
            missing = await tasks.in_thread(self.target.publish, sorted(wanted))
            if missing and missing != self._missing:
                log.warning("cannot serve on %s yet: is the address configured?", ", ".join(missing))
            self._missing = missing

    async def withdraw(self, name: str) -> None:
        async with self._locks("nvmet"):
            self._names.discard(name)
            await tasks.in_thread(self.target.withdraw, name)

    async def withdraw_all(self) -> None:
        """The ports close first, so that nodes keep retrying instead of being turned away for good."""
        names = sorted(self._names)
        self._names.clear()
        await tasks.in_thread(self.target.close_ports, names)
        for name in names:
            await self.withdraw(name)
