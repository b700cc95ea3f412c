"""Real TLS on the loopback address."""

import asyncio
import ssl
from contextlib import asynccontextmanager
from functools import partial

import pytest

import checkpoint_pool
from checkpoint_pool import errors
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.install.files import place
from checkpoint_pool.install.key import new_key
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.rpc import server
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.client import Peer
from checkpoint_pool.rpc.tls import ClusterKey
from checkpoint_pool.rpc.wire import Call

HOST = "127.0.0.1"


class Echo(Call[Ref], frozen=True):
    text: str


class Fail(Call[None], frozen=True):
    kind: str


class Stall(Call[None], frozen=True):
    limit = 0.05


class Reverse(Call[None], frozen=True):
    pass


class Removed(Refused):
    pass


class Service:
    def __init__(self):
        self.heard, self.go_on, self.finished = [], asyncio.Event(), asyncio.Event()

    async def echo(self, call: Echo):
        self.heard.append(call.text)
        return Ref(call.text, 1)

    async def fail(self, call: Fail):
        raise (vars(errors) | {"Removed": Removed, "KeyError": KeyError})[call.kind]("the cause \udcff")

    async def stall(self, call: Stall):
        await self.go_on.wait()
        self.finished.set()

    async def reverse(self, call: Reverse, channel: Channel):
        await channel.send_blob((await channel.receive_blob(10))[::-1])


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    monkeypatch.setattr(asyncio, "start_server", partial(asyncio.start_server, host=HOST))


def make_key(path):
    place(path, new_key(), 0o600)
    return ClusterKey(path)


@pytest.fixture
def key(tmp_path):
    return make_key(tmp_path / "ours")


@asynccontextmanager
async def serving(key, callers_key=None):
    service = Service()
    async with asyncio.timeout(20), await server.listen(0, key, server.Routes(service).answer) as listener:
        service.port = listener.sockets[0].getsockname()[1]
        yield service, Peer("store1", [HOST], service.port, callers_key or key)


def ask(key, call):
    async def main():
        async with serving(key) as (_, peer):
            return await peer.ask(call)

    return asyncio.run(main())


def test_a_reply_has_its_type(key):
    assert ask(key, Echo("two\nlines \N{SNOWMAN}")) == Ref("two\nlines \N{SNOWMAN}", 1)


@pytest.mark.parametrize("kind", [*errors.__all__, "Removed"])
def test_errors_keep_their_kind(key, kind):
    with pytest.raises(Failure, match=r"^the cause \\udcff$") as caught:
        ask(key, Fail(kind))
    assert caught.type is getattr(errors, kind, Refused)


def test_a_bug_in_a_handler_is_a_plain_failure(key):
    with pytest.raises(Failure, match=r"the service failed \(KeyError") as caught:
        ask(key, Fail("KeyError"))
    assert caught.type is Failure


@pytest.mark.parametrize("trusts_the_service", [False, True])
def test_another_key_is_refused_by_both_ends(key, tmp_path, trusts_the_service):
    other = make_key(tmp_path / "theirs")
    if trusts_the_service:
        other.client.load_verify_locations(tmp_path / "ours")

    async def main():
        async with serving(key, other) as (service, peer):
            with pytest.raises(Unavailable, match="store1" if trusts_the_service else "it has another cluster key"):
                await peer.ask(Echo("hello"))
            return service.heard

    assert asyncio.run(main()) == []


def test_a_caller_without_a_key_is_not_heard(key, tmp_path):
    other = make_key(tmp_path / "theirs")
    other.client = ssl.create_default_context(cafile=tmp_path / "ours")
    other.client.check_hostname, other.client.verify_flags = False, ssl.VERIFY_DEFAULT

    async def main():
        async with serving(key, other) as (service, peer):
            with pytest.raises(Unavailable, match="connection"):
                await peer.ask(Echo("hello"))
            return service.heard

    assert asyncio.run(main()) == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"v": 2, "op": "Echo", "text": ""}', "no call 'Echo' of version 2: run the same release"),
        (b'{"v": 1, "op": "Nothing"}', "no call 'Nothing' of version 1"),
        (b'{"op": "Echo", "text": ""}', "malformed"),
        (b'{"v": 1, "op": "Echo", "text": 5}', r"malformed.*\$\.text"),
        (b'{"v": 1, "op": "Echo", "text": "\xff"}', "malformed"),
        (b"GET / HTTP/1.1", "malformed"),
        (b"", "malformed"),
        pytest.param(b'{"x": ' + b"[" * 100_000, "malformed", id="deep"),
        pytest.param(b" " * (server.LONGEST_REQUEST + 1), "too large", id="large"),
    ],
)
def test_a_wrong_request_is_refused_and_the_service_goes_on(key, line, message):
    async def main():
        async with serving(key) as (service, peer):
            channel = Channel(*await asyncio.open_connection(HOST, service.port, ssl=key.client), "store1")
            await channel.write(line + b"\n")
            with pytest.raises(Refused, match=message):
                await channel.receive(Ref)
            channel.close()
            await peer.ask(Echo("next"))
            return service.heard

    assert asyncio.run(main()) == ["next"]


def test_a_handler_ends_its_work_when_the_caller_has_given_up(key):
    async def main():
        async with serving(key) as (service, peer):
            with pytest.raises(Unavailable, match=r"store1 did not answer within 0\.05 s"):
                await peer.ask(Stall())
            service.go_on.set()
            return await service.finished.wait()

    assert asyncio.run(main())


def test_blobs_pass_up_to_their_limit(key):
    async def main(blob):
        async with serving(key) as (_, peer), peer.converse(Reverse()) as channel:
            await channel.send_blob(blob)
            return await channel.receive_blob(100)

    assert asyncio.run(main(b"a\n\0\xff")) == b"\xff\0\na"
    with pytest.raises(Refused, match="too large"):
        asyncio.run(main(bytes(11)))


def test_a_key_file_must_be_private_and_whole(key, tmp_path):
    path = tmp_path / "ours"
    assert key.derive("a") == ClusterKey(path).derive("a") != key.derive("b")
    assert key.derive("a") != make_key(tmp_path / "theirs").derive("a")
    path.write_bytes(path.read_bytes()[:300])
    for unusable in (path, tmp_path / "missing"):
        with pytest.raises(Refused, match="cannot use the cluster key"):
            ClusterKey(unusable)
    path.chmod(0o640)
    with pytest.raises(Refused, match="chmod 600"):
        ClusterKey(path)


def test_the_client_of_hooks_and_save_speaks_the_same_protocol(tmp_path):
    request = partial(asyncio.to_thread, checkpoint_pool.request, str(tmp_path / "s"), limit=10)

    async def main():
        async with await server.listen_locally(tmp_path / "s", server.Routes(Service()).answer):
            with pytest.raises(Failure, match="the cause"):
                await request("Fail", kind="Refused")
            return await request("Echo", text="812")

    assert asyncio.run(main()) == {"series": "812", "number": 1}
