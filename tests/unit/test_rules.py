"""Retention, the resume point, jobs, placement, detection and the story."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from checkpoint_pool.config import Alternate, Contacts, FastDetection, Pool
from checkpoint_pool.errors import Refused, Unavailable
from checkpoint_pool.model import sbatch
from checkpoint_pool.model.options import Keep, Options, Signal
from checkpoint_pool.model.probe import Probe, Stage
from checkpoint_pool.model.reports import Recovery, Summary
from checkpoint_pool.model.series import Checkpoint, Claim, Detour, Event, Progress, Run, Series, Terms, Volume
from checkpoint_pool.model.slurm import Job, Node
from checkpoint_pool.model.units import DAY, HOUR, TIB
from checkpoint_pool.rules import access, detection, jobs, placement, resume, retention, story

seeded = settings(derandomize=True, database=None, deadline=None)

RUN = Run(
    epoch=1,
    job="812",
    restarts=0,
    partition="main",
    nodes=("n1",),
    volumes=(Volume("v", "u", "n1", "store1"),),
    started=1000,
    launched=1000,
)
SERIES = Series(
    key="k1",
    claim=Claim(token="ab", job=812, label="812", uid=1001, gid=100),
    options=Options(pool="fast", size=TIB, keep=Keep(2), expire=30 * DAY),
    created=0,
    size=TIB,
    home="store1",
    run=RUN,
)
JOB = Job(label="812", uid=1001, state="RUNNING", submitted=900)


def series(run=None, **options):
    return replace(SERIES, options=replace(SERIES.options, **options), run=replace(RUN, **(run or {})))


def checkpoint(number, **fields):
    usual = {"series": "k1", "epoch": 1, "time": number * HOUR, "volumes": ("v",), "reason": "settled", "state": "good"}
    return Checkpoint(number=number, **usual | {"stores": (("store1",),)} | fields)


KINDS = {
    "g": {},
    "c": {"state": "checking"},
    "b": {"state": "bad", "detail": "a checksum is wrong"},
    "2": {"stores": (("store1", "store2"),)},
    "h": {"volumes": ("v", "w"), "stores": (("store1", "store2"), ("store1",))},
    "p": {"pinned": True},
    "m": {"minor": True},
    "d": {"deleted": 1.0},
    "t": {"state": "passed-over", "detail": "it is truncated"},
    "x": {"state": "passed-over", "reason": "exit", "detail": "it was cut short"},
}


def history(letters):
    return [checkpoint(number, **KINDS[letter]) for number, letter in enumerate(letters, 1)]


@pytest.mark.parametrize(
    ("letters", "removed"),
    [
        ("", []),
        ("ggggg", [1, 2, 3]),
        ("pggg", [2]),
        ("ggcbdx", []),
        ("ggmmm", [3]),
        ("gttttt", [2, 3]),
        ("xxxxxggg", [6]),
    ],
)
def test_retention(letters, removed):
    assert [each.number for each in retention.surplus(SERIES, history(letters))] == removed


@pytest.mark.parametrize(
    ("letters", "removed"), [("2ggg", [2]), ("22gg", [1]), ("2g2g", [1, 2]), ("2hgg", [2]), ("gggg", [1, 2])]
)
def test_retention_keeps_the_newest_that_has_two_copies_of_every_rank(letters, removed):
    assert [each.number for each in retention.surplus(SERIES, history(letters), copies=2)] == removed


def uncopied(checkpoint):
    return "" if all("store2" in each for each in checkpoint.stores) else "store1 was lost"


@seeded
@given(st.text("".join(KINDS), max_size=10), st.text("".join(KINDS), max_size=10))
def test_retention_spares_what_a_job_resumes_from_when_its_store_is_lost(before, after):
    checkpoints = history(f"{before}2{after}")
    doomed = retention.surplus(SERIES, checkpoints, copies=2)
    assert resume.candidate(SERIES, checkpoints, uncopied) not in [None, *doomed]


@pytest.mark.parametrize(("letters", "number"), [("2gc", 1), ("g2", 2), ("22h", 2), ("2bg", 1), ("xt", None)])
def test_stranded_checkpoints_are_passed_over(letters, number):
    found = resume.candidate(SERIES, history(letters), uncopied)
    assert (found and found.number) == number


@pytest.mark.parametrize("letters", ["gg", "bc", "dh"])
def test_a_job_whose_checkpoints_are_all_stranded_waits(letters):
    with pytest.raises(Unavailable, match=r"812@2 is out of reach.*store1 was lost"):
        resume.candidate(SERIES, history(letters), uncopied)


def test_every_keeps_the_first_of_each_period():
    doomed = retention.surplus(series(keep=Keep(2, 6 * HOUR)), history("g" * 20))
    assert set(range(1, 21)) - {each.number for each in doomed} == {1, 6, 12, 18, 19, 20}


@seeded
@given(st.text("".join(KINDS), max_size=30), st.builds(Keep, st.integers(1, 4), st.none() | st.just(6 * HOUR)))
def test_retention_spares_pins_the_newest_good_one_and_the_resume_point(letters, keep):
    checkpoints = history(letters)
    doomed = retention.surplus(series(keep=keep), checkpoints)
    left = [each for each in checkpoints if each not in doomed]
    good = [each for each, letter in zip(checkpoints, letters, strict=True) if letter in "gp2h"]
    assert all(each in left for each in good[-keep.last :])
    assert all(not each.pinned and each.state in ("good", "passed-over") for each in doomed)
    assert retention.surplus(series(keep=keep), left) == []
    if good:
        assert resume.candidate(SERIES, left) == resume.candidate(SERIES, checkpoints)


@seeded
@given(st.lists(st.integers(1, 10 * HOUR), max_size=30), st.integers(1, 3))
def test_every_keeps_the_same_whenever_retention_runs(gaps, last):
    spaced, everything, left = series(keep=Keep(last, 6 * HOUR)), [], []
    for number in range(1, len(gaps) + 1):
        everything.append(checkpoint(number, time=sum(gaps[:number])))
        left.append(everything[-1])
        left = [each for each in left if each not in retention.surplus(spaced, left)]
    assert left == [each for each in everything if each not in retention.surplus(spaced, everything)]
    assert {each.time // (6 * HOUR) for each in left} == {each.time // (6 * HOUR) for each in everything}


@pytest.mark.parametrize(
    ("fields", "due"),
    [
        ({}, 27 * DAY),
        ({"expires": 2 * DAY}, DAY),
        ({"expiry_announced": True}, 30 * DAY),
        ({"state": "deleted"}, 30 * DAY),
        ({"state": "active"}, None),
        ({"copy_due": True}, None),
        ({"expires": None}, None),
    ],
)
def test_expiry_is_announced_first(fields, due):
    assert retention.next_duty(replace(SERIES, **{"state": "ended", "ended": 0, "expires": 30 * DAY} | fields)) == due


@pytest.mark.parametrize(("letters", "number"), [("", None), ("xtd", None), ("gg", 2), ("gc", 2), ("gbxd", 1)])
def test_the_resume_point(letters, number):
    found = resume.candidate(SERIES, history(letters))
    assert (found and found.number) == number


def test_a_job_whose_checkpoints_all_fail_does_not_start_empty():
    with pytest.raises(Refused, match=r"no checkpoint of 812 passes its checks \(812@2: a checksum is wrong\)"):
        resume.candidate(SERIES, history("bbx"))


@pytest.mark.parametrize(
    ("verified", "took", "now", "counts"),
    [
        (None, 0, 101, False),
        (99, 60, 101, False),
        (101, 1, 110, True),
        (101, 1, 120, False),
        (101, 60, HOUR, True),
        (101, 60, 2 * DAY, False),
    ],
)
def test_how_long_a_verification_counts(verified, took, now, counts):
    assert resume.is_verified(checkpoint(1, verified=verified, verify_seconds=took), 100, now) == counts


def test_greetings():
    resumed = series({"epoch": 2, "restored": 2, "restored_ref": "812@2", "started": 5 * HOUR})
    lines = resume.greeting(resumed, history("xgx"))
    assert lines[:-1] == [
        "resumed from 812@2, taken 3 h ago",
        "passed over 812@3: it was cut short. To fetch it: sckpt get 812@3 DEST",
    ]
    assert "30 days" in lines[-1] and "--checkpoint-from=812" in lines[-1]
    assert "never completed a checkpoint" in resume.greeting(series({"epoch": 2}), [])[0]
    first, last = resume.greeting(series(name="mine"), [])
    assert "new, empty volume in pool fast" in first and "--checkpoint-name=mine" in last


@seeded
@given(st.text("abc =:", max_size=12).map(str.strip), st.text(min_size=1))
def test_stamps_and_holds_leave_the_comments_of_others_alone(theirs, cause):
    stamped = jobs.with_stamp(jobs.with_stamp(theirs, "old"), "k1")
    assert stamped == f"{theirs} checkpoint-pool=k1".strip()
    held = replace(JOB, admin_comment=jobs.with_hold(jobs.with_hold(stamped, "before"), cause))
    assert (jobs.stamp_of(held), jobs.hold_cause(held)) == ("k1", jobs.cause_as_written(cause))
    assert held.admin_comment.isprintable()
    assert jobs.with_hold(held.admin_comment, None) == stamped


@pytest.mark.parametrize(
    ("priority", "cause", "reason", "ours"),
    [
        (0, "no path", "JobHeldUser", True),
        (0, "no path", "JobHeldAdmin", False),
        (0, None, "JobHeldUser", False),
        (5, "no path", "None", False),
    ],
)
def test_whose_hold_it_is(priority, cause, reason, ours):
    job = replace(JOB, priority=priority, admin_comment=jobs.with_hold("", cause), reason=reason)
    assert jobs.held_by_us(job) == ours


@pytest.mark.parametrize(("eligible", "is_delay"), [(1021, True), (None, False), (900, False), (5000, False)])
def test_only_slurms_own_delay_is_cleared(eligible, is_delay):
    assert jobs.has_requeue_delay(replace(JOB, eligible=eligible), 121) == is_delay


@pytest.mark.parametrize(
    ("fields", "owns"),
    [
        ({}, True),
        ({"uid": 1002}, False),
        ({"submitted": 5000}, False),
        ({"submitted": 5000, "restarts": 1}, True),
        ({"submitted": 9000}, True),
        ({"submitted": 5000, "admin_comment": "checkpoint-pool=k1"}, True),
        ({"admin_comment": "checkpoint-pool=k2"}, True),
        ({"submitted": 5000, "restarts": 1, "admin_comment": "checkpoint-pool=k2"}, False),
    ],
)
def test_a_reused_job_id_owns_nothing(fields, owns):
    assert jobs.owns(replace(JOB, **fields), SERIES, now=6000) == owns


def test_a_job_that_failed_before_its_script_began_is_requeued():
    assert jobs.reason_to_requeue(series({"attached": None}), replace(JOB, state="FAILED"), False) == "failure"


def test_a_cause_fits_beside_a_long_comment_and_leaves_it_whole():
    held = jobs.with_hold("x" * 900, "é" * 500, jobs.LONGEST_COMMENT)
    assert 1000 < len(held.encode()) <= jobs.LONGEST_COMMENT
    assert jobs.with_hold(held, None) == "x" * 900


def test_stamping_leaves_a_cause_that_names_the_option():
    held = jobs.with_hold("", "add --checkpoint-pool=fast")
    assert jobs.with_stamp(held, "k1") == f"{held} checkpoint-pool=k1"


def test_fates():
    fates = {"SUSPENDED": "running", "COMPLETING": "completing", "REQUEUE_HOLD": "requeued", "TIMEOUT": "ended"}
    assert {state: jobs.fate(replace(JOB, state=state)) for state in fates} == fates
    assert jobs.fate(None) == "ended"


@pytest.mark.parametrize(
    ("job", "broke", "saved", "progress", "reason"),
    [
        ({"state": "FAILED"}, True, None, Progress(retried=1), "failure"),
        ({"state": "FAILED"}, False, None, Progress(), "retry"),
        ({"state": "OUT_OF_MEMORY"}, False, None, Progress(), "retry"),
        ({"state": "FAILED"}, False, None, Progress(retried=1), None),
        ({"state": "FAILED"}, False, None, Progress(retried=1, requeued_epoch=1), "retry"),
        ({"state": "TIMEOUT"}, False, 1500, Progress(), "continue"),
        ({"state": "TIMEOUT"}, False, None, Progress(), None),
        ({"state": "TIMEOUT"}, False, 1500, Progress(continued=1), None),
        ({"state": "CANCELLED"}, True, 1500, Progress(), None),
        ({"state": "COMPLETED"}, True, 1500, Progress(), None),
        ({"state": "FAILED", "requeue": False}, True, 1500, Progress(), None),
        ({"state": "FAILED", "batch": False}, True, 1500, Progress(), None),
        ({"state": "FAILED", "restarts": 1}, True, 1500, Progress(), None),
    ],
)
def test_reasons_to_requeue(job, broke, saved, progress, reason):
    finished = replace(series({"last_checkpoint": saved, "attached": 1001}, continues=1, retries=1), progress=progress)
    assert jobs.reason_to_requeue(finished, replace(JOB, **job), broke) == reason


def test_barren_runs_count_from_the_last_checkpoint_or_release():
    fifth = replace(series({"epoch": 5}), fruitful_epoch=2)
    assert jobs.barren_runs(fifth) == 3
    assert jobs.barren_runs(replace(fifth, progress=Progress(stopped_epoch=4))) == 1


@pytest.mark.parametrize(
    ("now", "job", "sent", "occasion"),
    [
        (1599, {}, (), None),
        (1600, {}, (), "schedule 1"),
        (1700, {}, ("schedule 1",), None),
        (2900, {}, ("schedule 1",), "schedule 3"),
        (4938, {}, (), "time limit 5000"),
        (4990, {}, ("time limit 5000",), None),
        (5990, {"ends": 6000}, ("time limit 5000",), "time limit 6000"),
        (1100, {"preempted": True}, (), "preemption"),
        (1600, {"state": "SUSPENDED"}, (), None),
    ],
)
def test_each_occasion_for_the_signal_is_used_once(now, job, sent, occasion):
    running = series({"attached": 1000, "signalled": sent}, signal=Signal("USR1", False, 60), every=600)
    assert jobs.signal_due(running, replace(JOB, **{"ends": 5000} | job), now, early=2) == occasion


@pytest.mark.parametrize(
    ("partitions", "detour", "home"),
    [
        (("main",), Detour(), ("main",)),
        (("main", "spare"), Detour(("spare",), home=("main",)), ("main",)),
        (("spare",), Detour(("spare",), home=("main",)), ("main",)),
        (("gpu", "spare"), Detour(("spare",), home=("main",)), ("gpu",)),
    ],
)
def test_the_owners_partitions(partitions, detour, home):
    assert placement.home(replace(JOB, partitions=partitions), detour) == home


SPARE, SLOW = Alternate("spare", qos="low"), Alternate("slow")


@pytest.mark.parametrize(
    ("asked", "own", "alternates"),
    [
        (None, ["main"], [SPARE, SLOW]),
        (None, ["main", "gpu"], [SPARE, SLOW]),
        (None, ["main", "spare"], [SLOW]),
        (None, ["other"], []),
        ((), ["main"], []),
        (("new", "spare", "main"), ["main"], [Alternate("new"), SPARE]),
        (("spare",), ["other"], [SPARE]),
    ],
)
def test_alternates(asked, own, alternates):
    pool = Pool(("store1",), alternates={"main": (SPARE, SLOW), "gpu": (Alternate("spare"),)})
    assert placement.alternates(series(partitions=asked).options, pool, own) == alternates


@pytest.mark.parametrize(
    ("fields", "own", "there"),
    [
        ({}, Terms("high", "gpu:2", "ib", 60), Terms("high", "gpu:2", "ib", 60)),
        ({"qos": "low", "reservation": "r"}, Terms("high"), Terms("low", reservation="r")),
        ({"gres_type": "v100"}, Terms(gres="gpu:a100:2,nvme:1"), Terms(gres="gpu:v100:2,nvme:1")),
        ({"gres_type": "v100"}, Terms(gres="gres/gpu:2"), Terms(gres="gres/gpu:v100:2")),
        ({"gres_type": "v100"}, Terms(gres="gpu:2080ti:1,gpumem:10"), Terms(gres="gpu:v100:1,gpumem:10")),
        ({"gres_type": "v100"}, Terms(), Terms()),
        ({"time_limit": HOUR}, Terms(minutes=600), Terms(minutes=60)),
        ({"time_limit": HOUR}, Terms(minutes=30), Terms(minutes=30)),
        ({"time_limit": HOUR}, Terms(), Terms(minutes=60)),
    ],
)
def test_terms_on_an_alternate(fields, own, there):
    assert placement.terms_on(Alternate("spare", **fields), own) == there


def test_probing_is_bounded_and_starts_with_suspects_and_idle_nodes():
    nodes = [Node(name=f"n{n}", partitions=("spare",), state="mixed", idle_cpus=n) for n in range(2000)]
    nodes += [Node(name=state, partitions=("spare",), state=state, idle_cpus=9999) for state in ("down", "idle*")]
    nodes += [Node(name="elsewhere", partitions=("main",), state="idle", idle_cpus=9999)]
    chosen = placement.candidates(nodes, "spare", excluded={"n1999"}, suspects={"n3"})
    assert chosen == ["n3", *(f"n{n}" for n in range(1998, 1987, -1))]


@pytest.mark.parametrize(
    ("stage", "text"),
    [
        (Stage("read", 0.5), "n3 can read from store1 (0.5 s), but not on fabric b: tell net"),
        (Stage("connect", 1, "late"), "n3 failed at stage connect with store1: late. This is for net to mend"),
        (Stage("read", 1, "EIO"), "n3 failed at stage read with store1: EIO. This is for disk to mend"),
    ],
)
def test_a_finding_names_who_can_mend_it(stage, text):
    assert placement.finding(Probe("n3", "store1", (stage,), ("b",)), Contacts(network="net", storage="disk")) == text


@pytest.mark.parametrize(
    ("agent", "addresses", "stores", "dead"),
    [
        (6, "ab", [{"a": 7, "b": 9, "z": 0}], True),
        (6, "ab", [{}], True),
        (5, "ab", [{"a": 60, "b": 60}], False),
        (60, "ab", [{"a": 60, "b": 1}], False),
        (60, "ab", [{"a": 60}, {"a": 1}], False),
        (60, "", [{}], False),
    ],
)
def test_a_node_is_dead_only_when_silent_everywhere(agent, addresses, stores, dead):
    assert detection.is_dead(FastDetection(silence=6), agent, list(addresses), stores) == dead


@pytest.mark.parametrize(("silences", "mass"), [([7, 7, 1], False), ([7, 7, 3], True), ([7, 7, 900], False)])
def test_mass_failures(silences, mass):
    assert detection.is_mass_failure(FastDetection(silence=6, max_nodes=2), silences) == mass


RUNS = [
    replace(RUN, started=0, attached=10, ended=410, failed=True),
    replace(RUN, epoch=2, started=440, attached=450, ended=850, restored_ref="812@3", restored_time=350),
    replace(RUN, epoch=3, job="900", started=5000, attached=5050),
]


def test_a_recovery_is_told_by_the_first_event_of_each_kind():
    marks = [(1, 411, "detected"), (1, 412, "fenced"), (1, 415, "validated"), (1, 430, "validated"), (2, 9, "queued")]
    events = [Event(series="k1", epoch=epoch, time=time, kind=kind, text="") for epoch, time, kind in marks]
    assert story.recoveries(RUNS, events) == [
        Recovery(
            epoch=2, detected=411, fenced=412, validated=415, queued=None, started=450, restored="812@3", work_lost=60
        )
    ]


@pytest.mark.parametrize(("attached", "restored_time", "lost"), [(10, 0, 400), (10, 410, 0), (None, 0, 0)])
def test_work_lost(attached, restored_time, lost):
    runs = [replace(RUNS[0], attached=attached), replace(RUNS[1], restored_time=restored_time)]
    assert story.recoveries(runs, [])[0].work_lost == lost


def test_the_summary():
    assert story.summary(RUNS, story.recoveries(RUNS, []), [1, 2, 37], now=5150) == Summary(
        work_lost=60,
        useful_share=0.8,
        failures=1,
        checkpoint_cost=2,
        time_between_failures=900,
        suggested_interval=60,
    )
    empty = story.summary([], [], [], now=0)
    assert (empty.useful_share, empty.suggested_interval) == (None, None)


@pytest.mark.parametrize(
    ("partition", "why"),
    [
        ({"AllowGroups": "ALL", "AllowAccounts": "ALL", "AllowQos": "ALL", "State": "UP"}, None),
        ({"State": "DOWN"}, "the partition is DOWN"),
        ({"AllowGroups": "staff,Physics"}, None),
        ({"AllowGroups": "staff"}, "the job's group may not use it"),
        ({"AllowAccounts": "science"}, None),
        ({"AllowAccounts": "arts"}, "the job's account may not use it"),
        ({"DenyAccounts": "science"}, "the job's account may not use it"),
        ({"AllowQos": "normal", "DenyQos": "normal"}, None),
        ({"DenyQos": "normal"}, "the job's QOS may not use it"),
    ],
)
def test_who_may_use_a_partition(partition, why):
    assert access.why_closed(partition, ["physics"], ["lasers", "science"], ["normal"]) == why


def test_an_option_is_found_on_the_command_line_or_in_the_script():
    script = "#!/bin/sh\n#SBATCH --time-min=5 -t 1-00:00 # -t 9\n#SBATCH --qos=low\nls -A x\n"
    assert sbatch.option(["job.sh"], script, "time", "t") == "1-00:00"
    assert sbatch.option(["-t30", "job.sh"], script, "time", "t") == "30"
    assert sbatch.option(["--qos", "high"], script, "qos", "q") == "high"
    assert sbatch.option(["job.sh"], script, "account", "A") is None
    assert sbatch.option(["--time=60", "--wrap", "-t 0.7", "--wrap=train -t 1"], "", "time", "t") == "60"


def test_alternates_after_the_first_with_room_are_left_out():
    full, free, later = Alternate("full"), Alternate("free"), Alternate("later")
    assert placement.as_far_as_needed({full: 900, free: 10, later: 10}, soon=60) == [full, free]
    assert placement.as_far_as_needed({full: 900, later: 800}, soon=60) == [full, later]
