"""Starts whose outcome the controller does not hear. A job with two series could resume from the empty one."""

import asyncio
from unittest.mock import patch

from checkpoint_pool.controller import homes, starts
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.rpc.client import Cluster
from checkpoint_pool.rpc.store_calls import Pause
from checkpoint_pool.rpc.user_calls import Remove, Undelete
from checkpoint_pool.store.ledger import RECENT
from sim import network, observer
from sim.clock import later
from sim.faults import KEY, LOST_AFTER
from sim.hosts import Process, hosts
from sim.stage import Puppet, ask, boot, until

STORES = ("store1", "store2")


def _series_of(label, stores=STORES):
    dossiers = [each for store in stores for each in observer.dossiers(hosts[store]).values()]
    return {each.series.key for each in dossiers if each.series.claim.label == label}


async def _keeps_to_one_series(job):
    await job.runs()
    save = await job.save()
    await until(lambda: all(hosts[store].listeners for store in STORES))
    await asyncio.sleep(20)
    assert _series_of("1") == {job.key}
    job.job.requeue()
    await job.runs(2)
    assert job.found == [None, save.state]
    await job.finish()


async def _lose_a_store_at_the_start(seconds, meanwhile=lambda: None, waits=True):
    await boot(copies=1)
    job = Puppet("1")
    [store] = await until(lambda: [each for each in STORES if _series_of("1", [each])], step=0.001)
    hosts[store].crash(seconds)
    meanwhile()
    await asyncio.sleep(3)
    await (await Puppet("2").runs()).finish()
    await job.runs()
    assert (job.series.home == store) == waits
    await _keeps_to_one_series(job)


async def a_job_gets_one_series_though_its_store_restarts_during_its_start():
    await _lose_a_store_at_the_start(4)


async def a_job_gets_one_series_though_its_store_is_lost_during_its_start():
    await _lose_a_store_at_the_start(2 * LOST_AFTER)


async def a_job_gets_one_series_though_the_controller_restarts_as_its_store_is_lost():
    await _lose_a_store_at_the_start(2 * LOST_AFTER, lambda: hosts["head"].crash(0.1))


async def a_second_series_is_removed_when_a_restarted_controller_takes_a_start_for_the_first():
    with patch.object(starts.Starts, "_note_asked"):
        await _lose_a_store_at_the_start(2 * LOST_AFTER, waits=False)


async def _start_twice(job):
    """The first call comes late, when its controller has died. Gives the store that gets it."""
    post, delayed = network.End.post, []

    def slowly(end, data, delay):
        if data and b'"Begin"' in data[:30] and not delayed:
            delayed.append(end.far.owner.host)
            later(0.01, hosts["head"].crash, 0.1)
            # The next controller then has to choose the other store.
            network.walls.extend((hosts[each], delayed[0]) for each in ("node1", *STORES) if each != delayed[0].name)
            delay = 8
        post(end, data, delay)

    with patch.object(network.End, "post", slowly):
        await until(lambda: delayed, step=0.001)
    await until(lambda: _series_of(job.job.label, [delayed[0].name]), step=0.001)
    network.walls.clear()
    return delayed[0]


async def a_second_series_is_removed_when_a_dead_controllers_call_has_made_it():
    await boot(copies=1)
    job = Puppet("1", nodes=("node1",))
    await _start_twice(job)
    assert len(_series_of("1")) == 2
    await _keeps_to_one_series(job)


async def _hide_a_second_series(copies):
    """The job runs and saves on one series, while the store with the other is off."""
    await boot(copies=copies)
    job = Puppet("1", nodes=("node1",), name="alpha")
    late = await _start_twice(job)
    late.power_off()
    return job, await (await job.runs()).save(), late


async def _finish_long_ago(job):
    await job.finish()
    await asyncio.sleep(RECENT + 30)


