"""Has nodes of each partition prove that they can read a job's checkpoint."""

import asyncio
from collections.abc import Hashable, Mapping, Sequence

from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.probe import Export, Probe, Stage
from checkpoint_pool.model.series import Series
from checkpoint_pool.rpc.agent_calls import Prove
from checkpoint_pool.rpc.client import replies
from checkpoint_pool.rpc.store_calls import OpenProbe
from checkpoint_pool.rules.placement import PROBED_AT_ONCE

SHARING_PATIENCE = 10


class Probes:
    """Jobs that recover together, as a rack's do, would prove the same paths at the same time."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._under_way: dict[Hashable, asyncio.Future[dict[str, Probe]]] = {}

    async def of(self, series: Series, candidates: Mapping[str, Sequence[str]]) -> dict[str, Probe]:
        """Only a round in which every node passed is shared, since a failure may lie in the other job's checkpoint."""
        stores = frozenset(each.store for each in series.run.volumes) if series.run else None
        nodes = tuple(tuple(names) for names in candidates.values())
        paths = (series.pool, series.home, stores, nodes, series.detour.excluded)
        if other := self._under_way.get(paths):
            await asyncio.wait([other], timeout=SHARING_PATIENCE)
            found = other.result() if other.done() else {}
            if found and not any(each.failed for each in found.values()):
                return found
            return await _probe(self._world, series, candidates)
        ours = self._under_way[paths] = asyncio.get_running_loop().create_future()
        found = {}
        try:
            found = await _probe(self._world, series, candidates)
        finally:
            del self._under_way[paths]
            ours.set_result(found)
        return found


async def _probe(world: World, series: Series, candidates: Mapping[str, Sequence[str]]) -> dict[str, Probe]:
    """`candidates` has the nodes of each partition, in order. Probing stops at the first few with one that works."""
    nodes = tuple(dict.fromkeys(node for names in candidates.values() for node in names))
    if not nodes:
        return {}
    results: dict[str, asyncio.Task[Probe]] = {}
    call = OpenProbe(series.key, series.epoch, nodes, await world.unreachable(series.pool, nodes))
    async with world.store(series).converse(call) as store:
        exports = await store.receive(list[Export], 180)

        async def work_through(names: Sequence[str]) -> None:
            suspects = [name for name in names if name in series.detour.excluded]
            for end in range(
                len(suspects) + PROBED_AT_ONCE, len(names) + PROBED_AT_ONCE + len(suspects), PROBED_AT_ONCE
            ):
                for node in set(names[:end]) - results.keys():
                    results[node] = asyncio.create_task(_prove(world, node, exports))
                if not all(each.failed for each in await asyncio.gather(*(results[node] for node in names[:end]))):
                    return

        await asyncio.gather(*map(work_through, candidates.values()))
    return {node: results[node].result() for node in nodes if node in results}


async def _prove(world: World, node: str, exports: Sequence[Export]) -> Probe:
    """The worst of its probes, since it may get any rank."""
    try:
        found = await replies({each.store: world.agents.ask(node, Prove(each)) for each in exports})
    except Failure as failure:
        return Probe(node, exports[0].store, (Stage("resolve", 0, str(failure)),))
    return max(found.values(), key=lambda each: (each.failed is not None, len(each.dead_fabrics)))
