"""Real TLS on the loopback address."""

import asyncio
import ssl
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial, wraps
from itertools import pairwise
from typing import ClassVar

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import checkpoint_pool
from checkpoint_pool import errors
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.install import key as rotation
from checkpoint_pool.install.files import place
from checkpoint_pool.install.key import new_key
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.rpc import agent_calls, controller_calls, link, server
from checkpoint_pool.rpc.channel import Channel, pair
from checkpoint_pool.rpc.client import Itself, Peer, outcomes, replies
from checkpoint_pool.rpc.link import Link, Links
from checkpoint_pool.rpc.tls import ClusterKey
from checkpoint_pool.rpc.wire import Call

HOST = "127.0.0.1"


class Echo(Call[Ref], frozen=True):
    oldest: ClassVar[int] = 1
    text: str


class Fail(Call[None], frozen=True):
    oldest: ClassVar[int] = 1
    kind: str


class Stall(Call[None], frozen=True):
    limit = 0.05


class Reverse(Call[None], frozen=True):
    pass


class Shout(Call[str], frozen=True):
    text: str


class Pour(Call[None], frozen=True):
    mebibytes: int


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

    async def shout(self, call: Shout):
        return call.text.upper()

    async def pour(self, call: Pour, channel: Channel):
        for _ in range(call.mebibytes):
            await channel.write(bytes(1 << 20))
        await channel.until_closed()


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
        (b'{"v": 3, "op": "Echo", "text": ""}', "no call 'Echo' of version 3: run the same release"),
        (b'{"v": 1, "op": "Nothing"}', "no call 'Nothing' of version 1"),
        (b'{"op": "Echo", "text": ""}', "malformed"),
        (b'{"v": 2, "op": "Echo", "text": 5}', r"malformed.*\$\.text"),
        (b'{"v": 2, "op": "Echo", "text": "\xff"}', "malformed"),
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


@pytest.mark.parametrize("length", [64 << 10, 5 << 20])
def test_a_line_may_be_longer_than_what_is_read_ahead(key, length):
    assert ask(key, Shout("x" * length)) == "X" * length


def test_what_a_slow_reader_has_not_taken_stays_with_the_sender(key):
    async def main():
        async with serving(key) as (_, peer), peer.converse(Pour(16)) as channel:
            waiting = []
            while sum(waiting) < 16 << 20:
                for _ in range(20):
                    await asyncio.sleep(0)
                waiting.append(len(await channel._reader.read(16 << 20)))
                assert waiting[-1]
            return max(waiting)

    assert asyncio.run(main()) < 1 << 20


def test_a_reply_that_outlives_its_connection_finds_it_lost(key):
    async def reply_late():
        async with serving(key) as (_, peer), peer.converse(Echo("bye")) as channel:
            while await channel.read():
                pass
        await channel.send("late")

    with pytest.raises(Unavailable, match="lost the connection to store1"):
        asyncio.run(reply_late())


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


def test_what_the_first_releases_save_and_hooks_ask_is_still_answered():
    calls = (agent_calls.Save, agent_calls.Prolog, agent_calls.Epilog, agent_calls.Verified)
    assert {call.oldest for call in (*calls, controller_calls.Start, controller_calls.Wake)} == {1}


def understand(servers_key, callers_key):
    async def main():
        async with serving(servers_key, callers_key) as (_, peer):
            return await outcomes({"": peer.ask(Echo("hello"))})

    return asyncio.run(main())[""] == Ref("hello", 1)


def test_hosts_that_are_one_step_of_a_rotation_apart_understand_each_other(key, tmp_path):
    path, steps = tmp_path / "ours", [key]
    for step in (rotation.add, rotation.use, rotation.prune) * 2:
        step(path)
        steps.append(ClusterKey(path))
    for older, newer in pairwise(steps):
        assert understand(older, newer) and understand(newer, older) and understand(newer, newer)
    for pruned, retired in ((steps[3], steps[0]), (steps[6], steps[3])):
        assert not understand(pruned, retired) and not understand(retired, pruned)


def test_a_key_of_the_first_release_can_be_rotated(tmp_path):
    private = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "slurm-checkpoint-pool")])
    life = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, private.public_key(), 1, *life).sign(private, hashes.SHA256())
    pem, path = serialization.Encoding.PEM, tmp_path / "first"
    secret = private.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    place(path, secret + certificate.public_bytes(pem), 0o600)
    for step in (rotation.add, rotation.use, rotation.prune):
        older = ClusterKey(path)
        step(path)
        assert understand(older, ClusterKey(path)) and understand(ClusterKey(path), older)
    assert secret not in path.read_bytes()


