"""The agents' standing connections, and orders over them."""

import asyncio
import itertools
import time
from contextlib import suppress
from dataclasses import dataclass, field

from checkpoint_pool.errors import Unavailable
from checkpoint_pool.rpc import wire
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.controller_calls import LINK_LIMIT, Attend, Message
from checkpoint_pool.rpc.wire import Call, R

RECONNECT = 8
"""How long an agent takes to come back after it or the controller was restarted."""


@dataclass
class _Link:
    channel: Channel
    replies: dict[int, asyncio.Future[bytes]] = field(default_factory=dict)


class Agents:
    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}
        self._ids = itertools.count(1)
        self._arrival = asyncio.Condition()
        self._started = time.monotonic()
        self.heard: dict[str, float] = {}
        """When each agent last spoke, on the monotonic clock."""

    def silence(self, node: str) -> float:
        return time.monotonic() - self.heard.get(node, self._started)

    def connected(self) -> list[str]:
        return list(self._links)

    async def attend(self, call: Attend, channel: Channel) -> None:
        link = self._links[call.node] = _Link(channel)
        async with self._arrival:
            self._arrival.notify_all()
        try:
            while True:
                self.heard[call.node] = time.monotonic()
                message = await channel.receive(Message, LINK_LIMIT)
                if not message.id:
                    await channel.send(message)
                elif (reply := link.replies.get(message.id)) and not reply.done():
                    reply.set_result(message.line)
        finally:
            if self._links.get(call.node) is link:
                del self._links[call.node]
            for reply in link.replies.values():
                if not reply.done():
                    reply.set_result(b"")

    async def ask(self, node: str, call: Call[R]) -> R:
        if node not in self._links and self.silence(node) < 2 * RECONNECT:
            with suppress(TimeoutError):
                async with asyncio.timeout(RECONNECT), self._arrival:
                    await self._arrival.wait_for(lambda: node in self._links)
        if node not in self._links:
            raise Unavailable(f"sckpt-agent on {node} is not connected")
        link, id_ = self._links[node], next(self._ids)
        reply = link.replies[id_] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(call.limit):
                await link.channel.send(Message(id_, wire.request_line(call)))
                return wire.value_of(await reply, wire.reply_type(call), f"sckpt-agent on {node}")
        except TimeoutError:
            raise Unavailable(f"sckpt-agent on {node} did not answer within {call.limit:g} s") from None
        finally:
            del link.replies[id_]
