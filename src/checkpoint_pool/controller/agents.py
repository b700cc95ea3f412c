"""The agents' standing connections, and orders over them."""

import time
from asyncio import sslproto

from checkpoint_pool.errors import Unavailable
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.controller_calls import Attend
from checkpoint_pool.rpc.link import Link, Links
from checkpoint_pool.rpc.server import Routes
from checkpoint_pool.rpc.wire import Call

RECONNECT = 8
"""How long an agent takes to come back after it or the controller was restarted."""
TLS_BUFFER = 32 << 10


def shrink_tls_buffers() -> None:
    """For this whole process. asyncio gives each connection 256 KiB, and every node keeps one open."""
    sslproto.SSLProtocol.max_size = TLS_BUFFER


class Agents:
    def __init__(self) -> None:
        self._links: Links[str] = Links()
        self._latest: dict[str, Link] = {}
        self._started = time.monotonic()

    def silence(self, node: str) -> float:
        return time.monotonic() - (self._latest[node].heard if node in self._latest else self._started)

    def silences(self) -> dict[str, float]:
        """Of every agent that has ever spoken to this controller."""
        return {node: self.silence(node) for node in self._latest}

    def connected(self) -> list[str]:
        return list(self._links.open)

    async def attend(self, call: Attend, channel: Channel) -> None:
        self._latest[call.node] = Link(channel, Routes())
        await self._links.serve(call.node, self._latest[call.node])

    async def link(self, node: str) -> Link:
        link = await self._links.awaited(node, RECONNECT if self.silence(node) < 2 * RECONNECT else 0)
        if link is None:
            raise Unavailable(f"sckpt-agent on {node} is not connected")
        return link

    async def ask[R](self, node: str, call: Call[R]) -> R:
        return await (await self.link(node)).ask(call, f"sckpt-agent on {node}", call.limit)
