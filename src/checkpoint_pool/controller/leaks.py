"""Looks for what was left behind, for `sckpt doctor`."""

import asyncio

from checkpoint_pool.controller.agents import Agents
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.checkup import Finding
from checkpoint_pool.rpc.client import Cluster, outcomes, replies
from checkpoint_pool.rpc.health_calls import Stocktake
from checkpoint_pool.rpc.store_calls import Active
from checkpoint_pool.rules import leaks

SECOND_LOOK = 10
"""Jobs start and end between one host's answer and another's, so only what is seen twice counts."""


async def find(cluster: Cluster, agents: Agents) -> set[Finding]:
    try:
        if suspects := await _look(cluster, agents):
            await asyncio.sleep(SECOND_LOOK)
            suspects &= await _look(cluster, agents)
    except Failure:  # Anything may belong to a store that does not answer, and that is reported by itself.
        return set()
    return suspects


async def _look(cluster: Cluster, agents: Agents) -> set[Finding]:
    nodes = await outcomes({name: agents.ask(name, Stocktake()) for name in agents.connected()})
    stores = await replies({name: each.ask(Stocktake()) for name, each in cluster.stores.items()})
    active = await replies({name: each.ask(Active()) for name, each in cluster.stores.items()})
    series = [each for listed in active.values() for each in listed]
    held = [*((name, each) for name, each in nodes.items() if not isinstance(each, Failure)), *stores.items()]
    return set(leaks.findings(held, series))
