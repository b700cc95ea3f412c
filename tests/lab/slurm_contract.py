"""What every Slurm adapter must do. It runs on the lab's head, as root: `python3 - ADAPTER`.

`life_of_a_job` and `no_such_job` also run against the simulation's Slurm.
"""

import asyncio
import os
import subprocess
import sys
import time

from checkpoint_pool.adapters.pyslurm import PySlurm, connect
from checkpoint_pool.adapters.slurm import Slurm
from checkpoint_pool.errors import Refused, Unavailable
from checkpoint_pool.rules.jobs import has_requeue_delay

SKIPPED = 77
USER1 = 2001
HOSTILE = "x JobState=RUNNING Priority=9|a,b\n7 ~0~ é"
COMMANDS = Slurm()


def call(*words, **options):
    return subprocess.run(words, check=True, capture_output=True, text=True, **options).stdout.strip()


def submit(*options):
    words = ("sbatch", "--parsable", "--output=/dev/null", "--wrap=sleep 600", *options)
    return call(*words, user=USER1, group=USER1, cwd="/tmp")


async def until(read, condition):
    deadline = time.monotonic() + 45
    while not condition(value := await read()):
        assert time.monotonic() < deadline, value
        await asyncio.sleep(0.5)
    return value


async def agrees(slurm, method, *arguments):
    """With Slurm's own commands, once the state stands still."""

    async def both():
        return [await getattr(each, method)(*arguments) for each in (slurm, COMMANDS)]

    return (await until(both, lambda pair: pair[0] == pair[1]))[0]


async def fails(work):
    try:
        await work
    except Unavailable:
        return True
    return False


async def life_of_a_job(slurm, submit=submit):
    """It runs, is requeued, held, kept from its node and released, as in a recovery."""
    label, names = submit(), list(await slurm.nodes())

    async def nodes():
        return [name for name in names if await slurm.running_on(int(label), name) == label]

    first = await until(lambda: slurm.job(label), lambda job: job.state == "RUNNING")
    [node] = await nodes()
    assert (first.restarts, first.held, first.batch, first.requeue) == (0, False, True, True), first
    await slurm.update(label, AdminComment="ours", Comment="theirs")
    assert await fails(slurm.update(label, ExcNodeList=node))
    await asyncio.sleep(2)

    await slurm.requeue(label)
    job = await until(lambda: slurm.job(label), lambda job: job.state == "PENDING")
    assert (job.restarts, job.admin_comment, job.comment) == (1, "ours", "theirs"), job
    assert job.submitted > first.submitted and has_requeue_delay(job, await slurm.requeue_delay()), job
    assert await nodes() == []

    await slurm.hold(label)
    await slurm.update(label, ExcNodeList=node)
    assert (await slurm.needs(label)).excluded == (node,)
    await slurm.update(label, StartTime="now")
    await asyncio.sleep(3)
    job = await slurm.job(label)
    assert job.pending and job.held and job.reason != "JobHeldAdmin", job

    await slurm.release(label)
    job = await until(lambda: slurm.job(label), lambda job: job.state == "RUNNING")
    [other] = await nodes()
    assert other != node and (job.restarts, job.held) == (1, False), job
    await slurm.cancel(label)
    job = await until(lambda: slurm.job(label), lambda job: job.finished)
    assert job.state == "CANCELLED" and label in await slurm.jobs(), job


async def no_such_job(slurm):
    assert await slurm.job("999999") is None
    assert await slurm.jobs(["999998", "999999"]) == await slurm.jobs([]) == {}
    assert await slurm.running_on(999999, next(iter(await slurm.nodes()))) is None
    for work in (slurm.needs, slurm.requeue, slurm.hold):
        assert await fails(work("999999")), work


async def held_job(slurm):
    label = submit("--hold", "--nice=7", "--no-requeue", "--partition=main,spare")
    job = await agrees(slurm, "job", label)
    assert (job.label, job.uid, job.reason, job.nice) == (label, USER1, "JobHeldUser", 7), job
    assert job.held and job.pending and job.batch and not job.requeue and not job.preempted, job
    assert (sorted(job.partitions), job.eligible, job.ends) == (["main", "spare"], None, None), job
    assert abs(job.submitted - time.time()) < 120


