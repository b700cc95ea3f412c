"""Runs in each guest, on the standard library alone, and starts the commands of `lab run`.

A connection carries one command, as frames: a kind, a length and that many bytes.
"""

import contextlib
import enum
import fcntl
import json
import os
import pwd
import select
import socket
import struct
import subprocess
import sys
import termios
import threading
from typing import IO

PORT = 700
CLIENT_ADDRESS = "198.18.0.1"
CHUNK = 1 << 16
HEADER = struct.Struct("!BI")

_USER_PATH = "/usr/local/bin:/usr/bin:/bin"
_ROOT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Kind(enum.IntEnum):
    START = 0
    STDIN = 1  # An empty one ends the input.
    STDOUT = 2
    STDERR = 3
    EXIT = 4
    REFUSED = 5


def frame(kind: Kind, payload: bytes) -> bytes:
    return HEADER.pack(kind, len(payload)) + payload


def _read_payload(incoming: IO[bytes]) -> bytes:
    header = incoming.read(HEADER.size)
    return incoming.read(HEADER.unpack(header)[1]) if len(header) == HEADER.size else b""


def _start(argv: list[str], account: pwd.struct_passwd) -> subprocess.Popen[bytes]:
    # Without a change of user, subprocess can use vfork, which is much cheaper under emulation.
    other = account.pw_uid != os.getuid()
    return subprocess.Popen(
        argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=account.pw_dir,
        env={
            "HOME": account.pw_dir,
            "USER": account.pw_name,
            "LOGNAME": account.pw_name,
            "SHELL": account.pw_shell,
            "PATH": _ROOT_PATH if account.pw_uid == 0 else _USER_PATH,
            "LANG": "C.UTF-8",
        },
        user=account.pw_uid if other else None,
        group=account.pw_gid if other else None,
        extra_groups=os.getgrouplist(account.pw_name, account.pw_gid) if other else None,
        start_new_session=True,
        umask=0o022,
    )


def _feed(incoming: IO[bytes], stdin: IO[bytes]) -> None:
    with contextlib.suppress(OSError), stdin:
        while payload := _read_payload(incoming):
            stdin.write(payload)
            stdin.flush()


def _relay(connection: socket.socket, pid: int, pipes: dict[int, Kind]) -> None:
    """Pass on output until the process exits, which may be long before its children close the pipes."""
    with open(os.pidfd_open(pid), "rb", buffering=0) as exited:
        events = select.poll()
        events.register(connection, select.POLLRDHUP)
        for descriptor in (exited.fileno(), *pipes):
            events.register(descriptor, select.POLLIN)
        while exited.fileno() not in (ready := dict(events.poll())):
            if connection.fileno() in ready:
                raise ConnectionResetError
            for pipe in ready:
                if data := os.read(pipe, CHUNK):
                    connection.sendall(frame(pipes[pipe], data))
                else:
                    events.unregister(pipe)
    for pipe, kind in pipes.items():
        if waiting := int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder):
            connection.sendall(frame(kind, os.read(pipe, waiting)))


def _discard(pipes: dict[int, Kind]) -> None:
    """Keep reading for children left in the background, whom a closed pipe would kill."""
    events = select.poll()
    for pipe in pipes:
        events.register(pipe, select.POLLIN)
    remaining = len(pipes)
    while remaining:
        for pipe, _ in events.poll():
            if not os.read(pipe, CHUNK):
                events.unregister(pipe)
                remaining -= 1


def _supervise(connection: socket.socket, incoming: IO[bytes], process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    assert process.stdout
    assert process.stderr
    feeder = threading.Thread(target=_feed, args=(incoming, process.stdin), daemon=True)
    feeder.start()
    with process.stdout, process.stderr:
        pipes = {process.stdout.fileno(): Kind.STDOUT, process.stderr.fileno(): Kind.STDERR}
        try:
            _relay(connection, process.pid, pipes)
        except OSError:
            os.killpg(process.pid, 9)
        status = process.wait()
        with contextlib.suppress(OSError):
            connection.sendall(frame(Kind.EXIT, str(status).encode()))
        _discard(pipes)
    feeder.join()


def serve(connection: socket.socket) -> None:
    with contextlib.suppress(OSError), connection, connection.makefile("rb") as incoming:
        if not (payload := _read_payload(incoming)):
            return
        user, argv = json.loads(payload)
        try:
            process = _start(argv, pwd.getpwnam(user))
        except KeyError:
            connection.sendall(frame(Kind.REFUSED, f"it has no account {user!r}".encode()))
        except ValueError as error:
            connection.sendall(frame(Kind.REFUSED, str(error).encode()))
        except OSError as error:
            status = b"127" if isinstance(error, FileNotFoundError) else b"126"
            message = os.fsencode(f"{error.filename}: {error.strerror}\n")
            connection.sendall(frame(Kind.STDERR, message) + frame(Kind.EXIT, status))
        else:
            _supervise(connection, incoming, process)
        # Closing with unread input would reset the connection, and might lose the exit status.
        while incoming.read(CHUNK):
            pass


def main() -> None:
    with socket.create_server(("", PORT), backlog=128) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while True:
            connection, (peer, _) = listener.accept()
            # Anyone else is a user of some guest, who must not become root here.
            if peer == CLIENT_ADDRESS:
                threading.Thread(target=serve, args=(connection,), daemon=True).start()
            else:
                connection.close()


if __name__ == "__main__":
    main()
