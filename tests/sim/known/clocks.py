"""Steps of one host's wall clock."""

import asyncio

from checkpoint_pool.model.ref import Ref
from checkpoint_pool.model.units import DAY, HOUR
from checkpoint_pool.rpc.user_calls import Remove, Undelete, Verify
from sim import filesystem, network, users
from sim.faults import step_clock
from sim.hosts import hosts
from sim.journal import hears
from sim.stage import Puppet, ask, boot, cut, ref, until, volumes


async def _leap(is_off):
    await boot(1, 1)
    job, store = await Puppet("1").runs(), hosts["store1"]
    first, _ = await job.save(), await job.save()
    await job.finish()
    await until(lambda: job.series.state == "ended")
    await ask(Remove(ref(first)))
    for _ in range(2):
        if is_off:
            store.power_off()
        step_clock(store, 40 * DAY)
        store.crash() if store.up else store.power_on()
        await asyncio.sleep(20)
    assert job.series.state == "deleted"
    step_clock(store, -80 * DAY)
    await ask(Undelete(Ref("1")))
    await ask(Undelete(ref(first)))
    assert job.numbers == [1, 2]


async def what_a_step_of_weeks_expires_can_be_undeleted():
    await _leap(is_off=False)


async def what_a_boot_with_a_wrong_date_expires_can_be_undeleted():
    await _leap(is_off=True)


async def a_job_that_starts_before_its_submission_keeps_its_volume():
    await boot()
    job = Puppet("1")
    step_clock(hosts["head"], -3 * HOUR)
    await job.runs()
    await asyncio.sleep(15)
    assert await job.save()
    await job.finish()


async def a_step_back_does_not_excuse_a_restore_from_its_checksums():
    await boot(1, 1)
    job = await Puppet("1").runs()
    older, newer = await job.save(wait=True), await job.save(wait=True)
    await ask(Verify(ref(newer)))
    step_clock(hosts["store1"], -3 * HOUR)
    damaged = volumes("store1")[job.dossier.checkpoints[-1].volumes[0]]
    damaged.chunks[filesystem.data_chunks(damaged)[0]] = bytearray(b"?" * 512)
    users.give_up([newer.state])
    job.job.requeue()
    assert await hears("1@2 is passed over", 30)
    await job.runs(2)
    assert (job.found, job.job.restarts) == ([None, older.state], 1)
    await job.finish()


async def a_store_that_returns_cannot_overrule_a_deputy_whose_clock_is_slow():
    await boot()
    job = await Puppet("1").runs()
    await job.save(wait=True)
    home, deputy = hosts[job.series.home], hosts[job.series.deputy]
    step_clock(deputy, -3 * HOUR)
    cut(home.name, deputy.name)
    await asyncio.sleep(15)
    job.job.requeue()
    await job.runs(2)
    await job.save()
    home.power_off()
    await job.runs(3)
    save = await job.save()
    network.cuts.clear()
    home.power_on()
    assert await hears("is back from a store that was away", 60)
    (node := hosts[job.job.nodes[0]]).power_off()
    node.power_on()
    await job.runs(4)
    assert job.found[3] == save.state
    await job.finish()
