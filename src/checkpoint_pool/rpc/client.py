"""Calls to the stores and the controller. Each call dials anew, so an idle host holds no connection to a store."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from checkpoint_pool.config import Config
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.rpc import wire
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.tls import ClusterKey
from checkpoint_pool.rpc.wire import Call, R

DIAL_LIMIT = 6
LONGEST_LINE = 64 << 20


def patiently(seconds: float) -> AsyncRetrying:
    """Repeats a call while its service is away, as it is during a restart."""
    return AsyncRetrying(
        retry=retry_if_exception_type(Unavailable), stop=stop_after_delay(seconds), wait=wait_fixed(0.5), reraise=True
    )


class Peer:
    def __init__(self, name: str, hosts: Sequence[str], port: int, key: ClusterKey) -> None:
        self.name = name
        self._hosts, self._port, self._key = hosts, port, key

    async def _dial(self) -> Channel:
        problem = ""
        for host in self._hosts:
            try:
                async with asyncio.timeout(DIAL_LIMIT):
                    streams = await asyncio.open_connection(host, self._port, ssl=self._key.client, limit=LONGEST_LINE)
                channel = Channel(*streams, self.name)
                channel.notice_dead_peer(dialled=True)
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

    async def ask(self, call: Call[R]) -> R:
        async with self.converse(call) as channel:
            return await channel.receive(wire.reply_type(call), call.limit)

    async def insist(self, call: Call[R], seconds: float = 15) -> R:
        return await patiently(seconds)(self.ask, call)


class Cluster:
    """The services that a host can call."""

    def __init__(self, config: Config, key: ClusterKey) -> None:
        self._config = config
        self.controller = Peer("the controller", config.controllers, config.controller_port, key)
        self.stores = {
            name: Peer(name, [config.stores[name].host or name], config.stores[name].port, key)
            for name in config.serving_stores
        }

    def store_of(self, pool: str) -> Peer:
        return self.stores[self._config.store_of(pool)]
