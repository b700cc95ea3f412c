"""Which volumes are on the fabric, and for which nodes."""

import logging
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from checkpoint_pool.adapters import tasks
from checkpoint_pool.adapters.nvmet import Target
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.fabric import new_secret
from checkpoint_pool.store.holdings import Exported, Holdings

log = logging.getLogger(__name__)


class Exports:
    def __init__(self, target: Target, addresses: int, holdings: Holdings, authenticate: bool, boot: str) -> None:
        self.target, self.boot = target, boot
        self.records = holdings.exports()
        self._addresses, self._holdings, self._authenticate = addresses, holdings, authenticate
        self._secrets = holdings.facts("secret/")
        self._names: set[str] = set()
        self._missing: list[str] = []
        # One change at a time, so that a late link can never undo a fence.
        self._locks = tasks.Locks()
        self.running, self.promised = Counter[str](), Counter[str]()
        """By pool, the number and the size of the runs' volumes that are served."""
        for export in self.records.values():
            self._count(export, 1)

    def _count(self, export: Exported | None, sign: int) -> None:
        if export and export.size and not export.broken:
            self.running[export.pool] += sign
            self.promised[export.pool] += sign * export.size

    def record(self, export: Exported) -> None:
        self._holdings.put_export(export)
        self._count(self.records.get(export.volume), -1)
        self._count(export, 1)
        self.records[export.volume] = export

    def is_open(self, name: str) -> bool:
        return name in self._names

    def secrets(self, nodes: Iterable[str]) -> dict[str, str]:
        """A node keeps its secret while it has an export here, since it needs the same one to reconnect."""
        if not self._authenticate:
            return dict.fromkeys(nodes, "")
        for node in set(nodes) - self._secrets.keys():
            self._secrets[node] = self.target.secret_of(node) or new_secret()
            self._holdings.set_fact(f"secret/{node}", self._secrets[node])
        return {node: self._secrets[node] for node in nodes}

    async def define(self, name: str, device: Path) -> None:
        async with self._locks("nvmet"):
            export = self.records.get(name)
            if export is None or export.broken:
                raise Unavailable(f"{name} was withdrawn before it was exported")
            await tasks.in_thread(self.target.define, name, device, export.uuid, self.secrets(export.nodes))
            self._names.add(name)

    async def open(self, name: str, device: Path) -> None:
        await self.define(name, device)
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

    async def retry_addresses(self) -> None:
        if self._missing:
            await self.publish()

    async def _close(self, name: str) -> None:
        self._names.discard(name)
        await tasks.in_thread(self.target.withdraw, name)

    async def withdraw(self, name: str) -> None:
        async with self._locks("nvmet"):
            if export := self.records.pop(name, None):
                self._count(export, -1)
                self._holdings.drop_export(name)
            await self._close(name)
            if export is None:
                return
            served = {node for each in self.records.values() for node in each.nodes}
            for node in set(export.nodes) - served:
                self._secrets.pop(node, None)
                self._holdings.set_fact(f"secret/{node}", None)

    async def give_up(self, name: str, why: str, stopped: bool = False) -> None:
        """The record stays until the run's home has heard of it."""
        self.record(replace(self.records[name], broken=why, stopped=stopped))
        async with self._locks("nvmet"):
            await self._close(name)

    async def close_all(self) -> None:
        """The ports close first, so that nodes keep retrying instead of being turned away for good."""
        async with self._locks("nvmet"):
            names = sorted(self._names)
            await tasks.in_thread(self.target.close_ports, names)
            for name in names:
                await self._close(name)
