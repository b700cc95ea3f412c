from contextlib import nullcontext, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkpoint_pool.config import Config, Pool, Store
from checkpoint_pool.errors import Refused
from checkpoint_pool.model.options import Keep, Options, Signal
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.model.units import DAY, GIB, MIB, TIB
from checkpoint_pool.rules import admission
from checkpoint_pool.rules.globs import Globs

seeded = settings(derandomize=True, database=None, deadline=None)

CONFIG = Config(
    ("head",),
    {"store1": Store({"a": "192.0.2.11"})},
    {"fast": Pool(("store1",), keep=Keep(3)), "odd": Pool(("store1",), size=int(0.7 * GIB))},
)
EVERYTHING = {
    "size": "500G",
    "keep": "last=2,every=1h",
    "expire": "14-0",
    "when": "Marker:*.Done",
    "ignore": "a, tmp/*,a,",
    "signal": "B:USR1@30",
    "every": "30m",
    "verify": "python check.py",
    "partitions": "spare,main",
    "continue": "3",
    "retry": "1",
    "name": "my-model",
    "from": "812@3",
    "copy-to": "out/%j",
}


def admit(values, partitions=("main", "spare")):
    return admission.admit({"pool": "fast"} | values, CONFIG, partitions)


def test_defaults_come_from_the_pool():
    assert admit({}) == Options(pool="fast", size=TIB, keep=Keep(3), expire=30 * DAY)


def test_every_option():
    assert admit(EVERYTHING) == Options(
        pool="fast",
        size=500 * GIB,
        size_fixed=True,
        keep=Keep(2, 3600),
        expire=14 * DAY,
        when="marker",
        marker="*.Done",
        ignore=("a", "tmp/*"),
        signal=Signal("USR1", True, 30),
        every=1800,
        verify="python check.py",
        partitions=("spare", "main"),
        continues=3,
        retries=1,
        name="my-model",
        source=Ref("812", 3),
        copy_to="out/%j",
    )


def test_sizes_are_whole_extents():
    assert admit({"size": "0.7G"}).size == admit({"pool": "odd"}).size == 720 * MIB


def test_partitions():
    assert admit({"partitions": "None"}).partitions == ()
    assert admit({"partitions": "gpu"}, partitions=None).partitions == ("gpu",)


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("pool", "slow", "no pool 'slow': the pools are fast, odd"),
        ("size", "17T", "--checkpoint-size: 17 TiB is out of range.* 512 MiB to 16 TiB"),
        ("size", "100M", "out of range"),
        ("expire", "366d", "--checkpoint-expire: .*at most 365 days"),
        ("expire", "6M", "minutes or months"),
        ("keep", " ", "--checkpoint-keep: give a value"),
        pytest.param("verify", "x" * 4097, "1 to 4096 characters", id="long"),
        ("when", "marker", "such as marker:"),
        ("when", "marker:*", "such as marker:"),
        ("when", "settled:*", "none of settled"),
        ("when", "always", "none of settled"),
        ("ignore", ",", "1 to 64 items"),
        ("every", "5s", "too often"),
        ("every", "5m", "needs a signal"),
        ("partitions", "spare,gpu", "no partition 'gpu'.*main,spare"),
        ("name", "7b-model", "start with a letter"),
        ("copy-to", "~/results", "write the path out"),
        ("copy-to", "/scratch/$USER", "write the path out"),
    ],
)
def test_refusals(option, value, message):
    with pytest.raises(Refused, match=message):
        admit({option: value})


def test_an_option_needs_a_pool():
    with pytest.raises(Refused, match=r"--checkpoint-keep needs a pool.*fast, odd"):
        admission.admit({"keep": "3"}, CONFIG, None)


@seeded
@given(st.dictionaries(st.sampled_from([*EVERYTHING, "uid"]), st.text() | st.from_regex(r"\A[0-9]{1,5}[GTd]\Z")))
def test_forged_values_stay_within_the_pools_limits(values):
    with suppress(Refused):
        options = admit(values)
        assert options.size <= 16 * TIB and options.expire <= 365 * DAY and options.keep.last >= 1


@pytest.mark.parametrize(
    ("size", "used", "grown"), [(100, 40, 100), (100, 41, 200), (100, 99, 400), (600, 500, 1000), (0, 5, 0)]
)
def test_growth(size, used, grown):
    assert admission.grown_size(size, used, limit=1000) == grown


@pytest.mark.parametrize(
    ("pattern", "label", "path"),
    [
        ("out", "820", "/home/u/out"),
        ("/data/%x-%j", "820", "/data/a_b-820"),
        ("/data/%A/%a", "812_7", "/data/812/7"),
        ("/data/%A", "812_7", "/data/812/812_7"),
        ("/data/100%%j", "812_7", "/data/100%j/812_7"),
    ],
)
def test_copy_destinations(pattern, label, path):
    assert admission.copy_destination(pattern, label, 820, "a/b", "/home/u") == path


@pytest.mark.parametrize(
    ("glob", "path", "names", "covers"),
    [
        ("*.pt", "a/b/model.pt", True, True),
        ("*.pt", "model.pth", False, False),
        ("*.pt", "model.PT", False, False),
        ("*.pt", "new\nline.pt", True, True),
        ("wandb/", "x/wandb/run/log", False, True),
        ("wandb", "my-wandb", False, False),
        ("checkpoint-*/state.json", "out/checkpoint-5/state.json", True, True),
        ("checkpoint-*/state.json", "checkpoint-5/deep/state.json", False, False),
        ("tmp/*", "tmp/a/b", False, True),
        ("a/**/z", "a/z", True, True),
        ("a/**/z", "a/b/c/z", True, True),
        ("a/**/z", "b/z", False, False),
        ("**/DONE", "DONE", True, True),
        ("./DONE", "DONE", True, True),
        ("$CHECKPOINT_DIR/DONE", "DONE", True, True),
        ("${CHECKPOINT_DIR}/a/*", "a/b", True, True),
        ("[", "[", True, True),
        ("/", "a", False, False),
    ],
)
def test_globs(glob, path, names, covers):
    globs = Globs([glob, "something/else"])
    assert (globs.names(path), globs.covers(path)) == (names, covers)


@seeded
@given(st.lists(st.text("ab*?[]!-^\\/.", max_size=8), max_size=3), st.text("ab/", min_size=1))
def test_several_globs_match_what_any_one_does(globs, path):
    assert Globs(globs).names(path) == any(Globs([glob]).names(path) for glob in globs)


@pytest.mark.parametrize(
    ("account", "partition", "layout", "nodes", "complaint"),
    [
        ("Physics", "gpu", "shared", 500, None),
        ("chemistry", "gpu", "shared", 1, "for the accounts physics"),
        ("", "gpu", "shared", 1, "for the accounts physics"),
        ("physics", "cpu", "shared", 1, "serves the partitions gpu"),
        ("physics", "gpu", "per-node", 65, "up to 64 nodes"),
    ],
)
def test_a_pool_is_limited_by_what_slurm_has_chosen(account, partition, layout, nodes, complaint):
    pool = Pool(("store1",), accounts=("physics",), partitions=("gpu",))
    options = Options(pool="fast", size=1, keep=pool.keep, expire=1, account=account, layout=layout)
    with pytest.raises(Refused, match=complaint) if complaint else nullcontext():
        admission.require_allowed(options, pool, partition, nodes)
