"""One user's flood of an agent's sockets. The sockets are real, and each caller's address stands in for its uid."""

import asyncio
import resource
import socket
from functools import wraps
from itertools import count
from types import SimpleNamespace

import pytest

from checkpoint_pool.agent.relay import Relay
from checkpoint_pool.agent.submissions import Submissions
from checkpoint_pool.config import Config, Pool, Store
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.limits import CONNECTIONS_PER_USER, QUESTIONS_PER_USER, SUBMISSIONS_PER_USER
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.rpc import server, wire
from checkpoint_pool.rpc import user_calls as calls
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.client import Itself

ROOT, SLURM, GREEDY, OTHER = 0, 64030, 1001, 1002
CONFIG = Config(("head",), {"store1": Store({"a": "192.0.2.11"})}, {"fast": Pool(("store1",))})
NUMBERS = count()


class Echo(wire.Call[str], frozen=True):
    size: int = 1


class Service:
    """Also a store, and Slurm. What the greedy user asks of those waits for `go_on`."""

    def __init__(self):
        self.begun, self.go_on, self.heard = [], asyncio.Event(), asyncio.Queue()

    async def echo(self, call: Echo):
        return "x" * call.size

    async def show(self, call: calls.Show):
        self.begun.append(call.uid)
        if call.uid == GREEDY:
            await self.go_on.wait()
        return "shown"

    async def fetch(self, call: calls.Fetch, channel: Channel):
        if call.path == b"offered":
            await channel.send("offer")
        await self.heard.put(await channel.read())

    async def partitions(self):
        self.begun.append(None)
        if len(self.begun) <= SUBMISSIONS_PER_USER:
            await self.go_on.wait()
        return ["spare"]

    def relay(self):
        store = Itself("store1")
        store.answer = server.Routes(self).answer
        return server.Routes(Relay(CONFIG, SimpleNamespace(stores={"store1": store}))).answer

    async def until_begun(self, number):
        while len(self.begun) < number:  # noqa: ASYNC110
            await asyncio.sleep(0)


@pytest.fixture(autouse=True)
def users(tmp_path, monkeypatch):
    def credentials(channel):
        uid = int(channel._writer.get_extra_info("peername").partition(".")[0])
        return 0, uid, uid

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Channel, "credentials", credentials)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def in_loop(test):
    @wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 25))

    return run


async def dial(uid, request, ends=False):
    """A plain socket, which reads nothing unless it is asked to."""
    caller = socket.socket(socket.AF_UNIX)
    caller.bind(f"{uid}.{next(NUMBERS)}")
    caller.connect("agent")
    caller.setblocking(False)
    caller.sendall(request if isinstance(request, bytes) else wire.request_line(request))
    if ends:
        caller.shutdown(socket.SHUT_WR)
    await asyncio.sleep(0)
    return caller


async def reply(caller):
    return await asyncio.get_running_loop().sock_recv(caller, 1000)


async def ask(uid, call):
    with await dial(uid, call) as caller:
        return wire.value_of(await reply(caller), str, "the agent")


def close(callers):
    for each in callers:
        each.close()


async def slurm_uid():
    return SLURM


@pytest.mark.parametrize("request_", [b"", b'{"v": 2, "op'], ids=["idle", "slow"])
@in_loop
async def test_a_user_at_the_limit_holds_up_neither_others_nor_the_hooks(tmp_path, request_):
    async with await server.listen_locally(tmp_path / "agent", server.Routes(Service()).answer, slurm_uid):
        held = [await dial(GREEDY, request_) for _ in range(CONNECTIONS_PER_USER - 1)]
        assert await ask(GREEDY, Echo()) == "x"
        await ask(OTHER, Echo())
        held.append(await dial(GREEDY, request_))
        with pytest.raises(Unavailable, match="you have 512 requests under way"):
            await ask(GREEDY, Echo())
        assert [await ask(uid, Echo()) for uid in (OTHER, ROOT, SLURM)] == ["x"] * 3
        held[0].sendall(b'{"v": 2, "op": "Echo"}\n'.removeprefix(request_))
        assert await reply(held[0]) == wire.value_line("x")
        close(held)


@pytest.mark.parametrize("uid", [ROOT, SLURM])
@in_loop
async def test_the_hooks_have_no_limit(tmp_path, monkeypatch, uid):
    monkeypatch.setattr(server, "CONNECTIONS_PER_USER", 2)
    async with await server.listen_locally(tmp_path / "agent", server.Routes(Service()).answer, slurm_uid):
        held = [await dial(uid, b"") for _ in range(5)]
        assert await ask(uid, Echo()) == "x"
        close(held)


@in_loop
async def test_a_reply_that_is_not_read_still_counts(tmp_path, monkeypatch):
    async def answer(channel):
        # So little that a write does not wait, and more than the kernel takes.
        channel._writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        await server.Routes(Service()).answer(channel)

    monkeypatch.setattr(server, "CONNECTIONS_PER_USER", 1)
    async with await server.listen_locally(tmp_path / "agent", answer):
        with await dial(GREEDY, Echo(50_000)) as held:
            assert await reply(held)
            with pytest.raises(Unavailable, match="requests under way"):
                await ask(GREEDY, Echo())


@in_loop
async def test_a_users_questions_take_turns_and_let_others_by(tmp_path):
    service = Service()
    async with await server.listen_locally(tmp_path / "agent", service.relay()):
        held = [await dial(GREEDY, calls.Show(Ref("a"))) for _ in range(300)]
        await service.until_begun(QUESTIONS_PER_USER)
        assert await ask(OTHER, calls.Show(Ref("a"))) == "shown"
        assert service.begun == [GREEDY] * QUESTIONS_PER_USER + [OTHER]
        service.go_on.set()
        assert {await reply(each) for each in held} == {wire.value_line("shown")}
        close(held)


@in_loop
async def test_hundreds_of_submissions_take_turns_and_let_others_by(tmp_path):
    service, request = Service(), b"1\0pool\0fast\0partitions\0spare\0"
    async with await server.listen_locally(tmp_path / "agent", Submissions(CONFIG, None, service).answer):
        held = [await dial(GREEDY, request, ends=True) for _ in range(300)]
        await service.until_begun(SUBMISSIONS_PER_USER)
        with await dial(OTHER, request, ends=True) as other:
            assert await reply(other) == b"+"
        assert len(service.begun) == SUBMISSIONS_PER_USER + 1
        service.go_on.set()
        assert {await reply(each) for each in held} == {b"+"}
        close(held)


@pytest.mark.parametrize(
    ("path", "sent", "heard"),
    [(b"offered", b"wanted", b"wanted"), (b"offered", bytes(2000), b""), (b"queued", b"junk", b"")],
    ids=["asked for", "too much", "too soon"],
)
@in_loop
async def test_a_store_is_sent_only_what_it_asked_for(tmp_path, monkeypatch, path, sent, heard):
    monkeypatch.setattr("checkpoint_pool.agent.relay.LONGEST_REQUEST", 1000)
    service = Service()
    async with await server.listen_locally(tmp_path / "agent", service.relay()):
        with await dial(GREEDY, calls.Fetch(Ref("a"), path)) as caller:
            if path == b"offered":
                assert await reply(caller) == wire.value_line("offer")
            caller.sendall(sent)
            assert await service.heard.get() == heard