async def array_tasks(slurm):
    for ranges, tasks in (("0-6:2%2", [0, 2, 4, 6]), (None, [number**2 for number in range(31)])):
        array = submit("--hold", f"--array={ranges or ','.join(map(str, tasks))}")
        assert set(await agrees(slurm, "jobs", [array])) == {f"{array}_{task}" for task in tasks}
    await slurm.release(f"{array}_0")
    await until(lambda: slurm.job(f"{array}_0"), lambda job: job.state == "RUNNING")
    chosen = await agrees(slurm, "jobs", [f"{array}_0", f"{array}_4"])
    assert {label: job.held for label, job in chosen.items()} == {f"{array}_0": False, f"{array}_4": True}
    assert await slurm.job(f"{array}_3") is None
    await slurm.cancel(array)
    ended = await until(lambda: agrees(slurm, "job", f"{array}_0"), lambda job: job.finished)
    assert not ended.held, "the tasks that never started were taken for task 0"
    assert (await agrees(slurm, "jobs"))[f"{array}_0"] == ended


async def hostile_text(slurm):
    label = submit("--hold", f"--comment={HOSTILE}", f"--job-name={HOSTILE}")
    await slurm.update(label, AdminComment="a=b c")
    job = await agrees(slurm, "job", label)
    assert (job.comment, job.admin_comment, job.state, job.held) == (HOSTILE, "a=b c", "PENDING", True), job
    label = submit("--hold", b"--comment=a\xffb", b"--job-name=\xff")
    assert (await slurm.jobs())[label].comment == "a\ufffdb"


async def requeued_job(slurm):
    label = submit("--time=10")
    job = await until(lambda: agrees(slurm, "job", label), lambda job: job.state == "RUNNING")
    assert job.restarts == 0 and job.ends > time.time(), job
    await agrees(slurm, "nodes")
    await slurm.requeue(label)
    job = await until(lambda: agrees(slurm, "job", label), lambda job: job.state == "PENDING")
    assert job.restarts == 1 and job.eligible > time.time(), job
    await slurm.cancel(label)
    assert (await agrees(slurm, "job", label)).finished


async def unknown_job(slurm):
    await no_such_job(slurm)
    assert await slurm.job("999999_1") is None
    await agrees(slurm, "jobs")


async def nodes_and_partitions(slurm):
    assert sorted(await slurm.partitions()) == ["main", "spare"]
    node = (await agrees(slurm, "nodes"))["n4"]
    assert (node.partitions, node.port, node.cpus, node.idle_cpus, node.usable) == (("spare",), 6818, 8, 8, True), node
    try:
        call("scontrol", "update", "NodeName=n3", "State=DRAIN", "Reason=test")
        await slurm.mark_down("n4", HOSTILE)
        nodes = await agrees(slurm, "nodes")
        assert nodes["n4"].dead and not nodes["n4"].usable and nodes["n4"].idle_cpus == 0, nodes
        assert not nodes["n3"].dead and not nodes["n3"].usable, nodes
    finally:
        call("scontrol", "update", "NodeName=n[3-4]", "State=RESUME")


async def controller(slurm):
    assert await slurm.is_active_controller("head")
    assert not await slurm.is_active_controller("n1")


async def silent_controller(slurm):
    """It is never taken for an empty cluster, and waiting for it does not stop the event loop."""
    call("systemctl", "stop", "slurmctld")
    try:
        questions = asyncio.gather(slurm.job("1"), slurm.is_active_controller("head"), return_exceptions=True)
        while not questions.done():
            before = time.monotonic()
            await asyncio.sleep(0.1)
            assert time.monotonic() - before < 4
        assert all(isinstance(each, Unavailable) for each in questions.result()), questions.result()
    finally:
        call("systemctl", "start", "slurmctld")
    assert await slurm.partitions()


async def main(adapter):
    try:
        slurm = await PySlurm.start() if adapter == "pyslurm" else Slurm()
    except Refused as reason:
        assert type(await connect()) is Slurm
        print(reason)
        return SKIPPED
    clauses = (life_of_a_job, held_job, array_tasks, hostile_text, requeued_job, unknown_job, nodes_and_partitions)
    try:
        for clause in (*clauses, controller, silent_controller):
            await clause(slurm)
        assert adapter != "pyslurm" or slurm.uses_pyslurm
    finally:
        await slurm.close()
    return os.EX_OK


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1])))
