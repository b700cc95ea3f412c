"""Status, alerts and the journal, and doctor's round, with real TLS on the loopback address."""

import asyncio
import logging
import socket
import struct
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from checkpoint_pool.adapters import journal
from checkpoint_pool.agent import health as agent_health
from checkpoint_pool.cli.status import show
from checkpoint_pool.config import Config, Pool, Store
from checkpoint_pool.controller import alerts, checkup, health
from checkpoint_pool.controller.agents import Agents
from checkpoint_pool.controller.world import World
from checkpoint_pool.examination import ways
from checkpoint_pool.examination.host import Examiner
from checkpoint_pool.install.files import place
from checkpoint_pool.install.key import new_key
from checkpoint_pool.model.load import Load
from checkpoint_pool.model.options import Keep, Options
from checkpoint_pool.model.probe import Export
from checkpoint_pool.model.series import Checkpoint, Claim, Run, Series
from checkpoint_pool.model.status import Alert, Paths
from checkpoint_pool.model.units import TIB
from checkpoint_pool.rpc import server
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.client import Cluster
from checkpoint_pool.rpc.controller_calls import Attend
from checkpoint_pool.rpc.health_calls import Echo, Overview
from checkpoint_pool.rpc.holder_calls import Ping, Presence
from checkpoint_pool.rpc.link import Link
from checkpoint_pool.rpc.tls import ClusterKey
from checkpoint_pool.rules import paths
from checkpoint_pool.rules.outlook import Sightings
from checkpoint_pool.rules.paths import Look, PathLog
from checkpoint_pool.store import health as store_health
from checkpoint_pool.store.catalogue import Catalogue

HOST = "127.0.0.1"
LOADS = {"safe": Load(capacity=TIB, data=0.95)}


@pytest.fixture
def key(tmp_path, monkeypatch):
    monkeypatch.setattr(asyncio, "start_server", partial(asyncio.start_server, host=HOST))
    place(tmp_path / "key", new_key(), 0o600)
    return ClusterKey(tmp_path / "key")


@asynccontextmanager
async def serving(key, parts):
    """One port stands for every service. Gives the configuration, from which `parts` makes what answers."""
    listener = await server.listen(0, key, lambda channel: routes.answer(channel))
    port = listener.sockets[0].getsockname()[1]
    stores = dict.fromkeys(("s1", "s2"), Store({"a": HOST}, HOST, port, port))
    config = Config((HOST,), stores, {"safe": Pool(("s1", "s2"), copies=2)}, port)
    routes = server.Routes(*parts(config))
    try:
        yield config
    finally:
        listener.close()


class Presences:
    async def ping(self, call: Ping):
        return Presence("", LOADS, {}, set())


class BlackHole:
    def __init__(self, largest):
        self.largest = largest

    async def echo(self, call: Echo, channel: Channel):
        segment = channel._writer.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)
        await (ways.echo(call, channel) if segment <= self.largest else channel.until_closed())


def store(config, catalogue):
    sightings = Sightings(config, time.monotonic())
    outlook = partial(sightings.outlook, now=time.monotonic())
    return store_health.Health(
        SimpleNamespace(name="s1", config=config, catalogue=catalogue, pools=LOADS, outlook=outlook)
    )


@pytest.mark.parametrize(("largest", "fault"), [(1 << 16, ""), (1460, "frames"), (0, "silent")])
def test_a_way_that_loses_large_frames_is_told_from_a_silent_store(key, monkeypatch, largest, fault):
    monkeypatch.setattr(ways, "LIMIT", 1)

    async def story():
        async with serving(key, lambda _: [BlackHole(largest)]) as config:
            return await ways.tried("s1", config.stores["s1"], "a", key, True)

    assert asyncio.run(story()).fault == fault


def test_a_host_examines_the_stores_without_a_controller(key, tmp_path):
    def parts(config):
        return Presences(), store(config, Catalogue(tmp_path / "catalogue", "s1")), Examiner("s1", config, key)

    async def story():
        async with serving(key, parts) as config:
            return await checkup.Round("s1", "store", config, key, None).run()

    found = {each.check: each for each in asyncio.run(story()).findings}
    assert found["capacity"].hosts == ("s1", "s2")
    assert not found.keys() & {"path", "mtu", "clock", "store", "release"}


