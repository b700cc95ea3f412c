"""One end of a connection between services."""

import asyncio
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

from checkpoint_pool.errors import Refused, Unavailable
from checkpoint_pool.model.limits import LONGEST_REQUEST
from checkpoint_pool.rpc import wire

TOO_LARGE = "the request is too large: shorten its label, path or options"


class Channel:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, peer: str, longest: int = LONGEST_REQUEST
    ) -> None:
        self._reader, self._writer, self._longest = reader, writer, longest
        self.peer = peer
        self.sent = 0
        self._is_closed = False

    def credentials(self) -> tuple[int, int, int]:
        """The pid, uid and gid of the process at the other end of a Unix socket."""
        raw = self._writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return struct.unpack("iII", raw)

    def notice_dead_peer(self, dialled: bool) -> None:
        connection = self._writer.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in ((socket.TCP_KEEPIDLE, 5), (socket.TCP_KEEPINTVL, 2), (socket.TCP_KEEPCNT, 5)):
            connection.setsockopt(socket.IPPROTO_TCP, option, value)
        if dialled:
            # Not on the serving side, where it would also drop a slow reader of `get`.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 15_000)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (OSError, asyncio.IncompleteReadError) as error:
            raise Unavailable(f"lost the connection to {self.peer} ({str(error) or 'timed out'})") from None

    async def write(self, data: bytes) -> None:
        with self._talking():
            if self._is_closed:  # asyncio's TLS transport would raise AttributeError.
                raise BrokenPipeError("it is closed")
            self.sent += len(data)
            self._writer.write(data)
            await self._writer.drain()

    async def read(self) -> bytes:
        """What has arrived, or nothing at the end."""
        with self._talking():
            return await self._reader.read(1 << 20)

    async def line(self) -> bytes:
        """It may be longer than the reader's own limit, which also sets how far that reads ahead."""
        line, ended = bytearray(), False
        with self._talking():
            while not ended:
                piece, ended = await self._piece_of_line()
                line += piece
                if len(line) > self._longest:
                    raise Refused(TOO_LARGE)
        return bytes(line)

    async def _piece_of_line(self) -> tuple[bytes, bool]:
        try:
            return await self._reader.readuntil(), True
        except asyncio.IncompleteReadError as end:
            return end.partial, True
        except asyncio.LimitOverrunError as full:
            return await self._reader.readexactly(full.consumed), False

    async def send(self, value: object) -> None:
        await self.write(wire.value_line(value))

    async def receive[R](self, kind: type[R], limit: float | None = None) -> R:
        try:
            async with asyncio.timeout(limit):
                return wire.value_of(await self.line(), kind, self.peer)
        except TimeoutError:
            raise Unavailable(f"{self.peer} did not answer within {limit:g} s") from None

    async def send_blob(self, blob: bytes) -> None:
        await self.write(wire.value_line(len(blob)) + blob)

    async def receive_blob(self, longest: int) -> bytes:
        size = await self.receive(int)
        if not 0 <= size <= longest:
            raise Refused(TOO_LARGE)
        with self._talking():
            return await self._reader.readexactly(size)

    async def until_closed(self, limit: float | None = None) -> None:
        """Whoever sends to a slow reader waits here, since `close` drops what has not left within 30 s."""
        with suppress(Unavailable, TimeoutError):
            await asyncio.wait_for(self.read(), limit)

    def close(self) -> None:
        self._is_closed = True
        self._writer.close()


class _Feeder:
    def __init__(self, reader: asyncio.StreamReader, own: asyncio.StreamReader, closed: asyncio.Event) -> None:
        self._reader, self._own, self._closed = reader, own, closed

    def write(self, data: bytes) -> None:
        if self._closed.is_set():
            raise BrokenPipeError("it hung up")
        self._reader.feed_data(data)

    async def drain(self) -> None:
        pass

    def close(self) -> None:
        self._closed.set()
        self._reader.feed_eof()
        self._own.feed_eof()


def pair(server: str) -> tuple[Channel, Channel]:
    """The caller's and the server's end of a connection within one process. Nothing holds a writer back."""
    one, other, closed = asyncio.StreamReader(), asyncio.StreamReader(), asyncio.Event()
    return (
        Channel(one, cast(asyncio.StreamWriter, _Feeder(other, one, closed)), server),
        Channel(other, cast(asyncio.StreamWriter, _Feeder(one, other, closed)), "the caller"),
    )
