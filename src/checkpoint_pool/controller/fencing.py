"""Ends a run that Slurm says is over. Fencing sooner than the node's report would lose its last writes."""

import asyncio

from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.series import Series
from checkpoint_pool.rpc.agent_calls import Detach
from checkpoint_pool.rpc.client import patiently
from checkpoint_pool.rpc.store_calls import Fence

AGENT_PATIENCE = 30


async def fence(world: World, series: Series) -> Series:
    run = series.run
    if run is None or run.state not in ("live", "lost"):
        return series
    store = world.store(series)
    if run.state == "lost":
        return await store.ask(Fence(series.key, run.epoch))
    silence = await _report_or_silence(world, series, run.node)
    if silence:
        await world.note(series, "detected", silence)
    # If the node has reported, the run is fenced already. If it had no record of the run, it has rebooted.
    return await store.ask(
        Fence(series.key, run.epoch, failed=run.attached is not None, ago=world.agents.silence(run.node))
    )


async def _report_or_silence(world: World, series: Series, node: str) -> str:
    """Gives the reason why no report came."""
    detaching: asyncio.Future[None] | None = None
    try:
        while True:
            known = (await world.nodes()).get(node)
            if known is None or known.dead:
                return f"Slurm has {node} down"
            detaching = detaching or asyncio.ensure_future(
                patiently(AGENT_PATIENCE)(world.agents.ask, node, Detach(series.key, series.epoch))
            )
            if (await asyncio.wait([detaching], timeout=2))[0]:
                error = detaching.exception()
                return f"{node} did not report its unmount: {error}" if isinstance(error, Failure) else ""
    finally:
        if detaching:
            detaching.cancel()
