"""Hooks that are late, jobs that are cancelled, and a slurmctld that is slow, silent or forgetful."""

import asyncio
from unittest.mock import patch

from msgspec.structs import replace

from checkpoint_pool.controller.holds import Holds
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.rules import jobs
from sim import network, slurm, thin, workload
from sim.clock import loop
from sim.hosts import hosts
from sim.journal import hears
from sim.stage import Puppet, boot, cut, until, upset_lvm


async def _overtake_the_epilog(meanwhile=lambda: None):
    await boot()
    job = await Puppet("1", nodes=("node1",)).runs()
    save = await job.save()
    job.job.overtakes, job.job.favourites = 30, ("node1",)
    job.job.requeue()
    await job.runs(2)
    meanwhile()
    assert await hears("the Epilog of job 1 runs on node1", 30)
    await asyncio.sleep(10)
    slurm.weather.trouble = 0
    assert await job.save()
    await job.finish()
    assert job.found == [None, save.state]


async def a_late_epilog_leaves_the_next_run_on_another_node_alone():
    await boot()
    job = await Puppet("1", nodes=("node1",)).runs()
    save = await job.save()
    cut("node1")
    await job.runs(2)
    network.cuts.clear()
    assert await hears("the Epilog of job 1 runs on node1", 5)
    await until(lambda: not hosts["node1"].mounts)
    await asyncio.sleep(20)
    assert await job.save()
    await job.finish()
    assert job.found == [None, save.state]


async def a_late_epilog_leaves_the_next_run_on_its_own_node_alone():
    await _overtake_the_epilog()


async def a_late_epilog_is_ignored_by_an_agent_that_has_restarted_and_cannot_ask_slurm():
    def meanwhile():
        hosts["node1"].crash()
        slurm.weather.trouble = 1

    await _overtake_the_epilog(meanwhile)


async def a_jobs_end_leaves_the_job_alone_that_follows_it_in_its_directory():
    await boot()
    first = await Puppet("1", nodes=("node1",), name="alpha").runs()
    save = await first.save()
    first.job.overtakes, second = 25, Puppet("2", nodes=("node1",), name="alpha")
    await first.finish()
    await second.runs()
    assert await hears("the Epilog of job 1 runs on node1", 25)
    await asyncio.sleep(5)
    assert await second.save()
    await second.finish()
    assert (second.key, second.found) == (first.key, [save.state])


async def a_job_that_is_cancelled_during_its_prolog_leaves_nothing():
    await boot()
    job, node = Puppet("1", nodes=("node1",)), hosts["node1"]
    await until(lambda: node.controllers, step=0.005)
    job.job.end("CANCELLED")
    await asyncio.sleep(20)
    assert (job.job.state, job.found, node.mounts, node.controllers) == ("CANCELLED", [], {}, {})


async def a_job_that_is_cancelled_while_its_volume_is_made_leaves_nothing():
    await boot()
    thin.weather.hangs, met = [15], upset_lvm("hangs", "cloning", "run")
    job = Puppet("1")
    await until(lambda: met)
    job.job.end("CANCELLED")
    assert await hears("job 1 ended (CANCELLED)", 60)
    assert (job.job.state, job.found) == ("CANCELLED", [])


async def a_job_that_is_cancelled_after_a_requeue_ends_with_its_checkpoint():
    await boot()
    job = await Puppet("1").runs()
    await job.save()
    job.job.requeue()
    await until(lambda: job.job.state == "PENDING")
    job.job.end("CANCELLED")
    await until(lambda: job.series.state == "ended")
    assert (job.series.outcome, job.numbers, job.found) == ("CANCELLED", [1], [None])


async def _reuse_the_id(**options):
    await boot()
    old = await Puppet("1", **options).runs()
    save = await old.save()
    await asyncio.sleep(10)
    # The new job is turned back once, before the controller has seen that the old one is gone.
    hosts["head"].crash(8)
    slurm.forget_everything()
    workload.reused.add("1")
    new = await Puppet("1", options.get("name", "1'"), **options).runs()
    return old, save, new


async def a_job_with_a_reused_id_gets_nothing_of_the_earlier_one():
    old, _, new = await _reuse_the_id()
    await until(lambda: old.series.state == "ended", 30)
    await new.finish()
    assert (new.found, old.numbers) == ([None], [1])
    assert new.key != old.key


async def a_job_with_a_reused_id_does_not_wait_for_itself_to_give_up_a_name():
    _, save, new = await _reuse_the_id(name="alpha")
    await new.finish()
    assert new.found == [save.state]


