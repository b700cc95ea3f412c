"""Brings an export to a directory on this node, stage by stage. Jobs, recovery and drills share this path."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from checkpoint_pool.adapters import mounts, network, nvme, plugin, tasks
from checkpoint_pool.config import Config
from checkpoint_pool.errors import Failure
from checkpoint_pool.model import places
from checkpoint_pool.model.manifest import Manifest
from checkpoint_pool.model.probe import Export, Probe, Stage, StageName
from checkpoint_pool.rpc.agent_calls import Prove, Reach
from checkpoint_pool.trees import checksums

REACH_LIMIT = 3
GLANCE_LIMIT = 1.5
STAGE_LIMIT = 30


def _described(error: BaseException) -> str:
    return "timed out" if isinstance(error, TimeoutError) else str(getattr(error, "strerror", None) or error)


async def _in_order(steps: dict[StageName, Callable[[], Awaitable[None]]]) -> tuple[Stage, ...]:
    stages: list[Stage] = []
    for name, step in steps.items():
        began, problem = time.monotonic(), ""
        try:
            await asyncio.wait_for(step(), STAGE_LIMIT)
        except (Failure, OSError) as error:
            problem = _described(error)
        stages.append(Stage(name, round(time.monotonic() - began, 3), problem))
        if problem:
            break
    return tuple(stages)


class Fabric:
    def __init__(self, config: Config, node: str) -> None:
        self.node = node
        self._config = config
        self._in_use: Counter[str] = Counter()

    @contextmanager
    def using(self, export: Export) -> Iterator[None]:
        """Connections that nothing uses are strays."""
        self._in_use[export.name] += 1
        try:
            yield
        finally:
            self._in_use -= Counter([export.name])

    async def drop_strays(self) -> None:
        strays = {each.export for each in nvme.connections()} - self._in_use.keys()
        await asyncio.gather(*map(self.disconnect, strays))

    async def reach(self, call: Reach) -> list[str]:
        stores = {name: self._config.stores[name] for name in call.stores if name in self._config.stores}
        answers = await asyncio.gather(
            *(network.any_answers(each.fabrics.values(), each.port, GLANCE_LIMIT) for each in stores.values())
        )
        near = {name for name, answer in zip(stores, answers, strict=True) if answer}
        return [name for name in call.stores if name not in near]

    def own_addresses(self, store: str) -> dict[str, str]:
        """By fabric."""
        return network.sources(self._config.stores[store].fabrics) if store in self._config.stores else {}

    async def prove(self, call: Prove) -> Probe:
        directory = places.PROBES / secrets.token_hex(6)
        with self.using(call.export):
            try:
                probe = await self.bring_up(call.export, directory, writable=False)
            finally:
                await self.disconnect(call.export.name, then_unmount=directory)
        return probe

    async def bring_up(self, export: Export, directory: Path, writable: bool) -> Probe:
        """Stops at the first stage that fails. The caller cleans up."""
        paths: dict[str, asyncio.Task[str]] = {}
        damage: str | None = None

        async def connect() -> None:
            """One path is enough to go on with."""
            paths.update(self._add_paths(export, writable))
            for problem in asyncio.as_completed(paths.values()):
                if not await problem:
                    return
            if len(paths) == len(self._config.stores[export.store].fabrics):
                reasons = ", ".join(dict.fromkeys(each.result() for each in paths.values()))
                raise Failure(f"cannot connect on fabric {' or '.join(paths)} ({reasons})")

        async def attach() -> None:
            while not (device := nvme.device(export.name, export.uuid)):  # noqa: ASYNC110 - sysfs has no events
                await asyncio.sleep(0.01)
            await tasks.in_thread(mounts.mount if writable else mounts.mount_snapshot, device, directory)

        async def read() -> None:
            nonlocal damage
            if export.sample:
                damage = await tasks.in_thread(checksums.sample_damage, directory, Manifest.decode(export.sample))

        async def integrity() -> None:
            if damage:
                raise Failure(damage)

        steps: dict[StageName, Callable[[], Awaitable[None]]] = {
            "resolve": lambda: self._resolve(export.store),
            "connect": connect,
            "attach": attach,
            "read": read,
            "integrity": integrity,
        }
        try:
            stages = await _in_order(steps)
            dead = [name for name, path in paths.items() if await path]
        finally:
            for path in paths.values():
                path.cancel()
        return Probe(self.node, export.store, stages, tuple(dead))

    async def _resolve(self, store: str) -> None:
        if store not in self._config.stores:
            raise Failure(f"the node's {places.CONFIG} has no such store")
        await plugin.require_current()
        await nvme.load(self._config.stores[store].transport)
        if not self.own_addresses(store):
            raise Failure(f"no route to {' or '.join(self._config.stores[store].fabrics.values())}")

    async def connect(self, export: Export, writable: bool) -> None:
        await asyncio.gather(*self._add_paths(export, writable).values())

    def _add_paths(self, export: Export, writable: bool) -> dict[str, asyncio.Task[str]]:
        """For each fabric that has no path yet, what gives the reason if it gets none."""
        store = self._config.stores[export.store]
        present = {each.address for each in nvme.connections(export.name)}
        port = store.nvme_port if store.transport == "tcp" else store.port
        secret, queues = export.secrets.get(self.node), nvme.MOST_QUEUES if writable else 1

        async def add(address: str) -> str:
            try:
                # The kernel connects one path at a time, for the whole node, and would spend minutes on a dead address.
                await network.knock(address, port, REACH_LIMIT)
                connecting = tasks.in_thread(nvme.connect, export.name, address, store, self.node, secret, queues)
                await asyncio.wait_for(connecting, STAGE_LIMIT)
            except (Failure, OSError) as error:
                return _described(error)
            return ""

        return {
            name: tasks.spawn(add(address), f"connecting {export.name}")
            for name, address in store.fabrics.items()
            if address not in present
        }

    async def disconnect(self, export: str, then_unmount: Path | None = None) -> None:
        """I/O that waits for the store fails from here on, so the unmount cannot hang."""
        if then_unmount and nvme.is_reachable(export):
            await asyncio.wait([tasks.in_thread(mounts.release, then_unmount)], timeout=STAGE_LIMIT)
        await asyncio.gather(*(tasks.in_thread(nvme.disconnect, each) for each in nvme.connections(export)))
        if then_unmount:
            await tasks.in_thread(mounts.unmount, then_unmount)
