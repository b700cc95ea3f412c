"""A store that makes a job's series, and is gone before the controller hears of it."""

import asyncio

from sim import observer
from sim.faults import LOST_AFTER
from sim.hosts import hosts
from sim.stage import Puppet, boot, until

STORES = ("store1", "store2")


def _series_of(label, stores=STORES):
    dossiers = [each for store in stores for each in observer.dossiers(hosts[store]).values()]
    return {each.series.key for each in dossiers if each.series.claim.label == label}


async def _lose_a_store_at_the_start(seconds, meanwhile=lambda: None):
    await boot(copies=1)
    job = Puppet("1")
    [store] = await until(lambda: [each for each in STORES if _series_of("1", [each])], step=0.001)
    hosts[store].crash(seconds)
    meanwhile()
    await asyncio.sleep(3)
    await (await Puppet("2").runs()).finish()
    await job.runs()
    assert await job.save()
    await until(lambda: hosts[store].listeners)
    await asyncio.sleep(10)
    assert _series_of("1") == {job.key}
    await job.finish()


async def a_job_gets_one_series_though_its_store_restarts_during_its_start():
    await _lose_a_store_at_the_start(4)


async def a_job_gets_one_series_though_its_store_is_lost_during_its_start():
    await _lose_a_store_at_the_start(2 * LOST_AFTER)


async def a_job_gets_one_series_though_the_controller_restarts_as_its_store_is_lost():
    await _lose_a_store_at_the_start(2 * LOST_AFTER, lambda: hosts["head"].crash(0.1))
