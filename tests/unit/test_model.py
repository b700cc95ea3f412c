from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkpoint_pool.errors import Refused
from checkpoint_pool.model.hook import HookEnvironment
from checkpoint_pool.model.hostlist import expand
from checkpoint_pool.model.options import Keep, Signal, parse_keep, parse_signal
from checkpoint_pool.model.ref import Ref, parse_ref
from checkpoint_pool.model.series import Claim
from checkpoint_pool.model.units import (
    DAY,
    GIB,
    HOUR,
    MIB,
    TIB,
    parse_count,
    parse_size,
    parse_time,
    show_size,
    show_time,
)

seeded = settings(derandomize=True, database=None, deadline=None)

READINGS = {
    parse_size: {
        "500G": 500 * GIB,
        "1.5T": 3 * TIB // 2,
        " 2 gb ": 2 * GIB,
        "512MiB": 512 * MIB,
        "1Ti": TIB,
        "7b": 7,
    },
    parse_time: {
        "14d": 14 * DAY,
        "1h30m": 5400,
        "1.5 Hours": 5400,
        "2w": 14 * DAY,
        "30MIN": 1800,
        "14-0": 14 * DAY,
        "1-2:30": DAY + 2 * HOUR + 1800,
        "1-2:03:04": DAY + 2 * HOUR + 184,
        "2:30": 150,
        "48:00:00": 2 * DAY,
    },
    parse_count: {"0": 0, " 12\n": 12, "\x1c5": 5},
    parse_keep: {
        "3": Keep(3),
        "last=2,every=6h": Keep(2, 6 * HOUR),
        "Every=1-0, LAST=7": Keep(7, DAY),
        "every=30m": Keep(5, 1800),
        "1000": Keep(1000),
    },
    parse_signal: {
        "USR1": Signal("USR1", False, 60),
        "b:sigterm@120": Signal("TERM", True, 120),
        "2@0": Signal("INT", False, 0),
    },
    parse_ref: {
        "812": Ref("812"),
        "812_7@3": Ref("812_7", 3),
        " my-model.v2@10 ": Ref("my-model.v2", 10),
    },
}

REFUSALS = {
    parse_size: ("such as 500G", ["", "500", "-1G", "1,5T", "G", "1e3G", "1X", "9" * 40 + "G"]),
    parse_time: ("[0-9]d", ["", "14", "0s", "0-0", "1y", "6M", "1h30", "-1d", "1.5.5h", "36501d", "1:2:3:4"]),
    parse_count: ("such as 5", ["", "-1", "1.0", "five", "\N{SUPERSCRIPT TWO}", "1" * 10]),
    parse_keep: ("last=5,every=6h", ["", "0", "1001", "all", "5,6", "last=1,last=2", "every=6", "first=1", "5,"]),
    parse_signal: ("B:USR1@120", ["", "KILL", "9", "STOP", "USR3", "USR1@", "USR1@2m", "R:USR1", "0"]),
    parse_ref: ("812@3", ["", "@3", "812@", "812@-1", "8x", "a/b", "a b", "812_", "x" * 65]),
}


@pytest.mark.parametrize(
    ("parse", "text", "value"), [(parse, *row) for parse, rows in READINGS.items() for row in rows.items()]
)
def test_reading(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "example", "text"),
    [(parse, example, text) for parse, (example, texts) in REFUSALS.items() for text in texts],
)
def test_a_refusal_shows_the_value_and_an_example(parse, example, text):
    with pytest.raises(Refused, match=example) as refusal:
        parse(text)
    assert repr(text) in str(refusal.value)


@seeded
@given(st.text() | st.text("0123456789.-:,=@_ dhmsGTB\x1c"))
def test_any_text_is_read_or_refused(text):
    for parse, rows in READINGS.items():
        with suppress(Refused):
            assert type(parse(text)) is type(next(iter(rows.values())))


@seeded
@given(st.integers(1, 1000), st.none() | st.integers(1, 365 * DAY), st.none() | st.integers(0, 10**8))
def test_what_is_shown_reads_back(last, every, number):
    assert parse_keep(str(Keep(last, every))) == Keep(last, every)
    assert parse_ref(str(Ref(f"812_{last}", number))) == Ref(f"812_{last}", number)
    assert parse_size(show_size(number or 0)) == pytest.approx(number or 0, rel=0.05)
    assert parse_time(show_time(every or 1)) == pytest.approx(every or 1, rel=0.05)


def test_showing():
    assert [show_size(n) for n in (0, 1023, 1536, 500 * GIB)] == ["0 B", "1023 B", "1.5 KiB", "500 GiB"]
    assert [show_time(n) for n in (0.26, 119, 150, DAY, 30 * DAY)] == ["0.3 s", "119 s", "2.5 min", "24 h", "30 days"]


@pytest.mark.parametrize(
    ("hostlist", "hosts"),
    [
        ("", ""),
        ("n1", "n1"),
        ("gpu[01-03,07],login", "gpu01 gpu02 gpu03 gpu07 login"),
        ("n[9-11]", "n9 n10 n11"),
        ("n[099-100]-ib", "n099-ib n100-ib"),
        ("r[1-2]n[1,3]", "r1n1 r1n3 r2n1 r2n3"),
    ],
)
def test_hostlists(hostlist, hosts):
    assert expand(hostlist) == tuple(hosts.split())


JOB = {"SLURM_JOB_ID": "820", "SLURM_JOB_UID": "1001", "SLURM_JOB_GID": "100"}


def test_the_environment_of_an_array_task():
    hook = HookEnvironment(
        JOB
        | {
            "SLURM_ARRAY_JOB_ID": "812",
            "SLURM_ARRAY_TASK_ID": "0",
            "SLURM_JOB_NODELIST": "n[1-2]",
            "SLURM_JOB_PARTITION": "main",
            "SLURM_JOB_RESTART_COUNT": "2",
            "SPANK_CHECKPOINT_POOL": "fast",
            "SPANK_CHECKPOINT_COPY_TO": "/data",
            "SPANK_CHECKPOINT_TOKEN": "0a1b",
            "SPANK_OTHER": "x",
        }
    )
    assert hook.claim == Claim(token="0a1b", job=820, label="812_0", uid=1001, gid=100)
    assert hook.options == {"pool": "fast", "copy-to": "/data"}
    assert (hook.nodes, hook.partition, hook.restarts) == (("n1", "n2"), "main", 2)


def test_forged_variables_do_not_change_who_the_job_is():
    hook = HookEnvironment(JOB | {"SPANK_CHECKPOINT_TOKEN": "../X,y " + "f" * 99, "SPANK_CHECKPOINT_UID": "0"})
    assert hook.claim == Claim(token="f" * 16, job=820, label="820", uid=1001, gid=100)
    assert (hook.nodes, hook.restarts, hook.directory) == ((), 0, "/")
