"""The shim inside slurmstepd."""

from pathlib import Path

import pytest
from hypothesis import strategies as st
from unit.fuzzing import seeded

# Any file system other than the test's own passes for a volume.
ENVIRONMENT = b"CHECKPOINT_DIR\0/proc\0CHECKPOINT_RESTORED\0\0"
MOUNT = "type=bind,src=run,dst=run"
START = ("post_opt", "task_init")
EXTERN_STEP = "0xfffffffc"


@pytest.fixture
def files(shim):
    folder = Path("run/jobs/812")
    folder.mkdir(parents=True)
    (folder / "environment").write_bytes(ENVIRONMENT)
    return folder


def test_a_job_without_a_pool_is_left_alone(shim):
    done = shim("remote", *START, "task_exit")
    assert (done.refused, done.said, done.job, list(Path("run").iterdir())) == (False, "", {}, [])


@pytest.mark.parametrize("sign", [("option", "checkpoint-pool", "fast"), ("job", "SLURM_SPANK_CHECKPOINT_TOKEN", "ab")])
def test_a_job_with_a_pool_and_no_volume_is_refused(shim, sign):
    done = shim("remote", *sign, *START)
    assert done.refused and "no checkpoint volume" in done.said


def test_a_task_gets_its_variables(shim, files):
    expected = {"CHECKPOINT_DIR": "/proc", "CHECKPOINT_RESTORED": "", "APPTAINER_MOUNT": MOUNT}
    assert shim("remote", *START).job == expected


def test_only_the_first_task_of_the_first_step_is_greeted(shim, files):
    (files / "greeting").write_text("%s%n" * 5000)
    assert shim("remote", "step", EXTERN_STEP, *START).said == ""
    assert shim("remote", *START, "task", "1", "task_init").said == ("%s%n" * 5000)[:8191]
    assert shim("remote", *START).said == ""


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("environment", b"CHECKPOINT_DIR\0run\0", "not mounted"),
        ("environment", b"CHECKPOINT_DIR\0" + b"/a" * 3000 + b"\0", "not mounted"),
        ("environment", ENVIRONMENT + b"SCKPT_JOB\x0081", "damaged"),
        ("environment", ENVIRONMENT + b"A\0\0" * 9000, "damaged"),
        ("refused", b"%n" * 9000, "%n%n"),
    ],
    ids=["unmounted", "long path", "cut short", "too long", "long cause"],
)
def test_a_task_is_refused_with_the_cause(shim, files, name, content, complaint):
    (files / name).write_bytes(content)
    done = shim("remote", *START)
    assert done.refused and complaint in done.said


@seeded(
    pieces=st.lists(st.sampled_from([b"\0", b"=", b"A", b"CHECKPOINT_DIR\0", b"/proc\0", b"\xff", b"%n"]), max_size=8),
    size=st.sampled_from([0, 8189, 8190, 8191, 8192]),
    examples=40,
)
def test_any_environment_file_starts_the_task_or_says_why_not(shim, files, pieces, size):
    (files / "environment").write_bytes(b"".join(pieces).rjust(size, b"x"))
    done = shim("remote", *START)
    assert done.refused == done.said.startswith("checkpoint-pool: ")


@pytest.mark.parametrize("length", [1, 8063, 8064, 100_000])
def test_the_users_own_container_mounts_are_never_cut(shim, files, length):
    done = shim("remote", "job", "APPTAINER_MOUNT", "m" * length, *START, "task_init")
    assert done.job["APPTAINER_MOUNT"] == "m" * length + (f"\n{MOUNT}" if length < 8064 else "")


@pytest.mark.parametrize(
    ("script", "refused", "said"),
    [
        ('echo "$CHECKPOINT_DIR" >&2', False, "/proc\n"),
        ("exit 3", True, ""),
        ("printf torn > run/jobs/812/refused", True, "checkpoint-pool: torn\n"),
        (None, True, "checkpoint-pool: cannot start lib/hooks/verify\n"),
    ],
)
def test_the_applications_check_decides(shim, files, script, refused, said):
    (files / "verify").touch()
    if script:
        Path("lib/hooks").mkdir(parents=True)
        Path("lib/hooks/verify").write_text(f"#!/bin/sh\n{script}\n")
        Path("lib/hooks/verify").chmod(0o755)
    done = shim("remote", *START)
    assert (done.refused, done.said) == (refused, said)


def test_a_check_that_cannot_start_refuses_the_task(shim, files):
    (files / "verify").touch()
    assert "cannot start --checkpoint-verify" in shim("remote", "fail", *START).said


def test_the_last_tasks_status_is_kept(shim, files):
    shim(
        "remote", "status", "-2147483648", "task_exit", "status", "256", "task_exit", "status", "0", "fail", "task_exit"
    )
    assert (files / "status").read_text() == "256"