async def _goes_on_from(save, meanwhile=lambda: None):
    for label in "23":
        sequel = Puppet(label, name="alpha")
        await asyncio.sleep(40)
        meanwhile()
        await sequel.runs()
        assert sequel.found == [save.state]
        await sequel.finish()


async def _is_removed_long_after(copies):
    job, save, late = await _hide_a_second_series(copies)
    await _finish_long_ago(job)
    await ask(Remove(Ref("alpha")))
    late.power_on()
    await asyncio.sleep(60)
    assert _series_of("1") == {job.key}
    await ask(Undelete(Ref("alpha")))
    await _goes_on_from(save)


async def a_second_series_is_removed_long_after_its_job_though_the_first_is_deleted():
    await _is_removed_long_after(copies=1)


async def so_it_is_with_two_copies():
    await _is_removed_long_after(copies=2)


async def a_second_series_does_not_end_while_the_store_of_the_first_is_away():
    job, save, late = await _hide_a_second_series(copies=1)
    await _finish_long_ago(job)
    (home := hosts[job.series.home]).power_off()
    late.power_on()
    await asyncio.sleep(RECENT + 30)
    await _goes_on_from(save, lambda: home.up or home.power_on())
    assert not observer.dossiers(late)


async def _requeue_beside_a_second_series(meanwhile):
    job, save, late = await _hide_a_second_series(copies=1)
    await asyncio.sleep(10)
    (home := hosts[job.series.home]).power_off()
    late.power_on()
    meanwhile()
    job.job.requeue()
    await asyncio.sleep(150)
    home.power_on()
    await job.runs(2)
    assert job.found == [None, save.state]
    await job.finish()


async def a_requeued_job_waits_for_its_series_when_only_its_second_one_is_in_reach():
    await _requeue_beside_a_second_series(lambda: None)


async def so_it_does_when_the_controller_has_restarted():
    await _requeue_beside_a_second_series(lambda: hosts["head"].crash(0.1))


async def _outlive_the_job(copies):
    """As a controller before 0.4.1 left it."""
    job, save, late = await _hide_a_second_series(copies)
    await _finish_long_ago(job)
    with patch.object(homes, "is_second", return_value=False):
        late.power_on()
        await asyncio.sleep(60)
    assert len(_series_of("1")) == 2
    return job, save


async def a_second_series_that_outlives_its_job_does_not_take_over_the_name():
    await _goes_on_from((await _outlive_the_job(copies=1))[1])


async def nor_does_it_when_each_store_has_the_records_of_both():
    await _goes_on_from((await _outlive_the_job(copies=2))[1])


async def nor_while_the_store_of_the_first_is_away():
    job, save = await _outlive_the_job(copies=1)
    (home := hosts[job.series.home]).power_off()
    await _goes_on_from(save, lambda: home.up or home.power_on())


async def a_job_does_not_wait_for_a_lost_store_that_had_only_turned_it_back():
    config = await boot()

    async def pause(paused):
        for store in STORES:
            await Cluster(config, KEY).store(store).ask(Pause("pool", paused))

    await Process(hosts["login"], "admin").run(pause(True))
    await asyncio.sleep(6)
    job = Puppet("1")
    await until(lambda: job.job.held)
    await asyncio.sleep(300)
    await Process(hosts["login"], "admin").run(pause(False))
    await asyncio.sleep(7)
    assert not job.found
    hosts["store1"].power_off()
    await job.runs()
    hosts["store1"].power_on()
    await job.finish()


async def nor_for_one_that_was_lost_before_it_came_though_its_first_node_dies_unattached():
    await boot()
    hosts["store2"].power_off()
    await asyncio.sleep(2 * LOST_AFTER)
    hosts["head"].crash(0.1)
    await asyncio.sleep(60)
    job = Puppet("1", nodes=("node1",))
    await until(lambda: _series_of("1", ["store1"]), step=0.001)
    hosts["node1"].power_off()
    await job.runs()
    for host in ("store2", "node1"):
        hosts[host].power_on()
    await job.finish()
