"""Deputies that take over without knowing what they have missed."""

import asyncio
from contextlib import suppress

from checkpoint_pool.errors import Failure
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.rpc.user_calls import Pin, SaveJob, Verify
from sim import filesystem, network, users
from sim.faults import LOST_AFTER
from sim.hosts import hosts
from sim.journal import hears
from sim.stage import Puppet, as_user, ask, boot, cut, files, ref, until, upset_lvm


async def _lose_the_home_of_a_replaced_deputy(successor_is_away):
    await boot(stores=3)
    job = await Puppet("1").runs()
    await job.save(wait=True)
    home, replaced = job.series.home, job.series.deputy
    cut(home, replaced)
    await until(lambda: job.series.deputy != replaced)
    save, successor = await job.save(wait=True), job.series.deputy
    hosts[home].power_off()
    await asyncio.sleep(LOST_AFTER - 8)
    hosts[successor].crash(successor_is_away)
    await job.runs(2)
    assert job.found == [None, save.state]
    network.cuts.clear()
    hosts[home].power_on()
    await job.finish()


async def a_replaced_deputy_waits_for_a_successor_that_is_restarting():
    await _lose_the_home_of_a_replaced_deputy(28)


async def a_replaced_deputy_waits_for_a_successor_that_is_lost_too():
    await _lose_the_home_of_a_replaced_deputy(3 * LOST_AFTER)


async def a_deputy_that_is_up_to_date_does_not_wait_for_a_third_store_that_is_lost():
    await boot(stores=3)
    job = await Puppet("1").runs()
    save, home = await job.save(wait=True), job.series.home
    [third] = {"store1", "store2", "store3"} - {home, job.series.deputy}
    await asyncio.sleep(5)
    for store in (home, third):
        hosts[store].power_off()
    await job.runs(2)
    assert job.found == [None, save.state]
    for store in (home, third):
        hosts[store].power_on()
    await job.finish()


async def _resumes_only_when_it_is_back(job, home, state):
    home.power_off()
    await asyncio.sleep(3 * LOST_AFTER)
    assert job.found == [None]
    network.walls.clear()
    network.cuts.clear()
    home.power_on()
    await job.runs(2)
    assert job.found == [None, state]
    await job.finish()


async def a_deputy_that_missed_an_automatic_snapshot_starts_no_job_empty():
    await boot()
    job = await Puppet("1").runs()
    home = hosts[job.series.home]
    network.walls.append((home, hosts[job.series.deputy]))
    state, job.mount.has_settled = await job.write(), True
    await until(lambda: job.numbers)
    await asyncio.sleep(20)
    await _resumes_only_when_it_is_back(job, home, state)


async def a_first_checkpoint_on_a_signal_is_not_acknowledged_behind_the_deputys_back():
    await boot()
    job = await Puppet("1", signal="USR1").runs()
    home = hosts[job.series.home]
    cut(home.name, job.series.deputy)
    saving = ask(SaveJob(Ref("1")))
    assert await hears("is sent SIGUSR1", 20)
    state, job.mount.has_settled = await job.write(), True
    assert await saving == "1@1"
    await _resumes_only_when_it_is_back(job, home, state)


async def a_checkpoint_is_good_again_when_the_store_with_its_sound_copy_returns():
    await boot()
    job = await Puppet("1").runs()
    await job.save(wait=True)
    save = await job.save(wait=True)
    await job.finish()
    home, deputy = job.series.home, job.series.deputy
    await asyncio.sleep(10)
    hosts[home].power_off()
    [volume] = [each for name, each in hosts[deputy].groups["sckpt-pool"].items() if "-c2-" in name]
    volume.chunks[max(filesystem.data_chunks(volume))][:1] = b"?"
    assert await hears("takes over", 2 * LOST_AFTER)
    with suppress(Failure):
        await ask(Verify(ref(save)))
    hosts[home].power_on()
    await asyncio.sleep(60)
    assert [each.state for each in job.dossier.checkpoints if each.number == save.number] == ["good"]
    assert (await as_user(users.fetch(ref(save))))[1] == files(save)


async def _pin_what_only_the_lost_home_had(behind):
    await boot(stores=3)
    job = await Puppet("1").runs()
    await job.save(wait=True)
    home, deputy = job.series.home, job.series.deputy
    upset_lvm("fails", "cloning", "-c2-", times=1000)
    save = await job.save()
    await until(lambda: any(each.number == 2 and each.state == "good" for each in job.dossier.checkpoints))
    await asyncio.sleep(2)
    if behind:
        cut(home, deputy)
        await asyncio.sleep(15)
    hosts[home].power_off()
    assert await hears("takes over", 2 * LOST_AFTER)
    await asyncio.sleep(10)
    assert bool(job.series.behind) == behind
    said = ""
    try:
        await ask(Pin(ref(save), True))
    except Failure as failure:
        said = str(failure)
    assert "may have removed it" in said, said
    upset_lvm(None, "")
    network.cuts.clear()
    hosts[home].power_on()
    await job.runs(2)
    await job.finish()


async def a_pin_does_not_vouch_for_a_checkpoint_that_only_the_lost_home_had():
    await _pin_what_only_the_lost_home_had(behind=True)


async def nor_does_it_when_the_deputy_was_up_to_date():
    await _pin_what_only_the_lost_home_had(behind=False)
