"""Answers calls. A handler runs to its end even when its caller has gone."""

import asyncio
import inspect
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, get_args

import msgspec

from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model.limits import CONNECTIONS_PER_USER, LONGEST_LOCAL_REQUEST, LONGEST_REQUEST
from checkpoint_pool.rpc import wire
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.tls import ClusterKey

log = logging.getLogger(__name__)

Handler = Callable[..., Awaitable[object]]
Answer = Callable[[Channel], Awaitable[None]]
HooksUid = Callable[[], Awaitable[int]]

_BUSY = f"you have {CONNECTIONS_PER_USER} requests under way on this host, which is the limit: wait for some to end"


class Relayed:
    """What a handler returns when it has passed on another service's reply."""


class Routes:
    """Each public method with a `call` parameter handles the calls of that type. It may also take the `channel`."""

    def __init__(self, *parts: object) -> None:
        self._routes: dict[str, tuple[type[wire.Call[Any]], Handler, bool]] = {}
        for part in parts:
            for name, member in inspect.getmembers(type(part), inspect.isfunction):
                if not name.startswith("_") and "call" in getattr(member, "__annotations__", ()):
                    hints = member.__annotations__
                    for call in get_args(hints["call"]) or [hints["call"]]:
                        self._routes[call.__name__] = (call, getattr(part, name), "channel" in hints)

    async def outcome(self, line: bytes, channel: Channel) -> bytes:
        """The line that answers a request."""
        try:
            try:
                heading = msgspec.json.decode(line, type=wire.Heading)
                if (
                    heading.op not in self._routes
                    or not self._routes[heading.op][0].oldest <= heading.v <= wire.VERSION
                ):
                    raise Refused(
                        f"this service speaks version {wire.VERSION} of the protocol, and has no call "
                        f"{heading.op[:40]!r} of version {heading.v}: run the same release everywhere"
                    )
                kind, handler, converses = self._routes[heading.op]
                call = msgspec.json.decode(line, type=kind)
            except wire.MALFORMED as error:
                raise Refused(f"the request is malformed: {error}") from None
            reply = await (handler(call, channel) if converses else handler(call))
            return b"" if isinstance(reply, Relayed) else wire.value_line(reply)
        except Failure as failure:
            return wire.error_line(failure)
        except Exception as error:
            log.exception("a call failed")
            return wire.error_line(Failure(f"the service failed ({error!r}): its journal has the details"))

    async def answer(self, channel: Channel) -> None:
        try:
            async with asyncio.timeout(30):
                line = await channel.line()
        except Refused as error:
            return await channel.write(wire.error_line(error))
        if line and (reply := await self.outcome(line, channel)):
            await channel.write(reply)


async def listen(port: int, key: ClusterKey, answer: Answer) -> asyncio.Server:
    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        channel = Channel(reader, writer, "the caller")
        with suppress(Unavailable, OSError, AttributeError):  # A caller that has gone has no socket.
            channel.notice_dead_peer(dialled=False)
            await answer(channel)
        channel.close()

    try:
        # The large limit reads ahead while a copy's disk stalls. Its sender gives up on a window that stays shut.
        return await asyncio.start_server(
            accept, port=port, ssl=key.server, limit=LONGEST_REQUEST, backlog=4096, ssl_handshake_timeout=20
        )
    except OSError as error:
        raise Failure(f"cannot listen on port {port}: {error.strerror}. Configure another") from None


async def _only_root() -> int:
    return 0


async def listen_locally(path: Path, answer: Answer, hooks_uid: HooksUid = _only_root) -> asyncio.Server:
    """Anyone may connect. Handlers learn from the kernel who it is. Root and the hooks' account have no limit."""
    accept = partial(_accept_locally, answer, hooks_uid, Counter())
    server = await asyncio.start_unix_server(accept, path, limit=LONGEST_LOCAL_REQUEST, backlog=1024)
    path.chmod(0o666)
    return server


async def _accept_locally(
    answer: Answer, hooks_uid: HooksUid, users: Counter[int], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    channel = Channel(reader, writer, "the caller", LONGEST_LOCAL_REQUEST)
    uid = channel.credentials()[1]
    users[uid] += 1
    try:
        with suppress(Unavailable, OSError):
            if uid and users[uid] > CONNECTIONS_PER_USER and uid != await hooks_uid():
                await channel.write(wire.error_line(Unavailable(_BUSY)))
            else:
                await answer(channel)
            # A reply that is not read keeps its connection open, so that still counts.
            channel.close()
            await writer.wait_closed()
    finally:
        users[uid] -= 1
        channel.close()
