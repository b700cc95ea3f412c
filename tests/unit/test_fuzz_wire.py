"""Requests and replies, at the services and at the clients that do without them."""

import asyncio
import io
import json
from contextlib import suppress

import pytest
from hypothesis import strategies as st
from unit.fuzzing import fuzz, mutated

import checkpoint_pool
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.rpc import local, server, tls, wire
from checkpoint_pool.rpc import user_calls as calls
from checkpoint_pool.rpc.channel import pair

REF = Ref("812", 3)
PIECES = [b"{", b"}", b'{"a":', b'"x":[', b"null", b"1e999", b"\\ud800", b"true"]
REQUESTS = mutated(
    *map(wire.request_line, [calls.Fetch(REF, b"a/b"), calls.Resize(REF, 5), calls.Extend(REF, 9)]), pieces=PIECES
)
REPLIES = mutated(
    wire.value_line(REF), wire.value_line(2) + b"ab", wire.error_line(Refused("no")), b"[]\n", pieces=PIECES
)


class Mirror:
    async def echo(self, call: calls.Fetch | calls.Resize | calls.Extend):
        return call.ref


ROUTES = server.Routes(Mirror())


def outcome(line):
    return wire.value_of(asyncio.run(ROUTES.outcome(line, None)), Ref, "the service")


@fuzz(line=REQUESTS, examples=100)
def test_a_request_is_answered_or_refused(line):
    with suppress(Refused):
        assert len(outcome(line).series) <= 64


@pytest.mark.parametrize("call", [calls.Fetch(Ref("a" * 65)), calls.Extend(REF, -1), calls.Resize(REF, 1 << 63)])
def test_what_no_command_would_send_is_refused(call):
    with pytest.raises(Refused, match="malformed"):
        outcome(wire.request_line(call))


@fuzz(path=st.binary(), number=st.none() | st.integers(0, 10**9 - 1), text=st.text())
def test_requests_and_errors_arrive_as_they_were_sent(path, number, text):
    assert outcome(wire.request_line(calls.Fetch(Ref(text[:64], number), path))) == Ref(text[:64], number)
    fields = {"text": text, "within": {text: number or 0}, "flag": True, "seconds": 0.5, "none": None, "list": [text]}
    assert json.loads(checkpoint_pool._as_json(fields)) == fields
    for read in (checkpoint_pool._value_of, lambda line: wire.value_of(line, str, "it")):
        assert read(wire.value_line(text)) == text
        with pytest.raises(Failure) as caught:
            read(wire.error_line(Unavailable(text)))
        assert str(caught.value) == text


@fuzz(line=REPLIES, examples=150)
def test_a_reply_is_read_or_is_a_failure(line):
    with suppress(Failure):
        assert isinstance(wire.value_of(line, Ref, "it").series, str)
    with suppress(Failure):
        checkpoint_pool._value_of(line)
        assert b"ok" in line.replace(b"\0", b"")


@pytest.mark.parametrize("line", [b'{"message": "\xff"}\n', b'{"ok": ' + b"[" * 100_000 + b"\n"], ids=["bytes", "deep"])
def test_a_reply_that_breaks_the_decoder_is_a_failure(line):
    for read in (checkpoint_pool._value_of, lambda line: wire.value_of(line, str, "it")):
        with pytest.raises(Failure, match="cannot read what"):
            read(line)


@fuzz(data=mutated(wire.value_line(2) + b"ab"), examples=50)
def test_a_blob_is_whole_or_is_a_failure(data):
    async def receive():
        sender, receiver = pair("it")
        await sender.write(data)
        sender.close()
        return await receiver.receive_blob(100)

    for read in (
        lambda: asyncio.run(receive()),
        local.Conversation(None, io.BufferedReader(io.BytesIO(data))).receive_blob,
    ):
        with suppress(Failure):
            assert len(read()) == wire.value_of(data.partition(b"\n")[0] + b"\n", int, "it")


@fuzz(content=mutated(b"-----BEGIN PRIVATE KEY-----\na\n-----END CERTIFICATE-----\n" * 2))
def test_the_keys_of_a_key_file_can_be_written_back(content):
    found = tls.generations(content)
    assert tls.generations(b"".join(found)) == found
