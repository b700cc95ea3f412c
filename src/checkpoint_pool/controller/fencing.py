"""Ends a run that Slurm says is over. Fencing sooner than its nodes' reports would lose their last writes."""

import asyncio

from checkpoint_pool.adapters import tasks
from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.series import Run, Series
from checkpoint_pool.rpc.agent_calls import Detach
from checkpoint_pool.rpc.client import outcomes, patiently
from checkpoint_pool.rpc.store_calls import Fence

AGENT_PATIENCE = 30


async def fence(world: World, series: Series) -> Series:
    run = series.run
    if run is None or run.state not in ("live", "lost"):
        return series
    store = world.store(series)
    if run.state == "lost":
        series = await store.ask(Fence(series.key, run.epoch))
        # The nodes cannot ask a home that is lost, and would wait for it.
        call = Detach(series.key, run.epoch, fenced=True)
        tasks.spawn(outcomes({node: world.agents.ask(node, call) for node in run.nodes}), f"job {series.claim.label}")
        return series
    for silence in await _reports_or_silences(world, series, run):
        await world.note(series, "detected", silence)
    # If the leader has reported, the run is fenced already. If it had no record of the run, it has rebooted.
    ago = max(map(world.agents.silence, run.nodes))
    return await store.ask(Fence(series.key, run.epoch, failed=run.attached is not None, ago=ago))


async def _reports_or_silences(world: World, series: Series, run: Run) -> list[str]:
    """Gives the reasons why no report came."""
    asking: dict[str, asyncio.Future[None]] = {}
    dead: tuple[str, ...] = ()
    try:
        while True:
            known = await world.nodes()
            before, dead = dead, tuple(node for node in run.nodes if node not in known or known[node].dead)
            # Without its leader a run has no last state to wait for, and the leader itself waits for the others.
            if run.node in dead:
                call = Detach(series.key, series.epoch, fenced=True)
                others = {node: world.agents.ask(node, call) for node in run.nodes if node not in dead}
                tasks.spawn(outcomes(others), f"job {series.claim.label}")
                return [f"Slurm has {run.node} down"]
            if dead != before and run.node in asking:
                asking.pop(run.node).cancel()
            for node in set(run.nodes) - {*dead, *asking}:
                call = Detach(series.key, series.epoch, dead)
                asking[node] = asyncio.ensure_future(patiently(AGENT_PATIENCE)(world.agents.ask, node, call))
            if (await asyncio.wait([asking[run.node]], timeout=2))[0]:
                error = asking[run.node].exception()
                unreported = [f"{run.node} did not report its unmount: {error}"] if isinstance(error, Failure) else []
                return [*(f"Slurm has {node} down" for node in dead[:1]), *unreported]
    finally:
        for each in asking.values():
            each.cancel()
