"""Notices a dead node long before SlurmdTimeout: its agent, every fabric path and its slurmd are all silent."""

import asyncio
import logging
import time
from functools import partial

from checkpoint_pool.adapters import network, tasks
from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.model.series import Series
from checkpoint_pool.model.slurm import Node
from checkpoint_pool.rpc.client import outcomes
from checkpoint_pool.rpc.link import HEARTBEAT
from checkpoint_pool.rpc.store_calls import Silence
from checkpoint_pool.rules import detection

KNOCK_LIMIT = 2.5

log = logging.getLogger(__name__)


class Detection:
    def __init__(self, world: World) -> None:
        self._world, self._settings = world, world.config.fast_detection
        self._inquiries: tasks.Shared[None] = tasks.Shared()
        self._spared: dict[str, str] = {}
        self._blind_at = float("-inf")

    async def step(self) -> float:
        suspects: dict[str, list[Series]] = {}
        # The knock and the heartbeat's silence run out together.
        threshold = max(self._settings.silence - KNOCK_LIMIT, HEARTBEAT + 1)
        for series in (each for listed in self._world.series.values() for each in listed):
            run = series.run
            for node in run.hosts if run and run.state == "live" else ():
                if self._world.agents.silence(node) >= threshold:
                    suspects.setdefault(node, []).append(series)
        for node, affected in suspects.items():
            self._inquiries.start(node, partial(self._inquire, node, affected))
        for node in [node for node in self._spared if self._world.agents.silence(node) < threshold]:
            log.info("%s is heard again", node)
            del self._spared[node]
        return 0.5

    async def _inquire(self, name: str, affected: list[Series]) -> None:
        world = self._world
        try:
            node = (await world.nodes()).get(name)
            if node is None or node.state.startswith("down"):
                return await asyncio.sleep(self._settings.silence)
            doubt = await self._doubt(node, affected)
        except Unavailable as error:
            doubt, self._blind_at = str(error), time.monotonic()
        if doubt:
            if self._spared.get(name) != doubt:
                log.info("the agent on %s is silent, but the node is left alone: %s", name, doubt)
            self._spared[name] = doubt
            return await asyncio.sleep(1)
        why = f"{name} is dead: its agent, its fabric paths and its slurmd are silent"
        log.warning("%s", why)
        for series in affected:
            await world.note(series, "detected", why)
        await world.slurm.mark_down(name, f"checkpoint-pool: {why}")
        world.nodes_changed()
        world.wake()

    async def _doubt(self, node: Node, affected: list[Series]) -> str | None:
        """Why the node may be alive after all."""
        world = self._world
        addresses = tuple({each for series in affected if series.run for each in series.run.hosts[node.name]})
        asking = {series.home: world.store(series) for series in affected}
        listening = asyncio.ensure_future(
            outcomes({name: each.ask(Silence(addresses, node.port)) for name, each in asking.items()})
        )
        if await network.answers(node.address, node.port, KNOCK_LIMIT):
            listening.cancel()
            return "its slurmd's host answers"
        paths = []
        for heard in (await listening).values():
            if isinstance(heard, Failure):
                raise Unavailable(str(heard))
            paths.append(heard)
        if not detection.is_dead(self._settings, world.agents.silence(node.name), addresses, paths):
            return "a fabric path is alive"
        now = time.monotonic()
        if detection.is_mass_failure(self._settings, world.agents.silences().values()):
            return "many nodes are silent at once, so it is left to Slurm"
        if now - self._blind_at < 2 * self._settings.silence:
            return "a store has only just come back, and the node may not have reconnected yet"
        return None
