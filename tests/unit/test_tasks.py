"""Work beside the event loop, and turns at LVM. Nothing here runs LVM."""

import asyncio
import functools
import gc
import threading

import pytest

from checkpoint_pool.adapters import lvm, tasks
from checkpoint_pool.adapters.lvm import Group, Urgency
from checkpoint_pool.errors import Refused, Unavailable


def in_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 20))

    return run


async def queued(group, served, name, urgency=Urgency.SAVE):
    async def take_turn():
        async with group.turn(urgency):
            served.append(name)
            await asyncio.sleep(0)
            assert served[-1] == name

    task = asyncio.create_task(take_turn())
    await asyncio.sleep(0)
    return task


@in_loop
async def test_turns_go_by_urgency_and_then_by_arrival():
    group, served = Group("sckpt-fast/pool"), []
    arrivals = {"remove": Urgency.BACKGROUND, "start": Urgency.START, "save 2": Urgency.SAVE, "save 1": Urgency.SAVE}
    async with group.turn(Urgency.BACKGROUND):
        waiting = [await queued(group, served, *each) for each in arrivals.items()]
        assert served == []
    await asyncio.gather(*waiting)
    assert served == ["save 2", "save 1", "start", "remove"]


@pytest.mark.parametrize("moment", ["waiting", "granted", "holding"])
@in_loop
async def test_a_cancelled_turn_passes_on(moment):
    group, served = Group("sckpt-fast/pool"), []
    async with group.turn(Urgency.SAVE):
        first, second = await queued(group, served, "first"), await queued(group, served, "second")
        if moment == "waiting":
            first.cancel()
            await asyncio.wait([first])
    if moment == "holding":
        # One turn of the loop for the grant to be noticed, and one for the task to wake.
        await asyncio.sleep(0)
        await asyncio.sleep(0)
    first.cancel()
    await second
    await (await queued(group, served, "third"))
    assert served == ["first"] * (moment == "holding") + ["second", "third"]


@in_loop
async def test_only_background_work_waits_without_limit(monkeypatch):
    monkeypatch.setattr(lvm, "TURN_LIMIT", 0.01)
    group, served = Group("sckpt-fast/pool"), []
    async with group.turn(Urgency.SAVE):
        removal = await queued(group, served, "remove", Urgency.BACKGROUND)
        with pytest.raises(Unavailable, match="LVM has been busy with sckpt-fast"):
            await (await queued(group, served, "save"))
    await removal
    assert served == ["remove"]


@in_loop
async def test_blocked_threads_do_not_hold_up_others():
    release = threading.Event()
    blocked = [tasks.in_thread(release.wait, 20) for _ in range(40)]
    assert await tasks.in_thread(divmod, 7, 2) == (3, 1)
    with pytest.raises(ZeroDivisionError):
        await tasks.in_thread(divmod, 7, 0)
    blocked.pop().cancel()
    release.set()
    assert all(await asyncio.gather(*blocked))


@in_loop
async def test_only_a_bug_is_logged_with_its_traceback(caplog):
    async def fail(error):
        raise error

    await asyncio.wait([tasks.spawn(fail(Refused("no")), "one"), tasks.spawn(fail(ValueError("bug")), "two")])
    assert [(each.message, bool(each.exc_info)) for each in caplog.records] == [("one: no", False), ("two: bug", True)]


@in_loop
async def test_shared_work_runs_once_and_outlives_a_caller():
    shared, go_on, starts = tasks.Shared(), asyncio.Event(), []

    async def work():
        starts.append(None)
        await go_on.wait()
        return len(starts)

    impatient, patient = (asyncio.create_task(shared.result("key", work)) for _ in range(2))
    await asyncio.sleep(0)
    impatient.cancel()
    assert "key" in shared
    go_on.set()
    assert await patient == 1
    assert "key" not in shared
    assert await shared.result("key", work) == 2


@in_loop
async def test_locks_exclude_by_key():
    locks, entered = tasks.Locks(), []

    async def enter(key):
        async with locks(key):
            entered.append(key)

    async with locks("a"):
        same = asyncio.create_task(enter("a"))
        await asyncio.create_task(enter("b"))
        assert entered == ["b"]
    await same
    assert entered == ["b", "a"]


@in_loop
async def test_a_cycle_survives_failures_and_misses_no_wake(caplog):
    steps, done = [], asyncio.Event()

    async def step():
        steps.append(None)
        if len(steps) == 4:
            done.set()
            return 3600
        cycle.wake()
        if len(steps) < 3:
            raise Unavailable("the store is away")
        return 3600

    cycle = tasks.Cycle(step, rest=0)
    running = asyncio.create_task(cycle.run())
    await done.wait()
    await asyncio.sleep(0.01)
    running.cancel()
    assert (len(steps), caplog.messages) == (4, ["the store is away"])


def test_shielded_work_that_fails_after_its_caller_has_gone_logs_nothing():
    async def story():
        complaints, may_fail = [], asyncio.Event()
        asyncio.get_running_loop().set_exception_handler(lambda _, context: complaints.append(context))

        async def work():
            await may_fail.wait()
            raise OSError("late")

        caller = asyncio.ensure_future(tasks.shielded(work()))
        await asyncio.sleep(0)
        caller.cancel()
        await asyncio.wait([caller])
        may_fail.set()
        for _ in range(5):
            await asyncio.sleep(0)
        gc.collect()
        return complaints

    assert asyncio.run(story()) == []


@in_loop
async def test_one_owner_fills_only_half_of_the_places():
    shares, inside, go_on = tasks.Shares(2), [], asyncio.Event()

    async def work(owner):
        async with shares(owner):
            inside.append(owner)
            await go_on.wait()

    waiting = [asyncio.create_task(work(owner)) for owner in ["greedy"] * 50 + ["second", "third", "fourth"]]
    await asyncio.sleep(0)
    assert inside == ["greedy", "greedy", "second", "third"]
    go_on.set()
    await asyncio.gather(*waiting)
    assert inside[4] == "fourth"
