"""Calls to the stores and the controller. Each call dials anew, so an idle host holds no connection to a store."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from checkpoint_pool.config import Config
from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.rpc import wire
from checkpoint_pool.rpc.channel import Channel, pair
from checkpoint_pool.rpc.tls import ClusterKey
from checkpoint_pool.rpc.wire import Call

DIAL_LIMIT = 6


def patiently(seconds: float) -> AsyncRetrying:
    """Repeats a call while its service is away, as it is during a restart."""
    return AsyncRetrying(
        retry=retry_if_exception_type(Unavailable), stop=stop_after_delay(seconds), wait=wait_fixed(0.5), reraise=True
    )


class Peer:
    def __init__(self, name: str, hosts: Sequence[str], port: int, key: ClusterKey) -> None:
        self.name = name
        self._hosts, self._port, self._key = list(hosts), port, key

    async def _dial(self) -> Channel:
        problem = "it serves no pool in this host's configuration"
        for host in list(self._hosts):
            try:
                async with asyncio.timeout(DIAL_LIMIT):
                    streams = await asyncio.open_connection(host, self._port, ssl=self._key.client)
                channel = Channel(*streams, self.name)
                channel.notice_dead_peer(dialled=True)
                self._hosts.sort(key=lambda each: each != host)
                return channel
            except ssl.SSLCertVerificationError:
                problem = "it has another cluster key"
            except OSError as error:
                plain = not isinstance(error, ssl.SSLError) and (error.errno or 0) > 0
                problem = os.strerror(error.errno or 0).lower() if plain else str(error) or "timed out"
        raise Unavailable(f"cannot reach {self.name} ({problem})")

    @asynccontextmanager
    async def converse(self, call: Call[Any]) -> AsyncIterator[Channel]:
        channel = await self._dial()
        try:
            await channel.write(wire.request_line(call))
            yield channel
        finally:
            channel.close()

    async def ask[R](self, call: Call[R]) -> R:
        async with self.converse(call) as channel:
            return await channel.receive(wire.reply_type(call), call.limit)

    async def insist[R](self, call: Call[R], seconds: float = 15) -> R:
        return await patiently(seconds)(self.ask, call)


class Itself(Peer):
    """A service's calls to itself take the same path as those to its like, without the network."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.answer: Callable[[Channel], Awaitable[None]]
        self._answering: set[asyncio.Task[None]] = set()

    async def _dial(self) -> Channel:
        ours, theirs = pair(self.name)

        async def answer() -> None:
            with suppress(Unavailable):
                await self.answer(theirs)
            theirs.close()

        self._answering.add(task := asyncio.create_task(answer()))
        task.add_done_callback(self._answering.discard)
        return ours


async def outcomes[K, R](asking: Mapping[K, Awaitable[R]]) -> dict[K, R | Failure]:
    """Waits for all of them at once."""

    async def outcome(reply: Awaitable[R]) -> R | Failure:
        try:
            return await reply
        except Failure as failure:
            return failure

    return dict(zip(asking, await asyncio.gather(*map(outcome, asking.values())), strict=True))


async def replies[K, R](asking: Mapping[K, Awaitable[R]]) -> dict[K, R]:
    """The first failure is raised only when none is still under way."""
    found = {}
    for key, outcome in (await outcomes(asking)).items():
        if isinstance(outcome, Failure):
            raise outcome
        found[key] = outcome
    return found


class Cluster:
    """The services that a host can call."""

    def __init__(self, config: Config, key: ClusterKey) -> None:
        self._config, self._key = config, key
        self.controller = Peer("the controller", config.controllers, config.controller_port, key)
        self.stores = {
            name: Peer(name, [config.stores[name].host or name], config.stores[name].port, key)
            for name in config.serving_stores
        }

    def store(self, name: str) -> Peer:
        """Records may name one that has left the configuration."""
        return self.stores.get(name) or Peer(name, [], 0, self._key)

    def stores_of(self, pool: str) -> dict[str, Peer]:
        return {name: self.stores[name] for name in self._config.pool(pool).stores}

    def over_fabrics(self, name: str) -> Peer:
        """For bulk data. The management network is the last resort."""
        store = self._config.stores[name]
        return Peer(name, [*store.fabrics.values(), store.host or name], store.port, self._key)
