"""Checkpoint volumes for Slurm jobs.

This file needs only the standard library of Python 3.9, so it can be copied into any environment.
"""

from __future__ import annotations

# Importing `socket` and `json` themselves would take longer than all else here.
import _json
import _socket
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["Failure", "save"]

AGENT_SOCKET = "/run/checkpoint-pool/agent.sock"
_PATIENCE = 15.0


class Failure(Exception):
    """A request failed. The message says what failed, why, and what to do."""


def save(label: str = "", *, wait: bool = False) -> str:
    """Makes what is in $CHECKPOINT_DIR a checkpoint, and returns its REF, such as `812@3`.

    Close or flush your files first. When this returns, the checkpoint survives the loss of the node.
    With `wait`, it also has its checksums and, in a pool with two copies, its second.
    Raises `Failure` when no checkpoint was made.
    """
    directory = os.environ.get("CHECKPOINT_DIR")
    if not directory:
        raise Failure(
            "there is nothing to save: $CHECKPOINT_DIR is not set. Submit the job with --checkpoint-pool=NAME"
        )
    return str(request(AGENT_SOCKET, "Save", directory=directory, label=label, wait=wait))


def connect(path: str, deadline: float | None = None) -> _socket.socket:
    """Connects to a service on this host, and waits a little for one that is restarting."""
    deadline = min(time.monotonic() + _PATIENCE, deadline or float("inf"))
    while True:
        connection = _socket.socket(_socket.AF_UNIX)
        try:
            connection.connect(path)
            return connection
        except OSError as error:
            connection.close()
            if time.monotonic() > deadline or not os.path.isdir(os.path.dirname(path)):
                service = "sckpt-" + os.path.basename(path).split(".")[0]
                raise Failure(
                    f"{service} is not running on this host ({error.strerror}): ask an administrator to start it"
                ) from None
            time.sleep(0.2)


def request(path: str, op: str, deadline: float | None = None, **fields: object) -> Any:
    """One call to a service on this host. `deadline` is on the monotonic clock."""
    connection = connect(path, deadline)
    reply = b""
    try:
        connection.settimeout(deadline and max(deadline - time.monotonic(), 0.1))
        try:  # noqa: SIM105, since contextlib is slow to import.
            connection.sendall(_as_json({"v": 1, "op": op, **fields}).encode() + b"\n")
        except BrokenPipeError:  # A refusal can come before the request's end.
            pass
        while not reply.endswith(b"\n"):
            received = connection.recv(65536)
            if not received:
                raise ConnectionError("it stopped")
            reply += received
    except OSError as error:
        raise Failure(f"the checkpoint service on this host did not answer ({error}): try again") from None
    finally:
        connection.close()
    return _value_of(reply)


def _as_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_as_json(name)}:{_as_json(each)}" for name, each in value.items()) + "}"
    if isinstance(value, str):
        return _json.encode_basestring_ascii(value)
    if type(value) in (bool, int):
        return str(value).lower()
    import json

    return json.dumps(value)


def _value_of(reply: bytes) -> Any:
    try:
        if reply == b'{"ok":null}\n':
            return None
        if reply.startswith(b'{"ok":"'):
            return _json.scanstring(reply.decode(), len('{"ok":"'))[0]
        import json

        frame = json.loads(reply)
        if "error" in frame:
            raise Failure(frame["message"])
        return frame["ok"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise Failure(
            f"cannot read what the checkpoint service on this host sent ({reply[:40]!r}): tell an administrator"
        ) from None
