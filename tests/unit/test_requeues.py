"""A shell named `scontrol` stands in for the command. It lives until its input is closed."""

import os
import select
import shutil
import signal
import subprocess
import time
from contextlib import closing, contextmanager

import pytest

from checkpoint_pool.adapters.processes import Deaths
from checkpoint_pool.agent.requeues import requeues

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="fanotify needs root")


@pytest.fixture
def scontrol(tmp_path):
    program = shutil.copy("/bin/sh", tmp_path / "scontrol")
    requeues().mark(str(program))

    @contextmanager
    def running(verb, job):
        words = [program, "-c", "read line", verb]
        with subprocess.Popen(words, stdin=subprocess.PIPE, env={"SLURM_JOB_ID": str(job)}) as process:
            yield process.pid

    return running


def heard(inbox):
    poll = select.poll()
    poll.register(inbox, select.POLLIN)
    assert poll.poll(30_000)
    return inbox.take().pid


def test_every_requeue_is_seen_whatever_point_its_start_has_reached(scontrol):
    with requeues().of(7, uid=0) as inbox:
        for _ in range(200):
            with scontrol("requeue", 7) as pid:
                assert heard(inbox) == pid


def test_other_commands_jobs_and_users_do_not_count(scontrol):
    with requeues().of(7, uid=0) as mine, requeues().of(8, uid=1234) as theirs, requeues().of(9, uid=0) as last:
        with scontrol("show", 7), scontrol("requeue", 77), scontrol("requeue", 8), scontrol("RequeueHold", 9) as pid:
            assert heard(last) == pid
        assert mine.take() is None
        assert theirs.take() is None


def test_a_death_carries_its_time_so_that_it_can_be_put_before_or_after_a_requeue():
    with closing(Deaths()) as deaths:
        before = time.monotonic()
        with subprocess.Popen(["sh", "-c", "kill -9 $$"]) as process:
            seen = {}
            while process.pid not in seen:
                assert select.select([deaths], [], [], 30)[0]
                seen |= deaths.read()
    status, at = seen[process.pid]
    assert status == signal.SIGKILL
    assert before < at < time.monotonic()
