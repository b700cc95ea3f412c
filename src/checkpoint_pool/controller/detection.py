"""Notices a dead node long before SlurmdTimeout: its agent, every fabric path and its slurmd are all silent."""

import asyncio
import errno
import logging
import time
from functools import partial

from checkpoint_pool.adapters import tasks
from checkpoint_pool.controller.world import World
from checkpoint_pool.model.series import Series
from checkpoint_pool.model.slurm import Node
from checkpoint_pool.rpc.store_calls import Silence
from checkpoint_pool.rules import detection

KNOCK_LIMIT = 2.5

log = logging.getLogger(__name__)


class Detection:
    def __init__(self, world: World) -> None:
        self._world, self._settings = world, world.config.fast_detection
        self._inquiries: tasks.Shared[None] = tasks.Shared()
        self._standing_back = False

    async def step(self) -> float:
        suspects: dict[str, list[Series]] = {}
        for series in (each for listed in self._world.series.values() for each in listed):
            run = series.run
            # The knock and the heartbeat's silence run out together.
            quiet = run and self._world.agents.silence(run.node) >= self._settings.silence - KNOCK_LIMIT
            if run and quiet and run.state == "live" and run.addresses:
                suspects.setdefault(run.node, []).append(series)
        for node, affected in suspects.items():
            self._inquiries.start(node, partial(self._inquire, node, affected))
        return 0.5

    async def _inquire(self, name: str, affected: list[Series]) -> None:
        world = self._world
        node = (await world.nodes()).get(name)
        if node is None or node.state.startswith("down") or await _answers(node):
            await asyncio.sleep(self._settings.silence)
            return
        stores = {world.store(series).name: world.store(series) for series in affected}
        paths = {store: await peer.ask(Silence()) for store, peer in stores.items()}
        addresses = {address for series in affected if series.run for address in series.run.addresses}
        if not detection.is_dead(self._settings, world.agents.silence(name), addresses, paths.values()):
            return
        now = time.monotonic()
        if detection.is_mass_failure(self._settings, [now - heard for heard in world.agents.heard.values()]):
            if not self._standing_back:
                log.warning("many nodes are silent at once, so it is left to Slurm to mark them down")
            self._standing_back = True
            return
        self._standing_back = False
        why = f"{name} is dead: its agent, its fabric paths and its slurmd are silent"
        for series in affected:
            await world.note(series, "detected", why)
        await world.slurm.mark_down(name, f"checkpoint-pool: {why}")
        world.nodes_changed()
        world.wake()


async def _answers(node: Node) -> bool:
    """The kernel answers for a slurmd that is busy or stopped, so only silence counts."""
    try:
        async with asyncio.timeout(KNOCK_LIMIT):
            _, writer = await asyncio.open_connection(node.address, node.port)
        writer.close()
    except OSError as error:
        return not (isinstance(error, TimeoutError) or error.errno == errno.EHOSTUNREACH)
    return True
