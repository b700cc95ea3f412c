"""Jobs on several nodes: when their volumes make a checkpoint, who is to blame, and how ranks are shown."""

import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkpoint_pool.errors import Refused
from checkpoint_pool.model.crew import Sight
from checkpoint_pool.model.files import File
from checkpoint_pool.model.manifest import Entry, Manifest
from checkpoint_pool.model.series import Verdict
from checkpoint_pool.rules import groups
from checkpoint_pool.rules.blame import CUT, DOUBTFUL, Blame
from checkpoint_pool.trees import ranks
from checkpoint_pool.trees.request import decode_counts, encode_request

seeded = settings(derandomize=True, database=None, deadline=None)

DONE = Sight(dirty=True, ripe=True, quiet=10, awaited=groups.patience(True))


@pytest.mark.parametrize(
    ("sights", "obstacle", "ripe"),
    [
        ([Sight(obstacle="x is open")], "x is open", False),
        ([DONE, Sight(obstacle="x is open", dirty=True)], "x is open on n2", False),
        ([DONE, DONE], None, True),
        ([DONE, Sight(dirty=True, quiet=1)], None, False),
        ([DONE, Sight(awaited=groups.patience(True))], "n2 has not written its part", True),
        ([DONE, Sight()], None, True),
        ([Sight(dirty=True, ripe=True, quiet=groups.STRAGGLING), Sight(awaited=groups.patience(False))], None, True),
        (
            [Sight(dirty=True, ripe=True, quiet=86400), Sight(awaited=groups.patience(True))],
            "n2 has not written its part",
            True,
        ),
        ([Sight(awaited=groups.patience(True))] * 2, None, False),
    ],
)
def test_a_group_waits_for_every_node(sights, obstacle, ripe):
    named = {f"n{number}": each for number, each in enumerate(sights, 1)}
    assert (groups.obstacle(named), groups.is_ripe(named)) == (obstacle, ripe)


WHOLE, IDLE, TORN = Verdict("checkpoint"), Verdict("minor", idle=True), Verdict("passed-over", "x was cut")
CUT_OFF = Verdict("passed-over", "no path", io_failed=True)


@pytest.mark.parametrize(
    ("own", "other", "succeeded", "kind", "detail", "broke"),
    [
        (WHOLE, WHOLE, False, "checkpoint", "", False),
        (WHOLE, IDLE, True, "checkpoint", "", False),
        (IDLE, WHOLE, True, "checkpoint", "", False),
        (WHOLE, IDLE, False, "passed-over", "only some of its nodes", False),
        (IDLE, IDLE, True, "minor", "", False),
        (WHOLE, TORN, True, "passed-over", "x was cut on n2", False),
        (WHOLE, None, False, "passed-over", "n2 did not report", True),
        (WHOLE, None, True, "passed-over", "n2 did not report", False),
        (WHOLE, CUT_OFF, False, "passed-over", "no path on n2", True),
    ],
)
def test_the_last_state_of_a_group(own, other, succeeded, kind, detail, broke):
    verdict = groups.last_state(own, {"n2": other}, succeeded)
    assert (verdict.kind, verdict.io_failed) == (kind, broke) and detail in verdict.detail


@seeded
@given(
    st.sampled_from([WHOLE, IDLE, TORN]),
    st.lists(st.sampled_from([WHOLE, IDLE, TORN, None]), max_size=4),
    st.booleans(),
)
def test_no_mixed_last_state_is_a_checkpoint(own, others, succeeded):
    verdict = groups.last_state(own, {f"n{rank}": each for rank, each in enumerate(others)}, succeeded)
    everyone = [own, *others]
    sound = WHOLE in everyone and all(each == WHOLE or (each == IDLE and succeeded) for each in everyone)
    assert (verdict.kind == "checkpoint") == sound


FILE = File(b"1", "model.pt", 5, 0)


