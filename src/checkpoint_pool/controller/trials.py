"""Has each node mount an empty volume from each of its stores, with the probe that recovery uses."""

import asyncio
import secrets
import uuid
from collections.abc import Mapping, Sequence

from checkpoint_pool.config import Config
from checkpoint_pool.controller.agents import Agents
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.checkup import Facts, Finding
from checkpoint_pool.model.load import Load
from checkpoint_pool.rpc.agent_calls import Prove
from checkpoint_pool.rpc.client import Cluster, Peer, outcomes
from checkpoint_pool.rpc.holder_calls import Clone, HandOut, Order, Provide
from checkpoint_pool.rules import capacity, cluster_findings

AT_ONCE = 128


async def run(
    config: Config, cluster: Cluster, agents: Agents, loads: Mapping[str, Mapping[str, Load]], hosts: Sequence[Facts]
) -> list[Finding]:
    async def at(store: str) -> list[Finding]:
        pools = (
            name for name, load in loads[store].items() if not capacity.obstacle(load, config.pool(name), 0, False)
        )
        pool, nodes = next(pools, None), tuple(each.host for each in hosts if _is_ready(each, store))
        found = []
        try:
            for first in range(0, len(nodes), AT_ONCE):
                if pool:
                    found += await _try(config, cluster.store(store), agents, pool, nodes[first : first + AT_ONCE])
        except Failure as failure:
            problem = f"the store cannot export a volume of pool {pool}: {failure}"
            found.append(Finding("probe", problem, "See there: journalctl -u sckpt-store", (store,)))
        return found

    return [each for found in await asyncio.gather(*map(at, loads)) for each in found]


def _is_ready(facts: Facts, store: str) -> bool:
    """A fault that is known already would only be found again, and slowly."""
    ways = [each for each in facts.ways if each.store == store]
    faulty = facts.shim or facts.multipath_off or any(each.fault for each in ways)
    return facts.role == "node" and bool(ways) and not faulty


async def _try(config: Config, store: Peer, agents: Agents, pool: str, nodes: tuple[str, ...]) -> list[Finding]:
    """No series wants the volume, so the store removes it once this hangs up."""
    name = f"probe-{secrets.token_hex(3)}"
    clone = Clone(name=name, origin=None, size=config.pool(pool).size, uuid=str(uuid.uuid4()), nodes=nodes)
    async with store.converse(Provide(pool, Order(store.name, "doctor"), [clone])) as channel:
        await channel.receive(list[int], Provide.limit)
        [export] = await store.ask(HandOut(pool, {name: None}, nodes))
        probes = await outcomes({node: agents.ask(node, Prove(export)) for node in nodes})
    found = []
    for node, probe in probes.items():
        if isinstance(probe, Failure):
            found.append(Finding("probe", str(probe), "See there: journalctl -u sckpt-agent", (node,)))
        else:
            found += cluster_findings.of_probe(probe, config)
    return found
