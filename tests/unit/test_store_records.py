"""The stored formats: the catalogue, the LVM tags and the agent's records."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from checkpoint_pool.adapters.lvm import LogicalVolume
from checkpoint_pool.agent.record import records
from checkpoint_pool.config import Pool
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model import places
from checkpoint_pool.model.options import Keep, Options, Signal
from checkpoint_pool.model.probe import Probe, Stage
from checkpoint_pool.model.ref import NAME, Ref
from checkpoint_pool.model.series import Checkpoint, Claim, Files, Run, Series, Succession, Terms, Verdict, Volume
from checkpoint_pool.model.units import DAY, GIB
from checkpoint_pool.rules import retention
from checkpoint_pool.rules.stores import held_for_run
from checkpoint_pool.store import tags
from checkpoint_pool.store.catalogue import Catalogue, Gone
from checkpoint_pool.store.database import VERSION
from checkpoint_pool.store.holdings import Exported, Pending
from checkpoint_pool.store.rebuilding import rebuild

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50)

DATA = Path(__file__).parent / "data"
POOL = Pool(("store1",))
RUN = Run(
    epoch=2,
    job="812_7",
    restarts=1,
    partition="main",
    nodes=("n1",),
    volumes=(Volume("r2", "u", "n1", "store1"),),
    started=9,
)
SERIES = Series(
    key="k1",
    claim=Claim(token="ab", job=820, label="812_7", uid=1001, gid=100),
    options=Options(pool="fast", size=GIB, keep=Keep(1), expire=DAY, name="my-model"),
    created=0,
    size=GIB,
    home="store1",
    run=RUN,
)


def checkpoint(number, **fields):
    fields = {"volumes": (f"c{number}",), "stores": (("store1",),)} | fields
    return Checkpoint(series="k1", number=number, epoch=1, time=5, reason="save", **fields)


def restored(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return Catalogue(path, "store1")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "catalogue.db"


@pytest.fixture
def catalogue(path):
    catalogue = Catalogue(path, "store1")
    catalogue.put(SERIES)
    return catalogue


def test_records_outlive_the_process(catalogue, path):
    added = catalogue.add(checkpoint(catalogue.next_number("k1")))
    catalogue.holdings.set_fact("boot.id", "b")
    again = Catalogue(path, "store1")
    assert again.series("k1") == replace(SERIES, numbered=1)
    assert (again.runs("k1"), again.checkpoints("k1"), again.holdings.facts("boot.")) == ([RUN], [added], {"id": "b"})


def test_a_departure_is_forgotten_a_month_after_the_last(catalogue):
    holdings = catalogue.holdings
    holdings.note_departure("once", 0)
    holdings.note_departure("twice", 3)
    holdings.age_departures(0)
    holdings.note_departure("twice", 7)
    holdings.age_departures(29 * DAY)
    assert (holdings.departure("once"), holdings.departure("twice")) == (0, 7)
    holdings.age_departures(31 * DAY)
    assert (holdings.departure("once"), holdings.departure("twice")) == (None, 7)
    holdings.age_departures(60 * DAY)
    assert holdings.facts("left") == {}


def test_a_catalogue_of_format_1_opens(path):
    restored(path, (DATA / "catalogue-1.sql").read_text())
    catalogue = Catalogue(path, "store1")
    [series] = catalogue.matching(1001, "812_7")
    assert (series.claim, series.title, series.epoch, series.expires) == (SERIES.claim, "my-model", 1, 4000)
    options = series.options
    assert (options.keep, options.signal, options.source) == (Keep(2, 21600), Signal("USR1", True, 60), Ref("700", 3))
    assert series.detour.terms == Terms("high", minutes=60)
    assert catalogue.runs("k1")[0].verdict == Verdict("minor", shape={"DONE": Files(1, 0)})
    saved = catalogue.checkpoint("k1", 1)
    assert (saved.state, saved.pinned, saved.volumes) == ("good", True, ("k1-c1",))
    assert saved.shape == {"shard-#.pt": Files(4, 4096)}
    assert catalogue.untold()[0].probe.failed == Stage("connect", 1.5, "timed out")
    assert (catalogue.due(3000), catalogue.holdings.garbage()) == ([series], [("fast", "k1-r1")])
    assert (series.home, series.run.nodes, saved.stores) == ("store1", ("n1",), (("store1",),))
    assert catalogue.runs("k1")[0].volumes == series.run.volumes == (Volume("k1-r1", "u", "n1", "store1"),)
    assert (catalogue.keys("fast"), catalogue.footprints("fast")) == (["k1"], [(1001, "", 0)])
    assert catalogue.holdings.exports() == {}
    assert catalogue.add(checkpoint(catalogue.next_number("k1"))).number == 2


def test_a_live_run_of_format_1_keeps_its_export(path):
    script = (DATA / "catalogue-1.sql").read_text().replace('"closed"', '"live"')
    catalogue = restored(path, script.replace("INSERT INTO garbage", "--"))
    assert catalogue.live("k1", 1)[1].node == "n1"
    assert catalogue.held("k1") == {"k1-r1", "k1-c1"}
    assert catalogue.holdings.exports() == {
        "k1-r1": Exported(pool="fast", series="k1", volume="k1-r1", uuid="u", nodes=("n1",), size=GIB, boot="b")
    }


def test_a_catalogue_of_format_2_opens(path):
    catalogue = restored(path, (DATA / "catalogue-2.sql").read_text())
    series, run = catalogue.live("k1", 2)
    assert (series.claim, series.authority, series.deputy) == (SERIES.claim, (3, "store1"), "store2")
    assert (series.successions, series.options.layout) == ((Succession(3, 1, 1),), "per-node")
    assert (run.nodes, run.hosts) == (("n1", "n2"), {"n1": ("192.0.2.21",)})
    assert (run.volumes[1], run.peers) == (Volume("r2-1", "v", "n2", "store2"), (Volume("p0", "w", "", "store1"),))
    [saved] = catalogue.checkpoints("k1")
    assert (saved.ranked, saved.stores, saved.sent) == (True, (("store1", "store2"), ("store2",)), 4096)
    assert catalogue.held("k1") == {"r2-0", "p0", "c1-0", "c2"}
    assert (catalogue.strays(), catalogue.footprints("safe")) == ([checkpoint(2)], [(1001, "physics", 8192)])
    assert (catalogue.followers.behind(), catalogue.untold()[0].text) == ({"store2"}, "no path")
    assert catalogue.holdings.pending() == {
        "x": Pending(pool="safe", volume="x", home="store2", series="k2", base="y", offset=65536)
    }
    assert catalogue.holdings.exports()["r2-0"].nodes == ("n1",)
    assert catalogue.add(checkpoint(catalogue.next_number("k1"))).number == 3


def test_a_survey_of_a_format_2_catalogue_does_not_read_its_history(path):
    catalogue = restored(path, (DATA / "catalogue-2.sql").read_text())

    def steps_of_a_survey():
        steps = []
        catalogue._db.set_progress_handler(lambda: steps.append(None), 1)
        assert ([each.key for each in catalogue.of_interest(100)], len(catalogue.untold())) == (["k1"], 1)
        catalogue._db.set_progress_handler(None, 1)
        return len(steps)

    before = steps_of_a_survey()
    with catalogue.together():
        for number in range(200):
            catalogue.note(catalogue.put(replace(SERIES, key=f"old{number}", state="ended", ended=5)), "ended", "")
    assert steps_of_a_survey() < 2 * before
    assert catalogue._db.execute("PRAGMA user_version").fetchone() == (VERSION,)


def test_an_agents_record_of_format_1_is_read_and_written_in_its_place(tmp_path, monkeypatch):
    monkeypatch.setattr(places, "RECORDS", tmp_path)
    (tmp_path / "r2").write_bytes((DATA / "record-1.json").read_bytes())
    [record] = records()
    assert (record.series, record.node, record.leads, record.others) == (SERIES, "n1", True, ())
    assert (record.export.name, record.export.sample, record.mounted) == ("r2", b"\0\xff", True)
    assert (record.shape, record.verdict) == ({"a#": Files(2, 9)}, Verdict("minor"))
    record.write()
    assert records() == [record]


def test_only_the_home_changes_a_series(catalogue, tmp_path):
    catalogue.add(checkpoint(1, stores=(("store1", "store2"),)))
    follower = Catalogue(tmp_path / "follower.db", "store2")
    follower.adopt(catalogue.dossier("k1"), [])
    with pytest.raises(Failure, match="kept by store1"):
        follower.change_checkpoint(checkpoint(1), pinned=True)
    assert (follower.checkpoints("k1"), follower.held("k1")) == (catalogue.checkpoints("k1"), {"c1"})
    catalogue.discard(SERIES, checkpoint(1))
    follower.adopt(catalogue.dossier("k1"), [])
    assert follower.holdings.garbage() == [("fast", "c1")]


def test_a_newer_catalogue_is_refused(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA user_version = {VERSION + 1}")
    with pytest.raises(Failure, match=r"newer release.*upgrade this host"):
        Catalogue(path, "store1")


def test_an_earlier_or_fenced_run_changes_nothing(catalogue):
    assert catalogue.live("k1", 2) == (SERIES, RUN)
    with pytest.raises(Refused, match="run 1 of my-model is over"):
        catalogue.change_run("k1", 1, state="closed")
    catalogue.change_run("k1", 2, state="fenced")
    with pytest.raises(Refused, match="has lost its volume"):
        catalogue.live("k1", 2)


def test_users_find_only_their_own(catalogue):
    for title in ("my-model", "812_7"):
        assert catalogue.matching(1001, title) == catalogue.matching(0, title) == [SERIES]
        assert catalogue.matching(1002, title) == []
    assert (catalogue.of_user(1002), catalogue.named(1002, "my-model")) == ([], None)
    assert catalogue.of_job("1001.820.ab") == catalogue.named(1001, "my-model") == SERIES
    assert catalogue.of_job("1001.820.cd") is None


def test_a_series_is_found_by_each_job_that_held_it(catalogue):
    continued = catalogue.change("k1", claim=replace(SERIES.claim, job=900, label="900"))
    assert catalogue.matching(1001, "812_7") == catalogue.matching(1001, "900") == [continued]


def test_changes_together_are_undone_together(catalogue):
    def fail():
        with catalogue.together():
            catalogue.add(checkpoint(catalogue.next_number("k1")))
            catalogue.checkpoint("k1", 7)

    with pytest.raises(Gone):
        fail()
    assert (catalogue.series("k1"), catalogue.checkpoints("k1")) == (SERIES, [])


def test_a_volume_is_garbage_unless_a_record_owns_it(catalogue):
    catalogue.holdings.condemn("fast", ["c1"])
    first = catalogue.add(checkpoint(catalogue.next_number("k1")))
    assert catalogue.holdings.garbage() == []
    catalogue.discard(SERIES, first)
    assert catalogue.add(checkpoint(catalogue.next_number("k1"))).number == 2
    catalogue.forget(SERIES)
    assert catalogue.holdings.garbage() == [("fast", "c1"), ("fast", "c2"), ("fast", "r2")]
    assert (catalogue.of_user(0), catalogue.runs("k1"), catalogue.untidy()) == ([], [], [])


def test_expiry_waits_for_a_copy(catalogue):
    waiting = catalogue.change("k1", state="ended", ended=0, expires=DAY, copy_due=True)
    assert (catalogue.due(9 * DAY), catalogue.of_interest(9 * DAY)) == ([], [waiting])
    copied = catalogue.change("k1", copy_due=False)
    assert (catalogue.due(9 * DAY), catalogue.of_interest(9 * DAY)) == ([copied], [])


def test_only_changes_that_show_in_tags_call_for_new_ones(catalogue):
    catalogue.add(checkpoint(1))
    catalogue.change_checkpoint(checkpoint(1), state="good", size=5)
    assert catalogue.mistagged() == []
    catalogue.change_checkpoint(checkpoint(1), pinned=True)
    assert catalogue.mistagged() == [SERIES]


def test_each_thing_is_told_once(catalogue):
    for node, seconds, error in [("n3", 1, "late"), ("n4", 1, ""), ("n3", 2, "late"), ("n3", 3, "")]:
        probe = Probe(node, "store1", (Stage("connect", seconds, error),))
        catalogue.note(SERIES, "probe", f"{node} {seconds}", probe=probe)
    for _ in range(2):
        catalogue.note(SERIES, "held", "no path", "owner")
    assert [each.text for each in catalogue.events("k1")] == ["n3 1", "n4 1", "n3 3", "no path"]
    [untold] = catalogue.untold()
    catalogue.told([untold.id])
    assert (untold.text, catalogue.untold()) == ("no path", [])


STATES = st.fixed_dictionaries(
    {
        "state": st.sampled_from(["checking", "good", "bad", "passed-over"]),
        "pinned": st.booleans(),
        "minor": st.booleans(),
        "deleted": st.none() | st.just(77.0),
        "label": st.text(max_size=5),
    }
)


@seeded
@given(st.just("") | st.from_regex(NAME, fullmatch=True), st.lists(STATES, max_size=12), st.randoms())
def test_tags_give_back_owner_order_state_and_pins(name, states, random):
    series = replace(SERIES, options=replace(SERIES.options, name=name))
    checkpoints = [checkpoint(number, **fields) for number, fields in enumerate(states, 1)]
    tagged = {"r2": tags.of_run(series, RUN, 0)} | {c.volumes[0]: tags.of_checkpoint(series, c, 0) for c in checkpoints}
    # The characters that lvm(8) allows.
    assert all(re.fullmatch(r"[A-Za-z0-9_+.\-/=!:#&]{1,1024}", tag) for each in tagged.values() for tag in each)
    volumes = [LogicalVolume(volume, GIB, frozenset({*each, "backup"})) for volume, each in tagged.items()]
    volumes.append(LogicalVolume("pool", GIB, frozenset()))
    random.shuffle(volumes)

    [(rebuilt, found)] = rebuild("store1", "fast", POOL, volumes, now=77.0)
    assert (rebuilt.key, rebuilt.claim, rebuilt.title) == ("k1", series.claim, series.title)
    assert (rebuilt.epoch, rebuilt.run.state, rebuilt.run.node, rebuilt.numbered) == (2, "lost", "n1", len(states))
    assert [replace(each, detail="") for each in found] == [
        replace(each, label="", state="checking" if each.state == "good" else each.state) for each in checkpoints
    ]
    assert retention.surplus(rebuilt, [replace(each, state="good") for each in found]) == []


def test_tags_of_format_1_are_read():
    words = "format=1 series=k1 uid=1001 gid=100 job=812_7 claim=820/ab epoch=1 time=5 number=3 reason=save state=good"
    volume = LogicalVolume("c3", GIB, frozenset(f"sckpt.{word}" for word in [*words.split(), "pinned=1"]))
    [(series, checkpoints)] = rebuild("store1", "fast", POOL, [volume], now=77.0)
    assert (series.claim, series.run.state, checkpoints) == (SERIES.claim, "closed", [checkpoint(3, pinned=True)])


def test_only_the_tags_that_can_change_are_updated_and_other_peoples_stay():
    flagged = checkpoint(1, state="bad", pinned=True, minor=True, deleted=7.0)
    present = frozenset({"backup=nightly", *tags.of_checkpoint(SERIES, flagged, 0)})
    assert tags.updated(present, SERIES, checkpoint(1), 0) == {
        "backup=nightly",
        *tags.of_checkpoint(SERIES, checkpoint(1), 0),
    }


def test_a_runs_volume_is_tagged_anew_as_its_last_state():
    present = frozenset({"sckpt.node=n1", "sckpt.restarts=0", "sckpt.time=5"})
    assert tags.updated(present, SERIES, checkpoint(2), 0) == tags.of_checkpoint(SERIES, checkpoint(2), 0)


@seeded
@given(st.lists(st.booleans(), min_size=1, max_size=12).filter(any), st.randoms())
def test_tags_give_back_the_ranks_that_a_store_has(here, random):
    names, stores = tuple(f"c1-{rank}" for rank in range(len(here))), tuple(("store1",) * each for each in here)
    saved = checkpoint(1, volumes=names, stores=stores, ranked=True)
    volumes = [
        LogicalVolume(name, GIB, frozenset(tags.of_checkpoint(SERIES, saved, rank)))
        for rank, name in enumerate(names)
        if here[rank]
    ]
    random.shuffle(volumes)
    [(series, found)] = rebuild("store1", "fast", POOL, volumes, now=77.0)
    assert series.options.layout == "per-node"
    assert found == [replace(saved, volumes=tuple(name * each for name, each in zip(names, here, strict=True)))]


@seeded
@given(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 3), st.integers(5, 6)), min_size=1, max_size=10))
def test_a_rebuild_names_every_volume_once_and_resumes_only_from_the_last_with_a_number(places):
    volumes = []
    for index, (epoch, number, time) in enumerate(places):
        saved, run = replace(checkpoint(number), epoch=epoch, time=time), replace(RUN, epoch=epoch, started=time)
        labels = tags.of_checkpoint(SERIES, saved, 0) if number else tags.of_run(SERIES, run, 0)
        volumes.append(LogicalVolume(f"v{index}", GIB, frozenset(labels)))
    [(series, found)] = rebuild("store1", "fast", POOL, volumes, now=77.0)
    named = [*held_for_run(series.run, "store1"), *(name for each in found for name in each.volumes)]
    assert sorted(named) == sorted(each.name for each in volumes)
    assert len({each.number for each in found}) == len(found)
    latest = {number: (epoch, time) for epoch, number, time in sorted(places) if number}
    assert {each.number: (each.epoch, each.time) for each in found if each.state != "passed-over"} == latest