@pytest.mark.parametrize(
    ("exiting", "later", "status", "reasons"),
    [
        (True, 0, signal.SIGKILL, {CUT}),
        (True, 50, signal.SIGTERM, {CUT}),
        (False, 0, signal.SIGKILL, set()),
        (False, 1, 1 << 8, {DOUBTFUL}),
        (False, 1, signal.SIGINT, {DOUBTFUL}),
        (False, 4, 1 << 8, set()),
        (False, 1, 2 << 8, set()),
        (True, 20, 1 << 8, {DOUBTFUL}),
    ],
)
def test_what_a_death_casts_doubt_on(exiting, later, status, reasons):
    blame = Blame()
    assert blame.closed(0, FILE, 7, exiting) is blame.died(0, 8, status) is None
    assert set(blame.died(later, 7, status).suspects) == {(FILE, why) for why in reasons}


@seeded
@given(st.integers(1, 5), st.integers(0, 5))
def test_a_killed_writers_files_are_cut_whenever_its_death_is_heard(files, heard_after):
    blame, deaths = Blame(), []
    steps = [File(b"%d" % number, "shard", 5, 0) for number in range(files)]
    for step in [*steps[:heard_after], None, *steps[heard_after:]]:
        deaths.append(blame.closed(0, step, 7, True) if step else blame.died(0, 7, signal.SIGKILL))
    assert [each for death in deaths if death for each in death.suspects] == [(file, CUT) for file in steps]


@pytest.mark.parametrize(("ago", "doubted"), [(9, [FILE]), (5, [])])
def test_doubt_goes_by_when_the_writer_failed_and_not_by_when_that_was_heard(ago, doubted):
    blame = Blame()
    blame.closed(0, FILE, 7, False)
    assert [file for file, _ in blame.died(10, 7, 1 << 8, ago).suspects] == doubted


def test_a_rename_a_requeue_or_a_reused_process_id_casts_no_doubt():
    blame = Blame()
    blame.closed(0, FILE, 7, False)
    blame.put_in_place(FILE)
    assert FILE.id not in [file.id for file, _ in blame.died(1, 7, 1 << 8).suspects]
    assert blame.closed(10, FILE, 7, True) is blame.died(70, 7, signal.SIGKILL) is None
    blame.closed(80, FILE, 9, False)
    blame.absolve(80)
    assert blame.died(80, 9, signal.SIGKILL) is None


@pytest.mark.parametrize(
    ("path", "reached"),
    [(b"", {0: b"", 1: b""}), (b"/", {0: b"", 1: b""}), (b"1/", {1: b""}), (b"./0/a/b", {0: b"a/b"})],
)
def test_a_path_begins_with_a_rank(path, reached):
    assert ranks.scope(path, 2) == reached


@pytest.mark.parametrize("path", [b"2", b"01", b"-1", b"model.pt"])
def test_any_other_path_is_refused(path):
    with pytest.raises(Refused, match="a directory for each rank, from 0 to 1"):
        ranks.scope(path, 2)


@seeded
@given(st.lists(st.lists(st.integers(1, 3), max_size=4), min_size=1, max_size=12))
def test_hard_links_and_requests_stay_within_their_rank(inodes):
    parts = {
        rank: Manifest(tuple(Entry(b"f%d" % at, "file", 0o600, linked=True, inode=n) for at, n in enumerate(each)))
        for rank, each in enumerate(inodes)
    }
    whole = ranks.joined(parts, True, 5)
    assert [each.path for each in whole.entries if each.kind == "directory"] == [b"%d" % rank for rank in parts]
    owners = [int(each.path.partition(b"/")[0]) for each in whole.distinct_files()]
    for rank, request in ranks.split(encode_request(owners), parts).items():
        distinct = len(set(inodes[rank]))
        assert decode_counts(request, distinct) == [rank] * distinct
    with pytest.raises(Refused, match="does not fit"):
        ranks.split(encode_request([*owners, 0]), parts)
