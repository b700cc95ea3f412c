"""This machine's end of a connection to a guest's command server."""

import contextlib
import json
import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from checkpoint_pool.errors import Refused
from checkpoint_pool.lab.command_server import CHUNK, HEADER, Kind, frame


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    user: str
    stdin: Iterable[bytes]
    stdout: Callable[[bytes], object]
    stderr: Callable[[bytes], object]
    timeout: float | None


class PowerLost(Exception):
    pass


class ConnectionLost(Exception):
    pass


class TimedOut(Exception):
    pass


def _send(connection: socket.socket, command: Command) -> None:
    # The receiving side notices and reports a broken connection.
    with contextlib.suppress(OSError):
        connection.sendall(frame(Kind.START, json.dumps([command.user, list(command.argv)]).encode()))
        for data in command.stdin:
            for start in range(0, len(data), CHUNK):
                connection.sendall(frame(Kind.STDIN, data[start : start + CHUNK]))
        connection.sendall(frame(Kind.STDIN, b""))


def exchange(connection: socket.socket, power: int, command: Command) -> int:
    """Run the command and return its status. The descriptor `power` turns readable if the guest dies."""
    deadline = None if command.timeout is None else time.monotonic() + command.timeout
    events = select.poll()
    events.register(connection, select.POLLIN)
    events.register(power, select.POLLIN)

    def receive(size: int) -> bytes:
        data = b""
        while len(data) < size:
            left_ms = None if deadline is None else (deadline - time.monotonic()) * 1000
            if (left_ms is not None and left_ms <= 0) or not (ready := dict(events.poll(left_ms))):
                raise TimedOut
            if connection.fileno() not in ready:
                raise PowerLost
            try:
                more = connection.recv(size - len(data))
            except OSError as error:
                raise ConnectionLost from error
            if not more:
                raise ConnectionLost
            data += more
        return data

    # A reset on close overtakes unsent input, so the server always learns that it must end the command.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    threading.Thread(target=_send, args=(connection, command), daemon=True).start()
    try:
        while True:
            kind, size = HEADER.unpack(receive(HEADER.size))
            payload = receive(size)
            if kind == Kind.EXIT:
                return int(payload)
            if kind == Kind.REFUSED:
                raise Refused(payload.decode())
            (command.stdout if kind == Kind.STDOUT else command.stderr)(payload)
    finally:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
