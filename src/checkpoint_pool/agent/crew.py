"""A node's link to the other nodes of its run, by way of the series' home."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from checkpoint_pool.agent.record import Record
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.rpc import wire
from checkpoint_pool.rpc.client import Peer
from checkpoint_pool.rpc.crew_calls import Join, PassOn
from checkpoint_pool.rpc.link import Link
from checkpoint_pool.rpc.server import Routes
from checkpoint_pool.rpc.wire import Call

REDIAL = 0.5
PATIENCE = 3


class Crew:
    def __init__(self, record: Record, home: Peer) -> None:
        self._record, self._home = record, home
        self._link: Link | None = None
        self._settled = asyncio.Event()
        self._problem: Failure = Unavailable(f"cannot reach {home.name}")

    async def attend(self, routes: Routes) -> None:
        """Until the run is over."""
        series = self._record.series
        while True:
            try:
                async with self._home.converse(Join(series.key, series.epoch, self._record.node)) as channel:
                    await channel.receive(type(None), Join.limit)
                    self._link = Link(channel, routes)
                    self._settled.set()
                    await self._link.run(dialled=True)
            except Refused as over:
                self._problem, self._link = over, None
                return self._settled.set()
            except Failure as failure:
                self._problem, self._link = failure, None
                self._settled.clear()
            await asyncio.sleep(REDIAL)

    async def outcomes[R](
        self, nodes: Sequence[str], call: Call[R], limit: float | None = None
    ) -> dict[str, R | Failure]:
        """Raises when it is the home that fails, and not a node."""
        if not nodes:
            return {}
        with suppress(TimeoutError):
            await asyncio.wait_for(self._settled.wait(), PATIENCE)
        if self._link is None:
            raise type(self._problem)(str(self._problem))
        series, limit = self._record.series, limit or call.limit
        passing = PassOn(series.key, series.epoch, tuple(nodes), wire.request_line(call), limit)
        found: dict[str, R | Failure] = {}
        for node, line in (await self._link.ask(passing, self._home.name, limit and limit + PATIENCE)).items():
            try:
                found[node] = wire.value_of(line, wire.reply_type(call), f"sckpt-agent on {node}")
            except Failure as failure:
                found[node] = failure
        return found

    async def ask[R](self, nodes: Sequence[str], call: Call[R], limit: float | None = None) -> dict[str, R]:
        found = {}
        for node, outcome in (await self.outcomes(nodes, call, limit)).items():
            if isinstance(outcome, Failure):
                raise outcome
            found[node] = outcome
        return found

    async def ask_leader[R](self, call: Call[R]) -> R:
        leader = self._record.run.node
        return (await self.ask([leader], call))[leader]
