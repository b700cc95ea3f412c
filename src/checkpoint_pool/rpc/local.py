"""How a command calls the agent on its host. It does without asyncio, which is slow to import."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from typing import Any, BinaryIO

from checkpoint_pool import connect
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model import places
from checkpoint_pool.rpc import wire
from checkpoint_pool.rpc.wire import Call

_BUFFER = 64 << 10
"""For `get` of small files. Large blocks are read past it."""


class Conversation:
    def __init__(self, connection: socket.socket, stream: BinaryIO) -> None:
        self._connection = connection
        self.stream = stream

    def receive[R](self, kind: type[R]) -> R:
        return wire.value_of(self.stream.readline(), kind, "the agent")

    def receive_blob(self) -> bytes:
        size = self.receive(int)
        blob = self.stream.read(size)
        if len(blob) < size:
            raise Unavailable("the connection to the store broke: run the command again")
        return blob

    def send_blob(self, blob: bytes) -> None:
        self._connection.sendall(wire.value_line(len(blob)) + blob)


@contextmanager
def converse(call: Call[Any]) -> Iterator[Conversation]:
    connection = socket.socket(fileno=connect(str(places.AGENT_SOCKET)).detach())
    try:
        with connection, BufferedReader(connection.makefile("rb", 0), _BUFFER) as stream:
            with suppress(BrokenPipeError):  # A refusal can come before the request's end.
                connection.sendall(wire.request_line(call))
            yield Conversation(connection, stream)
    except ConnectionError as error:
        raise Unavailable(f"lost the connection to the agent ({error}): run the command again") from None


def ask[R](call: Call[R]) -> R:
    with converse(call) as conversation:
        return conversation.receive(wire.reply_type(call))
