"""Placement, copies, succession and capacity, in pools of several stores."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from checkpoint_pool.config import Config, Pool, Quotas, Store
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.load import Load
from checkpoint_pool.model.options import Keep, Options
from checkpoint_pool.model.series import Checkpoint, Claim, Dossier, Run, Series, Succession, Volume
from checkpoint_pool.model.units import DAY, GIB, MIB, TIB
from checkpoint_pool.rules import capacity, copies, retention, stores, succession
from checkpoint_pool.rules.outlook import Outlook, Sightings

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

POOL = Pool(("a", "b", "c"), copies=2, lost_after=120)
UP = Load(capacity=TIB, data=0.1)
LOADS = {
    "up": UP,
    "busy": replace(UP, volumes=5),
    "tight": replace(UP, data=0.85),
    "full": replace(UP, data=0.96),
    "draining": replace(UP, draining=True),
    "down": Load(problem="it is silent"),
    "lost": Load(problem="it is gone"),
}
RUN = Run(
    epoch=1, job="812", restarts=0, partition="main", nodes=("n1",), volumes=(Volume("r", "u", "n1", "a"),), started=0
)
SERIES = Series(
    key="k1",
    claim=Claim(token="ab", job=812, label="812", uid=1001, gid=100),
    options=Options(pool="safe", size=GIB, keep=Keep(), expire=DAY),
    created=0,
    size=GIB,
    home="a",
    deputy="b",
    run=RUN,
)


def outlook(words="up up up", domains="abc", copies=2):
    states = dict(zip("abc", words.split(), strict=True))
    lost = frozenset(name for name, state in states.items() if state == "lost")
    loads = {name: LOADS[state] for name, state in states.items()}
    return Outlook("safe", replace(POOL, copies=copies), loads, lost, dict(zip("abc", domains, strict=True)).get)


def checkpoint(number, where="a", **fields):
    """`where` has a word for each rank, and in it a letter for each store."""
    held = tuple(map(tuple, where.split()))
    usual = {"series": "k1", "epoch": 1, "time": 10 * number, "reason": "save", "state": "good", "size": 1}
    usual["volumes"] = tuple(f"c{number}-{rank}" for rank in range(len(held)))
    return Checkpoint(number=number, stores=held, **usual | fields)


def history(*places):
    return [checkpoint(number, where) for number, where in enumerate(places, 1)]


@pytest.mark.parametrize(
    ("states", "choices", "newcomer", "far", "first", "chosen"),
    [
        ("busy up tight", "abc", True, "", "", "b"),
        ("busy up up", "abc", True, "", "a", "a"),
        ("up busy down", "abc", True, "a", "a", "b"),
        ("up down draining", "abc", True, "a", "", "a"),
        ("tight up up", "a", False, "", "", "a"),
        ("draining down full", "a", False, "", "", "a"),
        ("up up down", "abc abc abc", True, "", "", "aba"),
    ],
)
def test_placement(states, choices, newcomer, far, first, chosen):
    ranks = [list(each) for each in choices.split()]
    assert stores.place(outlook(states), ranks, GIB, newcomer, [far] * len(ranks), first) == list(chosen)


def test_a_job_that_fits_nowhere_hears_of_each_store():
    with pytest.raises(Unavailable, match=r"silent; b is being drained; .* new series on c: its data is 85% full"):
        stores.place(outlook("down draining tight"), [POOL.stores], GIB, True, [()])


@seeded
@given(st.lists(st.sampled_from(list(LOADS)), min_size=2, max_size=2), st.integers(1, 12))
def test_ranks_are_spread_evenly_over_the_stores_that_can_serve(others, ranks):
    states = ["up", *others]
    taken = Counter(stores.place(outlook(" ".join(states)), [POOL.stores] * ranks, GIB, True, [()] * ranks))
    shares = [taken[name] for name, state in zip("abc", states, strict=True) if state in ("up", "busy")]
    assert sum(shares) == ranks and max(shares) - min(shares) <= 1


def test_a_run_starts_from_verified_copies_and_a_new_rank_anywhere():
    point = checkpoint(1, "ab b", unverified=("a",))
    assert stores.origins(outlook(), point, 3) == [["b"], ["b"], POOL.stores]
    assert stores.origins(outlook(), point, 1) == [["b"]]


@pytest.mark.parametrize(
    ("view", "where", "copies", "stranded"),
    [
        (outlook(), "ab ab", 2, False),
        (outlook(), "ab b", 1, False),
        (outlook(domains="xxy"), "ab", 1, False),
        (outlook("down up up"), "a", 1, False),
        (outlook("lost up up"), "ab", 1, False),
        (outlook("lost up up"), "ab a", 0, True),
        (outlook("lost up up", copies=1), "a", 0, False),
    ],
)
def test_a_checkpoint_is_as_safe_as_its_weakest_rank(view, where, copies, stranded):
    assert (view.copies(checkpoint(1, where)), bool(view.stranded(checkpoint(1, where)))) == (copies, stranded)


@pytest.mark.parametrize(
    ("states", "why"), [("up down lost", ""), ("up full lost", "b is nearly full; it is gone"), ("up up draining", "")]
)
def test_when_a_second_copy_is_not_worth_waiting_for(states, why):
    assert outlook(states).hindrance() == why


def test_a_store_is_lost_only_after_the_pools_time_without_service():
    config = Config(("head",), dict.fromkeys("abc", Store({"a": "192.0.2.11"})), {"safe": POOL})
    seen = Sightings(config, 0)
    for name in "ab":
        seen.heard(name, {"safe": UP}, 50)
    seen.missed("a", "it is silent")
    assert [seen.outlook("safe", now).lost for now in (119, 120, 170)] == [set(), {"c"}, {"a", "c"}]
    seen.heard("a", {"safe": UP}, 200)
    seen.burden("a", "safe", GIB)
    assert seen.outlook("safe", 900).open == ["b", "a"]


@pytest.mark.parametrize(
    ("view", "deputy"),
    [
        (outlook("up down up"), "b"),
        (outlook("up lost up"), "c"),
        (outlook("up lost down"), "b"),
        (outlook("up draining down"), ""),
        (outlook(domains="xxy"), "c"),
        (outlook(copies=1), ""),
    ],
)
def test_the_deputy(view, deputy):
    assert stores.deputy(view, SERIES) == deputy


def test_a_series_is_handed_on_only_at_rest():
    view, resting = outlook("draining busy up"), replace(SERIES, run=replace(RUN, state="closed"))
    assert stores.heir(view, resting, history("ac")) == "b"
    assert stores.heir(view, SERIES, history("ac")) is stores.heir(view, resting, [checkpoint(1, size=None)]) is None


@pytest.mark.parametrize(
    ("states", "checkpoints", "moves"),
    [
        ("up up up", history("a", "a"), ["2.0+b"]),
        ("up up up", history("ac", "a"), ["2.0+c"]),
        ("up up down", history("a b"), ["1.0+b", "1.1+a"]),
        ("up down up", history("ab"), []),
        ("up lost up", history("ab"), ["1.0+c"]),
        ("up full down", history("a"), []),
        ("up up up", history("abc"), ["1.0-c"]),
        ("draining down down", history("ab"), []),
        ("draining up up", history("ab"), ["1.0+c"]),
        ("up up up", [checkpoint(1, size=None), checkpoint(2, state="bad"), checkpoint(3, deleted=1)], []),
    ],
)
def test_moves(states, checkpoints, moves):
    found = copies.next_moves(outlook(states), SERIES, checkpoints)
    assert [f"{each.checkpoint.number}.{each.rank}{'-+'[each.adds]}{each.store}" for each in found] == moves


@settings(seeded, max_examples=150)
@given(
    st.tuples(*[st.sampled_from(list(LOADS))] * 3),
    st.sampled_from(["abc", "xxy"]),
    st.integers(1, 2),
    st.lists(st.sampled_from(["a", "b", "ab", "bc", "abc", "a b", "ac bc"]), min_size=1, max_size=3),
)
def test_moves_come_to_an_end_and_never_drop_the_last_readable_copy(states, domains, wanted, places):
    view, checkpoints = outlook(" ".join(states), domains, wanted), history(*places)
    for _ in range(20):
        for move in copies.next_moves(view, SERIES, checkpoints):
            each = checkpoints[move.checkpoint.number - 1]
            held = set(each.stores[move.rank]) ^ {move.store}
            assert (move.store in held) == move.adds and any(map(view.is_up, held))
            assert move.store in view.open or not move.adds
            checkpoints[each.number - 1] = replace(each, stores=each.with_stores(move.rank, sorted(held)))
    assert copies.next_moves(view, SERIES, checkpoints) == []


def test_a_copy_builds_on_the_nearest_good_one_that_both_stores_have():
    checkpoints = [*history("ab", "ab", "ac"), checkpoint(4, "ab", state="bad"), checkpoint(5)]
    assert copies.bases(checkpoints, copies.Move(checkpoints[-1], 0, "b", True), "a") == ["c2-0", "c1-0"]


@pytest.mark.parametrize(("state", "held"), [("live", {"r", "p"}), ("fenced", {"r"}), ("closed", set())])
def test_what_a_run_holds_on_a_store(state, held):
    run = replace(RUN, state=state, peers=(Volume("p", "u", "", "a"), Volume("q", "u", "", "b")))
    assert stores.held_for_run(run, "a") == held


def dossier(series, checkpoints, revision=1):
    return Dossier(series=series, revision=revision, checkpoints=checkpoints, runs=[], events=[], followers=[])


HEIR = succession.succeeded(dossier(replace(SERIES, numbered=2), [checkpoint(2, "ab")], 7), "b")


def test_a_save_whose_number_alone_reached_the_deputy_comes_back_under_it():
    heir = succession.succeeded(dossier(replace(SERIES, numbered=3), [checkpoint(2, "ab")], 7), "b")
    [stray] = succession.strays(dossier(SERIES, history("ab", "ab", "a")), dossier(heir, [checkpoint(2, "ab")]), "a")
    gone_on = replace(heir, numbered=9, run=replace(RUN, epoch=2))
    back = succession.welcomed(gone_on, [checkpoint(2, "ab")], stray)
    assert (back.number, back.state) == (3, "passed-over")
    many = [replace(back, number=number, reason="settled") for number in range(1, 9)]
    assert retention.surplus(gone_on, many, 2) == []


def test_a_store_that_is_drained_under_a_run_keeps_the_base_of_its_next_copy():
    draining = Outlook("safe", replace(POOL, copies=1), {"a": LOADS["draining"], "b": UP}, frozenset(), str)
    [move] = copies.next_moves(draining, replace(SERIES, run=RUN), history("ab", "ab"))
    assert (move.checkpoint.number, move.store, move.adds) == (1, "a", False)
    assert copies.next_moves(draining, replace(SERIES, run=RUN), history("b", "ab")) == []


def test_a_successor_outranks_the_old_home_and_loses_its_run():
    assert (HEIR.home, HEIR.deputy, HEIR.successions, HEIR.run.state) == ("b", "a", (Succession(8, 2, 2),), "lost")
    assert SERIES.authority < succession.succeeded(dossier(SERIES, [], 6), "c").authority < HEIR.authority


@seeded
@given(st.lists(st.tuples(st.integers(0, 99), st.sampled_from("abc")), min_size=1, max_size=40))
def test_authority_only_rises(changes):
    series = SERIES
    for revision, home in changes:
        before, series = series, succession.succeeded(dossier(series, [], revision), home)
        assert series.authority > before.authority and len(series.successions) <= succession.MOST_REMEMBERED


@pytest.mark.parametrize(
    ("own", "numbers"), [(SERIES, [3]), (replace(SERIES, term=succession.REBUILT), [1, 3]), (HEIR, [])]
)
def test_strays_are_what_the_successor_never_knew(own, numbers):
    ours, theirs = dossier(own, history("ab", "ab", "ab", "c")), dossier(HEIR, [checkpoint(2, "ab")])
    assert succession.strays(ours, theirs, "a") == [checkpoint(number) for number in numbers]


@pytest.mark.parametrize(
    ("numbered", "epoch", "number", "state"), [(2, 1, 3, "good"), (2, 2, 3, "passed-over"), (5, 2, 6, "passed-over")]
)
def test_a_stray_cannot_overrule_a_later_run(numbered, epoch, number, state):
    series = replace(HEIR, numbered=numbered, run=replace(RUN, epoch=epoch))
    found = succession.welcomed(series, history("b", "b"), checkpoint(3))
    assert (found.number, found.state, found.volumes) == (number, state, ("c3-0",))


def test_a_stray_whose_number_went_to_the_run_that_was_cut_off_is_still_good():
    cut_off = checkpoint(3, volumes=("r",), state="passed-over", reason="exit", cut_off=True)
    found = succession.welcomed(replace(HEIR, numbered=3), [*history("b", "b"), cut_off], checkpoint(3))
    assert (found.number, found.state, found.detail) == (4, "good", "it was saved as 812@3")


def test_an_old_stray_is_not_put_first_though_the_clock_has_stepped_back():
    series = replace(HEIR, numbered=2, run=replace(RUN, epoch=1, started=0))
    found = succession.welcomed(series, [checkpoint(2, "ab")], checkpoint(1, time=9000))
    assert (found.number, found.state) == (3, "passed-over")


@pytest.mark.parametrize(("revision", "numbers"), [(7, []), (8, [2])])
def test_a_copy_is_handed_in_if_the_successor_went_by_older_records(revision, numbers):
    ours, theirs = dossier(SERIES, [checkpoint(2, "ab")], revision), dossier(HEIR, [checkpoint(2, "b")])
    assert [each.number for each in succession.strays(ours, theirs, "a")] == numbers


def test_a_rebuild_does_not_hand_in_the_volume_of_a_run_that_is_not_closed():
    left = checkpoint(3, state="passed-over", volumes=(RUN.volumes[0].name,), unsealed=True)
    own = dossier(replace(SERIES, term=succession.REBUILT), [left])
    for state, strays in (("lost", []), ("closed", [left])):
        run = replace(RUN, state=state, volumes=(replace(RUN.volumes[0], store="a"),))
        assert succession.strays(own, dossier(replace(HEIR, run=run), []), "a") == strays


def test_a_last_state_is_a_stray_though_the_successor_has_passed_it_over():
    last = checkpoint(3, reason="exit")
    guess = replace(last, state="passed-over", cut_off=True)
    assert succession.strays(dossier(SERIES, [last]), dossier(HEIR, [guess]), "a") == [last]
    assert succession.stand_in([guess], last) == guess
    assert succession.strays(dossier(SERIES, [last]), dossier(HEIR, [last]), "a") == []


@pytest.mark.parametrize(("newest", "removed"), [("a", [1]), ("ab", [1, 2, 3])])
def test_checkpoints_that_lost_a_copy_stay_until_a_newer_one_has_both(newest, removed):
    series = replace(SERIES, options=replace(SERIES.options, keep=Keep(1)))
    found = [checkpoint(1), checkpoint(2, "b", mending=True), checkpoint(3, mending=True), checkpoint(4, newest)]
    assert [each.number for each in retention.surplus(series, found, 2)] == removed


@pytest.mark.parametrize(("newest", "removed"), [("a b", [1]), ("ab b", [1, 2]), ("ab ab", [1, 2])])
def test_the_newest_that_would_survive_each_store_stays(newest, removed):
    series = replace(SERIES, options=replace(SERIES.options, keep=Keep(1)))
    found = [checkpoint(1, "a b"), checkpoint(2, "ab b"), checkpoint(3, newest)]
    assert [each.number for each in retention.surplus(series, found, 2)] == removed


def test_the_ranks_of_rebuilt_records_are_joined():
    ours = replace(checkpoint(1, volumes=("c1-0", "")), stores=(("a",), ()))
    theirs = replace(ours, volumes=("", "c1-1"), stores=((), ("b",)))
    assert succession.welcomed(replace(SERIES, term=succession.REBUILT), [ours], theirs) == checkpoint(1, "a b")


def test_a_stray_is_not_taken_for_another_save_of_the_same_second():
    known, stray = checkpoint(2, "ab", time=20.1), checkpoint(3, time=20.8)
    assert succession.welcomed(HEIR, [known], stray) == stray


@pytest.mark.parametrize(
    ("fields", "newcomer", "why"),
    [
        ({"data": 0.8, "metadata": 0.8}, True, None),
        ({"data": 0.81}, True, "its data is 81% full"),
        ({"metadata": 0.9}, True, "its metadata is 90% full"),
        ({"data": 0.94}, False, None),
        ({"data": 0.96}, False, "its data is 96% full"),
        ({"metadata": 0.91}, False, "its metadata is 91% full"),
        ({"volumes": 1, "promised": 99 * TIB}, True, None),
        ({"volumes": 1, "promised": 100 * TIB}, False, None),
        (
            {"volumes": 1, "promised": 100 * TIB},
            True,
            "its running jobs' volumes would be more than 100 times its 1 TiB",
        ),
    ],
)
def test_a_new_series_waits_for_headroom(fields, newcomer, why):
    assert capacity.obstacle(replace(UP, **fields), POOL, TIB, newcomer) == why


@pytest.mark.parametrize(
    ("data", "metadata", "rate", "pressed", "stop"),
    [
        (0.5, 0.5, 0.1, False, False),
        (0.85, 0, 0.001, False, False),
        (0.85, 0, 0.02, False, True),
        (0.9, 0, 0, True, False),
        (0.95, 0, 0, True, True),
        (0.1, 0.86, 0, True, False),
        (0.1, 0.9, 0, True, True),
    ],
)
def test_near_the_limit(data, metadata, rate, pressed, stop):
    load = replace(UP, data=data, metadata=metadata)
    assert (capacity.is_pressed(load), capacity.must_stop(load, rate)) == (pressed, stop)


@seeded
@given(st.integers(GIB, 1024 * TIB))
def test_metadata_can_address_every_chunk(size):
    chunk, metadata = capacity.geometry(size)
    assert chunk >= 64 << 10 and chunk.bit_count() == 1
    assert max(64 * MIB, size // chunk * 64) <= metadata <= capacity.LARGEST_METADATA


@seeded
@given(st.floats(0, 1), st.floats(0, 1), st.integers(0, 2**20), st.integers(64, 16 << 10))
def test_growth_fits_the_volume_group(data, metadata, spare, size):
    load = replace(UP, data=data, metadata=metadata, spare=spare * MIB)
    more_data, more_metadata = capacity.growth(load, POOL, size * MIB)
    assert min(more_data, more_metadata) >= 0 and more_data + 2 * more_metadata <= load.spare
    assert not more_metadata or size * MIB + more_metadata <= capacity.LARGEST_METADATA
    assert capacity.wants_room(load, POOL) or more_data == more_metadata == 0


def test_a_pool_grows_before_admission_stops():
    load = replace(UP, data=0.46, spare=TIB)
    assert capacity.growth(load, POOL, GIB) == (0, 0)
    assert capacity.growth(load, replace(POOL, headroom=0.5), GIB) == (TIB // 4, 0)


@pytest.mark.parametrize(
    ("uid", "user", "account", "slack", "why"),
    [
        (1, "ann", "", 1, "user ann has 10 GiB stored, and a quota of 10 GiB"),
        (1, "ann", "", 1.1, None),
        (2, "bob", "", 1, None),
        (2, "bob", "arts", 1, None),
        (3, "eve", "physics", 1, "account physics has 26 GiB stored, and a quota of 25 GiB"),
    ],
)
def test_quotas(uid, user, account, slack, why):
    quotas = Quotas(users={"default": 10 * GIB, "bob": TIB}, accounts={"Physics": 25 * GIB})
    footprints = [(1, "physics", 6 * GIB), (1, "arts", 4 * GIB), (2, "physics", 20 * GIB)]
    assert capacity.excess(replace(POOL, quotas=quotas), footprints, uid, user, account, slack) == why
