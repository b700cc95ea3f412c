"""The protocol. A connection carries one call, as lines of JSON.

The caller sends `{"v": 2, "op": ...}`. Every later line, in either direction, is `{"ok": ...}` or
`{"error": KIND, "message": ...}`. A blob is an `ok` line that gives its length, followed by its bytes.
"""

from typing import Any, ClassVar, cast, get_args

import msgspec

from checkpoint_pool.errors import Failure, Refused, Unavailable, Verifying

VERSION = 2

MALFORMED = (msgspec.DecodeError, UnicodeError, RecursionError)
"""All that decoding raises."""


_ERRORS: dict[str, type[Failure]] = {kind.__name__: kind for kind in (Failure, Refused, Unavailable, Verifying)}


class Call[R](msgspec.Struct, frozen=True, kw_only=True, tag=True, tag_field="op"):
    """A request whose reply is an `R`. Every call can be repeated."""

    limit: ClassVar[float | None] = 60
    """How long a caller waits for the reply. A peer that has died is noticed in any case."""
    oldest: ClassVar[int] = VERSION
    """The oldest version that is answered. Users' own copies of `save()`, and the hooks, speak version 1."""
    v: int = VERSION


class Heading(msgspec.Struct, frozen=True):
    v: int
    op: str


class _Frame(msgspec.Struct, frozen=True):
    ok: msgspec.Raw = msgspec.Raw(b"null")
    error: str | None = None
    message: str = ""


def reply_type[R](call: Call[R]) -> type[R]:
    return cast(type[R], get_args(cast(Any, call).__orig_bases__[0])[0])


def request_line(call: Call[Any]) -> bytes:
    return msgspec.json.encode(call) + b"\n"


def value_line(value: object) -> bytes:
    return msgspec.json.encode({"ok": value}) + b"\n"


def error_line(error: Failure) -> bytes:
    message = str(error).encode(errors="backslashreplace").decode()
    kind = next(kind.__name__ for kind in type(error).__mro__ if kind.__name__ in _ERRORS)
    return msgspec.json.encode({"error": kind, "message": message}) + b"\n"


def value_of[R](line: bytes, kind: type[R], peer: str) -> R:
    if not line.endswith(b"\n"):
        raise Unavailable(f"{peer} closed the connection")
    try:
        frame = msgspec.json.decode(line, type=_Frame)
        if frame.error:
            raise _ERRORS.get(frame.error, Failure)(frame.message)
        return msgspec.json.decode(frame.ok, type=kind)
    except MALFORMED as error:
        raise Failure(f"cannot read what {peer} sent ({error}): run the same release everywhere") from None
