"""The shim inside sbatch, salloc and srun."""

import asyncio
import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import strategies as st
from unit.fuzzing import seeded

from checkpoint_pool.agent.submissions import Submissions, option_values
from checkpoint_pool.config import Config, Pool, Store
from checkpoint_pool.model.hook import HookEnvironment
from checkpoint_pool.model.limits import LONGEST_VALUE
from checkpoint_pool.rpc import server

CONFIG = Config(("head",), {"store1": Store({"a": "192.0.2.11"})}, {"fast": Pool(("store1",))})
NAMES = (
    "pool size keep expire when ignore signal every verify partitions continue retry name from copy-to layout".split()
)
SOCKET = Path("run/submit.sock")
MOUNT = "type=bind,src=run,dst=run"
TEXT = st.text(st.characters(min_codepoint=1, codec="utf-8"))


def giving(**values):
    return [word for name, value in values.items() for word in ("option", f"checkpoint-{name}", value)] + ["post_opt"]


@contextmanager
def agent(reply, listens=True):
    """Gives the request, as a future."""

    def answer():
        with listener.accept()[0] as connection, connection.makefile("rb") as stream:
            request = stream.read() if listens else b""
            with suppress(ConnectionError):
                connection.sendall(reply)
            return request

    SOCKET.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor(1) as thread:
        listener.bind(str(SOCKET))
        listener.listen()
        listener.settimeout(20)
        yield thread.submit(answer)


def with_real_agent(shim, **values):
    async def main():
        async with await server.listen_locally(SOCKET, Submissions(CONFIG, None, None).answer):
            return await asyncio.to_thread(shim, "allocator", *giving(**values))

    return asyncio.run(main())


@seeded(values=st.dictionaries(st.sampled_from(NAMES), TEXT, min_size=1), examples=15)
def test_any_options_reach_the_agent_and_the_hooks_unchanged(shim, values):
    with agent(b"+") as request:
        done = shim("allocator", *giving(**values))
    assert option_values(request.result()) == values
    job = dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOB_UID", "SLURM_JOB_GID"), "1")
    hook = HookEnvironment(job | {f"SPANK_{name}": value for name, value in done.hooks.items()})
    assert hook.options == values and re.fullmatch("[0-9a-f]{16}", hook.claim.token)


def test_the_last_of_a_repeated_option_counts_and_a_missing_value_is_empty(shim):
    with agent(b"+") as request:
        shim("local", "option", "checkpoint-pool", "x" * 99, "bare", "checkpoint-name", *giving(pool="fast"))
    assert option_values(request.result()) == {"pool": "fast", "name": ""}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"verify": "\N{SNOWMAN}" * LONGEST_VALUE}, None),
        ({"verify": "%s%n" * 1000}, None),
        ({"verify": "\N{SNOWMAN}" * (LONGEST_VALUE + 1)}, "give a value of 1 to 4096 characters"),
        ({"verify": b"\xff"}, "not UTF-8"),
        ({"size": "\N{GRINNING FACE}" * LONGEST_VALUE}, "--checkpoint-size"),
        ({"verify": "x" * (4 << 20)}, "too large"),
    ],
)
def test_long_and_odd_values_are_judged_whole(shim, values, complaint):
    done = with_real_agent(shim, pool="fast", **values)
    assert done.refused == bool(complaint) and (complaint or "") in done.said
    assert done.hooks.get("CHECKPOINT_VERIFY") == (None if complaint else values["verify"])


@seeded(
    first=st.sampled_from([b"+", b"-", b"{", b"\0", b""]),
    rest=st.sampled_from([b"", b"%s%n", b"\0-", b"\xff"]) | st.binary(max_size=9),
    times=st.sampled_from([1, 4096, 16382, 16383, 100_000]),
    examples=25,
)
def test_only_a_minus_from_the_agent_refuses(shim, first, rest, times):
    reply = first + rest * times
    with agent(reply):
        done = shim("allocator", *giving(pool="fast"))
    assert done.refused == reply.startswith(b"-")
    assert ("does not answer" in done.said) == (reply[:1] not in (b"+", b"-"))


def test_a_refusal_before_the_end_of_the_request_is_shown(shim):
    with agent(b"-not now", listens=False):
        done = shim("allocator", *giving(pool="fast", verify="x" * (1 << 20)))
    assert (done.refused, done.said) == (True, "checkpoint-pool: not now\n")


def test_without_an_agent_a_job_with_a_pool_goes_on(shim):
    done = shim("allocator", *giving(pool="fast"))
    assert done.hooks["CHECKPOINT_POOL"] == "fast" and "checked when the job starts" in done.said
    assert "need a pool" in shim("allocator", *giving(size="1G")).said
    assert "Slurm did not take" in shim("allocator", "fail", *giving(pool="fast")).said


def test_other_jobs_and_steps_of_a_job_are_left_alone(shim):
    for done in (shim("allocator", "post_opt"), shim("local", *giving(pool="fast"), SLURM_JOB_ID="812")):
        assert (done.refused, done.said, done.hooks) == (False, "", {})


@pytest.mark.parametrize(
    ("mounts", "left"),
    [
        (MOUNT, None),
        (f"mine\n{MOUNT}", "mine"),
        (f"\n{MOUNT}", ""),
        (f"{MOUNT}\nmine",) * 2,
        ("", ""),
        (os.fsdecode(b"\xff"),) * 2,
    ],
)
def test_a_job_inside_a_job_inherits_nothing(shim, mounts, left):
    outer = {f"SLURM_SPANK_CHECKPOINT_{number}": "x" for number in range(500)}
    outer |= {"KEPT": "1", "SCKPT_JOB": "812", "CHECKPOINT_DIR": "/a", "APPTAINER_MOUNT": mounts}
    done = shim("allocator", **outer, _SLURM_SPANK_OPTION_checkpoint_pool_checkpoint_pool="fast")
    assert done.own == {"KEPT": "1"} | ({} if left is None else {"APPTAINER_MOUNT": left})