def test_steps_of_a_rotation_out_of_order_change_nothing(key, tmp_path):
    path = tmp_path / "ours"
    with pytest.raises(Refused, match="has no new key"):
        rotation.use(path)
    rotation.add(path)
    both = path.read_bytes()
    for step, message in ((rotation.add, "two keys already"), (rotation.prune, "still use the old key")):
        with pytest.raises(Refused, match=message):
            step(path)
    assert path.read_bytes() == both
    rotation.use(path)
    used = path.read_bytes()
    rotation.use(path)
    assert path.read_bytes() == used != both


def in_loop(test):
    @wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 20))

    return run


@in_loop
async def test_a_service_calls_itself_as_it_calls_others():
    service, itself = Service(), Itself("store1")
    itself.answer = server.Routes(service).answer
    assert await itself.ask(Echo("hello")) == Ref("hello", 1)
    with pytest.raises(Refused, match="the cause"):
        await replies({"fails": itself.ask(Fail("Refused")), "works": itself.ask(Echo("too"))})
    assert service.heard == ["hello", "too"]
    async with itself.converse(Reverse()) as channel:
        await channel.send_blob(b"a\n\0")
        assert await channel.receive_blob(10) == b"\0\na"
    with pytest.raises(Unavailable, match="store1 did not answer"):
        await itself.ask(Stall())
    service.go_on.set()
    assert await service.finished.wait()


class Linked:
    def __init__(self, links, dialled=True):
        self.near, self.far = Service(), Service()
        self.channel, theirs = pair("store1")
        self.dialler, self.listener = (
            Link(self.channel, server.Routes(self.near)),
            Link(theirs, server.Routes(self.far)),
        )
        self.ended = asyncio.ensure_future(
            outcomes({1: self.dialler.run(dialled), 2: links.serve("n1", self.listener)})
        )


@in_loop
async def test_either_end_of_a_link_calls_the_other_past_a_slow_call():
    ends = Linked(Links())
    slow = asyncio.ensure_future(ends.dialler.ask(Stall(), "store1", None))
    assert await ends.dialler.ask(Echo("up"), "store1", 10) == Ref("up", 1)
    assert await ends.listener.ask(Echo("down"), "n1", 10) == Ref("down", 1)
    with pytest.raises(Refused, match="the cause"):
        await ends.listener.ask(Fail("Refused"), "n1", 10)
    assert (ends.far.heard, ends.near.heard, slow.done()) == (["up"], ["down"], False)
    ends.far.go_on.set()
    assert await slow is None


@in_loop
async def test_a_late_reply_is_not_taken_for_the_next():
    ends = Linked(Links())
    with pytest.raises(Unavailable, match=r"store1 did not answer within 0\.01 s"):
        await ends.dialler.ask(Stall(), "store1", 0.01)
    ends.far.go_on.set()
    assert await ends.dialler.ask(Echo("next"), "store1", 10) == Ref("next", 1)


@in_loop
async def test_the_end_of_a_link_fails_its_calls_and_spares_its_successor():
    links = Links()
    assert await links.awaited("n1", 0.01) is None
    first = Linked(links)
    assert await links.awaited("n1", 10) is first.listener
    waiting, second = asyncio.ensure_future(first.listener.ask(Stall(), "n1", None)), Linked(links)
    await second.dialler.ask(Echo("here"), "store1", 10)
    first.channel.close()
    await first.ended
    for call in (waiting, first.listener.ask(Echo("late"), "n1", None)):
        with pytest.raises(Unavailable, match="n1 closed the connection"):
            await call
    assert links.open == {"n1": second.listener}


@in_loop
async def test_only_heartbeats_keep_an_idle_link_open(monkeypatch):
    monkeypatch.setattr(link, "HEARTBEAT", 0.01)
    monkeypatch.setattr(link, "LINK_LIMIT", 0.5)
    beating, silent = Linked(Links()), Linked(Links(), dialled=False)
    assert all(isinstance(each, Unavailable) for each in (await silent.ended).values())
    await asyncio.sleep(0.1)
    assert beating.dialler.is_open and beating.listener.is_open
