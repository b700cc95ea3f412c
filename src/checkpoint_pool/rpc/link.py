"""A standing connection over which either end calls the other."""

import asyncio
import itertools
import time
from collections.abc import Hashable
from contextlib import suppress

from msgspec import Struct

from checkpoint_pool.errors import Unavailable
from checkpoint_pool.rpc import wire
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.server import Routes

HEARTBEAT = 2
LINK_LIMIT = 20
"""Either end gives up a link that has been silent for so long."""


class Message(Struct, frozen=True):
    """A call, the reply with the same id, or, with id 0, a heartbeat."""

    id: int = 0
    line: bytes = b""
    reply: bool = False


class Link:
    def __init__(self, channel: Channel, routes: Routes) -> None:
        self._channel, self._routes = channel, routes
        self._ids = itertools.count(1)
        self._replies: dict[int, asyncio.Future[bytes]] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self.is_open = True
        self.heard = time.monotonic()

    async def run(self, dialled: bool) -> None:
        """Raises Unavailable when the link ends. The end that dialled sends heartbeats, and the other echoes them."""
        beating = asyncio.create_task(self._beat()) if dialled else None
        try:
            while True:
                message = await self._channel.receive(Message, LINK_LIMIT)
                self.heard = time.monotonic()
                if message.reply:
                    if (reply := self._replies.get(message.id)) and not reply.done():
                        reply.set_result(message.line)
                elif message.id:
                    self._answering.add(task := asyncio.create_task(self._answer(message)))
                    task.add_done_callback(self._answering.discard)
                elif not dialled:
                    await self._channel.send(message)
        finally:
            self.is_open = False
            if beating:
                beating.cancel()
            for reply in self._replies.values():
                if not reply.done():
                    reply.set_result(b"")

    async def _beat(self) -> None:
        with suppress(Unavailable):
            while True:
                await self._channel.send(Message())
                await asyncio.sleep(HEARTBEAT)

    async def _answer(self, message: Message) -> None:
        with suppress(Unavailable):
            await self._channel.send(Message(message.id, await self._routes.outcome(message.line, self._channel), True))

    async def exchange(self, line: bytes, limit: float | None, peer: str) -> bytes:
        """The line that answers a request. It is empty if the link has ended."""
        id_ = next(self._ids)
        reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._replies[id_] = reply
        try:
            async with asyncio.timeout(limit):
                if not self.is_open:
                    return b""
                await self._channel.send(Message(id_, line))
                return await reply
        except TimeoutError:
            raise Unavailable(f"{peer} did not answer within {limit:g} s") from None
        finally:
            del self._replies[id_]

    async def ask[R](self, call: wire.Call[R], peer: str, limit: float | None) -> R:
        return wire.value_of(await self.exchange(wire.request_line(call), limit, peer), wire.reply_type(call), peer)


class Links[K: Hashable]:
    """The links that others have dialled, each under the name that it gave."""

    def __init__(self) -> None:
        self.open: dict[K, Link] = {}
        self._arrivals: dict[K, asyncio.Event] = {}

    async def serve(self, name: K, link: Link) -> None:
        self.open[name] = link
        if arrival := self._arrivals.pop(name, None):
            arrival.set()
        try:
            await link.run(dialled=False)
        finally:
            if self.open.get(name) is link:
                del self.open[name]

    async def awaited(self, name: K, patience: float) -> Link | None:
        if name not in self.open and patience > 0:
            arrival = self._arrivals.setdefault(name, asyncio.Event())
            with suppress(TimeoutError):
                await asyncio.wait_for(arrival.wait(), patience)
        return self.open.get(name)

    def forget(self, name: K) -> None:
        self._arrivals.pop(name, None)
