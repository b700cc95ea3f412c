"""A light agent. It says to the controller and the store what the real one does, but mounts and watches nothing."""

import asyncio
from collections import Counter
from contextlib import suppress

from sim import filesystem
from sim.clock import dice
from sim.hosts import hosts

from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.probe import Probe, Stage
from checkpoint_pool.model.series import Verdict
from checkpoint_pool.rpc.agent_calls import Detach, Prove
from checkpoint_pool.rpc.controller_calls import Attend
from checkpoint_pool.rpc.health_calls import NodePulse, NodeVitals
from checkpoint_pool.rpc.link import Link
from checkpoint_pool.rpc.server import Routes
from checkpoint_pool.rpc.store_calls import Attached, Collect, Frozen, Release, Snapshot

PROBE_SECONDS = 0.5
FREEZE_SECONDS = 0.01

probes = Counter()
"""By node."""


class Agent:
    def __init__(self, cluster, node):
        self._cluster, self._node = cluster, node
        [self._store] = cluster.stores.values()

    async def serve(self, _):
        while True:
            await asyncio.sleep(2 * dice.random())
            with suppress(Unavailable):
                async with self._cluster.controller.converse(Attend(self._node)) as channel:
                    await Link(channel, Routes(self)).run(dialled=True)

    async def pulse(self, call: NodePulse):
        return NodeVitals([], {}, [])

    async def detach(self, call: Detach):
        pass

    async def prove(self, call: Prove):
        probes[self._node] += 1
        await asyncio.sleep(PROBE_SECONDS)
        return Probe(self._node, call.export.store, (Stage("integrity", PROBE_SECONDS),))

    async def prolog(self, hook):
        grant = await self._store.ask(Collect(hook.claim.identity, self._node, hook.restarts))
        await self._store.ask(Attached(grant.series.key, grant.series.epoch, self._node, (self._node,)))
        return grant

    def _volume(self, grant):
        return hosts[grant.export.store].subsystems[grant.export.name].volume

    def read(self, grant):
        return filesystem.read(self._volume(grant)).get("state")

    async def save(self, grant, state):
        filesystem.write(self._volume(grant), "state", state)
        async with self._store.converse(Snapshot(grant.series.key, grant.series.epoch, "save")) as store:
            await store.receive(type(None))
            await asyncio.sleep(FREEZE_SECONDS)
            await store.send(Frozen({}, FREEZE_SECONDS))
            await store.receive(type(None))
            await store.send(True)
            await store.receive(dict)

    async def epilog(self, grant):
        await self._store.ask(Release(grant.series.key, grant.series.epoch, Verdict("checkpoint")))