def test_status_gathers_from_stores_and_busy_agents_and_shows_users_their_own(key, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(health, "WARM_UP", 0)
    monkeypatch.setattr(health, "Alerts", partial(alerts.Alerts, memory=tmp_path / "alerts"))
    catalogue, agents, asked = Catalogue(tmp_path / "catalogue", "s1"), Agents(), []

    def record():
        now = time.time()
        run = Run(epoch=1, job="812", restarts=0, partition="", nodes=("n1",), volumes=(), started=now - 90)
        claim, options = (
            Claim(token="t", job=812, label="812", uid=7, gid=7),
            Options(pool="safe", size=1, keep=Keep(), expire=1),
        )
        series = Series(key="abc", claim=claim, options=options, created=now, size=1, home="s1")
        catalogue.put(replace(series, run=replace(run, state="closed", ended=now - 20, failed=True)))
        catalogue.add(
            Checkpoint(series="abc", number=1, epoch=1, time=now - 50, volumes=("v",), stores=(("s1",),), reason="")
        )
        return catalogue.put(replace(series, run=replace(run, epoch=2, started=now - 2, attached=now)))

    async def attend(node, config, series):
        volume = SimpleNamespace(series=series, mounted=True, export=Export("s1", "v", ""), peers=[])
        own = agent_health.Health(config, SimpleNamespace(attachments=[SimpleNamespace(in_use=True, record=volume)]))
        await own.step()
        routes = server.Routes(own)
        spy = SimpleNamespace(outcome=lambda *request: asked.append(node) or routes.outcome(*request))
        async with Cluster(config, key).controller.converse(Attend(node)) as channel:
            await Link(channel, spy).run(dialled=True)

    async def story():
        async with serving(key, lambda config: [agents, store(config, catalogue)]) as config:
            series = record()
            attending = [asyncio.create_task(attend(node, config, series)) for node in ("n1", "idle")]
            await asyncio.gather(agents.link("n1"), agents.link("idle"))
            world = World(config, Cluster(config, key), None, agents, Sightings(config, time.monotonic()))
            world.sightings.heard("s1", LOADS, time.monotonic())
            world.series["s1"] = [series]
            watching = health.Health(world, SimpleNamespace(waiting={}))
            await watching.step()
            await watching.step()
            for each in attending:
                each.cancel()
            return [await watching.overview(Overview(uid=uid)) for uid in (0, 7, 8)]

    root, owner, other = asyncio.run(story())
    assert asked == ["n1", "n1"]
    assert [[each.paths_down for each in seen.jobs] for seen in (root, owner, other)] == [[("n1>s1/a",)]] * 2 + [[]]
    [pool] = other.pools
    assert (pool.running, pool.uncopied, pool.recoveries) == (1, 1, 1) and pool.copy_lag >= 50
    assert {each.operation: round(each.total) for each in root.timings if any(each.counts)} == {
        "start": 2,
        "recovery": 20,
    }
    assert [each.name for each in other.alerts] == ["SckptData90"]
    show(root)
    assert len(capsys.readouterr().out.splitlines()) <= 24


@pytest.mark.parametrize(
    ("states", "losses", "retried", "down"),
    [
        (["++", "++"], 0, 0, 0),
        (["--", "++"], 0, 0, 0),
        (["++", "-+", "--"], 1, 6, 2),
        (["++", "--"] * 3, 3, 18, 2),
        (["++", ""], 0, 0, 0),
    ],
)
def test_losses_of_two_volumes_paths(states, losses, retried, down):
    log = PathLog()
    for now, state in enumerate(states):
        log.see([Look("abc", str(volume), "s1", "a", sign == "+", 3) for volume, sign in enumerate(state)], now)
    [total] = paths.summed([Paths(store="s1", fabric="a")], [*log.drain(10), Paths(store="unknown", fabric="a")])
    assert (total.losses, total.recent_losses, total.retried, total.down) == (losses, losses, retried, down)
    [later] = paths.summed([total], log.drain(1000))
    assert (later.losses, later.recent_losses) == (losses, 0)


def test_the_alert_command_hears_each_change_once_through_failures_and_restarts(tmp_path):
    heard = tmp_path / "later/heard"
    command = f"sh -c 'echo $ALERT_NAME $ALERT_STATE $ALERT_POOL >> {heard}'"
    started = partial(alerts.Alerts, Config(("head",), {}, {}, alert_command=command), tmp_path / "memory")
    firing = [Alert("SckptData90", "critical", {"pool": "fast"}, "it is full")]

    async def story():
        first = started()
        await first.tell(firing)
        heard.parent.mkdir()
        await first.tell(firing)
        await first.tell(firing)
        second = started()
        for now in ([], firing, [], []):
            await second.tell(now)

    asyncio.run(story())
    assert heard.read_text() == "SckptData90 firing fast\nSckptData90 resolved fast\n"


@pytest.mark.parametrize(
    ("message", "fields"),
    [
        ("job 812, series abc: saved", [("JOB", "812"), ("SERIES", "abc")]),
        ("job 812_7 held: why", [("JOB", "812_7"), ("JOB", "812")]),
        ("job 9 released", [("JOB", "9"), ("SERIES", "known")]),
        ("series abc is now kept by s2", [("SERIES", "abc")]),
        ("job 812: a label, series x\nSCKPT_JOB=1", [("JOB", "812")]),
        ("pool fast: job 812", []),
    ],
)
def test_journal_fields(tmp_path, monkeypatch, message, fields):
    monkeypatch.setattr(journal, "series_of", [{"9": "known"}.get])
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(tmp_path / "j"))
        journal.Journal("sckpt-agent", str(tmp_path / "j")).emit(logging.makeLogRecord({"msg": message, "levelno": 30}))
        rest, found = listener.recv(1 << 16, socket.MSG_DONTWAIT), []
    while rest:
        name, _, rest = rest.partition(b"\n")
        [size] = struct.unpack("<Q", rest[:8])
        found.append((name.decode().removeprefix("SCKPT_"), rest[8 : 8 + size].decode()))
        rest = rest[9 + size :]
    assert found == [("MESSAGE", message), ("PRIORITY", "4"), ("SYSLOG_IDENTIFIER", "sckpt-agent"), *fields]


def test_status_imports_nothing_slow():
    program = "import sys, checkpoint_pool.cli.group, checkpoint_pool.cli.status; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"asyncio", "yaml", "rich"} & set(modules)