async def a_failed_query_does_not_end_a_job():
    await boot()
    job = await Puppet("1").runs()
    with patch.object(slurm.Client, "jobs", side_effect=Unavailable("Socket timed out")):
        await asyncio.sleep(60)
    assert await job.save()
    await job.finish()
    assert job.found == [None]


async def a_job_that_starts_during_a_slow_query_is_not_taken_for_gone():
    await boot()
    jobs = [await Puppet("1").runs()]
    slurm.weather.slowness = 12
    for label in "234":
        jobs.append(await Puppet(label).runs())
        await asyncio.sleep(7)
    await asyncio.sleep(30)
    slurm.weather.slowness = 0
    for job in jobs:
        assert await job.save()
        await job.finish()
        assert job.found == [None]


async def _wait_for_a_name():
    await boot()
    first = await Puppet("1", name="alpha").runs()
    second = Puppet("2", name="alpha")
    await until(lambda: second.job.held)
    return first, second


async def _spoil_the_hold(after, cleaning):
    first, second = await _wait_for_a_name()
    await asyncio.sleep(after)
    second.job.held = "Cleaning"
    await asyncio.sleep(cleaning)
    second.job.held = "JobHeldAdmin"
    await first.finish()
    await (await second.runs()).finish()


async def a_hold_that_slurm_makes_an_administrators_at_once_is_still_lifted():
    await _spoil_the_hold(after=0, cleaning=0)


async def so_is_one_that_a_sites_slow_prolog_spoils_later():
    await _spoil_the_hold(after=30, cleaning=30)


async def and_one_whose_reason_an_update_has_cleared():
    first, second = await _wait_for_a_name()
    second.job.held = "None"
    await until(lambda: second.job.held == "JobHeldUser", 10)
    await first.finish()
    await (await second.runs()).finish()


async def _run_under_our_hold(reason):
    await boot()
    job = await Puppet("1").runs()
    save = await job.save()
    job.job.held, job.job.admin_comment = reason, jobs.with_hold(job.job.admin_comment, "cannot reach store1")
    await until(lambda: "hold" not in job.job.admin_comment, 90)
    held, job.job.held = job.job.held, ""
    job.job.requeue()
    await job.runs(2)
    assert job.found == [None, save.state]
    await job.finish()
    return held


async def a_hold_that_came_just_after_the_jobs_start_is_taken_back():
    assert await _run_under_our_hold("None") == ""


async def but_not_an_administrators_on_top_of_it():
    assert await _run_under_our_hold("JobHeldAdmin") == "JobHeldAdmin"


async def a_suspended_job_is_not_released_though_slurm_has_zeroed_its_priority():
    await boot()
    job = await Puppet("1").runs()
    await until(lambda: job.job.admin_comment)
    listed = slurm.Job.listed
    with patch.object(slurm.Job, "listed", lambda each: replace(listed(each), state="SUSPENDED")):
        job.job.held, job.job.admin_comment = "None", jobs.with_hold(job.job.admin_comment, "cannot reach store1")
        await asyncio.sleep(90)
        assert job.job.held
    await until(lambda: not job.job.held, 90)
    await job.finish()


async def a_hold_that_came_just_after_a_start_that_is_turned_back_is_still_lifted():
    turn_back, requeue = Holds.turn_back, slurm.Job.requeue

    def held_already(holds, label, cause):
        job = slurm.queue[label]
        job.held, job.admin_comment = "JobHeldUser", jobs.with_hold(job.admin_comment, "cannot reach store1")
        return turn_back(holds, label, cause)

    def spoiling(job):
        requeue(job)
        job.held = job.held and "JobHeldAdmin"

    with patch.object(Holds, "turn_back", held_already), patch.object(slurm.Job, "requeue", spoiling):
        first, second = await _wait_for_a_name()
        await until(lambda: second.job.restarts)
    await first.finish()
    await (await second.runs()).finish()


async def an_administrators_hold_on_a_job_that_was_turned_back_stays():
    await _hold_as_administrator()


async def so_does_one_that_is_placed_while_the_job_is_completing():
    listed = slurm.Job.listed

    def completing(job):
        return replace(listed(job), state="COMPLETING") if job.held and loop.now < 60 else listed(job)

    with patch.object(slurm.Job, "listed", completing):
        await _hold_as_administrator()


async def _hold_as_administrator():
    first, second = await _wait_for_a_name()
    await asyncio.sleep(10)
    second.job.held = "JobHeldAdmin"
    await first.finish()
    await asyncio.sleep(200)
    assert second.job.held == "JobHeldAdmin" and not second.found
    second.job.held = ""
    await (await second.runs()).finish()
