"""A lost home that returns, after its series was removed or has grown old."""

import asyncio
from unittest.mock import patch

from msgspec.structs import replace

from checkpoint_pool.model.ref import Ref
from checkpoint_pool.model.units import DAY
from checkpoint_pool.rpc.client import Cluster
from checkpoint_pool.rpc.store_calls import Drain
from checkpoint_pool.rpc.user_calls import Remove, Undelete
from checkpoint_pool.store.state import State
from checkpoint_pool.store.successions import Successions
from sim import network, observer, users
from sim.faults import KEY, LOST_AFTER, step_clock
from sim.hosts import hosts
from sim.journal import hears
from sim.stage import Puppet, as_user, ask, boot, files, ref, until

ALPHA = Ref("alpha")
UNDELETE = 120


async def _an_ended_job(**options):
    await boot(undelete=UNDELETE)
    job = await Puppet("1", name="alpha", **options).runs()
    save = await job.save(wait=True)
    await job.finish()
    await asyncio.sleep(10)
    return job, save, hosts[job.series.home], hosts[job.series.deputy]


async def _lose(home):
    home.power_off()
    assert await hears(f"{home.name} is lost, so", 4 * LOST_AFTER)


async def _remove_without(home, save):
    await _lose(home)
    users.give_up([save.state])
    await ask(Remove(ALPHA, now=True))


async def _saved_by(job, found):
    await job.runs()
    assert job.found == [found]
    save = await job.save()
    await job.finish()
    return save


async def _are_kept(*saves):
    await asyncio.sleep(40)
    for each in saves:
        assert (await as_user(users.fetch(ref(each))))[1] == files(each)


async def a_series_that_was_removed_does_not_return_with_its_lost_home():
    _, save, home, deputy = await _an_ended_job()
    await _remove_without(home, save)
    # The old home speaks first.
    with patch.object(State, "is_heard", lambda _, store: store == deputy.name):
        home.power_on()
        await asyncio.sleep(30)
    assert not observer.dossiers(home) and not observer.dossiers(deputy)


async def nor_when_that_homes_records_arrive_after_the_farewell():
    _, save, deputy, home = await _an_ended_job()
    await _lose(deputy)
    deputy.power_on()
    await asyncio.sleep(30)
    await _remove_without(home, save)
    post, delayed = network.End.post, []

    def delay_first_records(end, data, delay):
        if end.owner.host is home and b'"Sync"' in (data or b"")[:30] and not delayed:
            delayed.append(delay := 12)
        post(end, data, delay)

    with patch.object(network.End, "post", delay_first_records):
        home.power_on()
        await asyncio.sleep(60)
    assert delayed and not observer.dossiers(home) and not observer.dossiers(deputy)


async def a_home_that_cannot_be_told_of_the_removal_loses_no_later_save():
    _, save, home, deputy = await _an_ended_job()
    await _remove_without(home, save)
    sync = Successions.sync

    async def as_before(self, call):
        return replace(await sync(self, replace(call, heeds=False)), forgotten={})

    as_before.__annotations__ = sync.__annotations__
    deputy.crash()
    with patch.object(Successions, "sync", as_before):
        network.walls.append((deputy, home))
        home.power_on()
        await asyncio.sleep(20)
        job = await Puppet("2", name="alpha").runs()
        save = await job.save()
        await job.finish()
        network.walls.clear()
        await _are_kept(save)


async def _outlive_the_deputys_records(home, deputy, first):
    """It hears nothing of the next job, and is then in charge for longer than it would keep the series."""
    save = await _saved_by(Puppet("2", name="alpha", expire="1d"), first.state)
    await asyncio.sleep(1.5 * UNDELETE)
    deputy.power_on()
    await _lose(home)
    await asyncio.sleep(1.5 * UNDELETE)
    return save


async def a_deputy_that_is_behind_lets_nothing_expire():
    _, first, home, deputy = await _an_ended_job(expire="3m")
    deputy.power_off()
    save = await _outlive_the_deputys_records(home, deputy, first)
    home.power_on()
    await asyncio.sleep(3 * UNDELETE)
    await _are_kept(first, save)
    await _saved_by(Puppet("3", name="alpha", expire="1d"), save.state)


async def but_it_warns_the_owner_in_time():
    job, _, home, deputy = await _an_ended_job(expire="4d")
    deputy.power_off()
    await asyncio.sleep(20)
    deputy.power_on()
    await _lose(home)
    assert job.series.behind and not job.series.expiry_announced
    step_clock(deputy, 5 * DAY)
    await asyncio.sleep(20)
    assert job.series.expiry_announced and job.series.state == "ended"
    step_clock(deputy, -5 * DAY)
    home.power_on()


async def _undelete_behind_the_deputys_back():
    _, first, home, deputy = await _an_ended_job()
    await ask(Remove(ALPHA))
    await asyncio.sleep(5)
    deputy.power_off()
    assert "undelete it again" in await ask(Undelete(ALPHA))
    return first, await _outlive_the_deputys_records(home, deputy, first), home


async def nor_does_it_purge_what_may_have_been_undeleted():
    first, save, home = await _undelete_behind_the_deputys_back()
    await ask(Undelete(ALPHA))
    home.power_on()
    await _are_kept(first, save)


async def saves_since_an_unheard_undelete_bring_their_series_back():
    first, save, home = await _undelete_behind_the_deputys_back()
    users.give_up([first.state])
    home.power_on()
    await _are_kept(save)
    await _saved_by(Puppet("3", name="alpha"), save.state)


async def but_not_one_that_its_owner_has_removed_since():
    job, first, home, deputy = await _an_ended_job()
    deputy.power_off()
    save = await _outlive_the_deputys_records(home, deputy, first)
    users.give_up([first.state, save.state])
    await ask(Remove(ALPHA))
    home.power_on()
    assert await hears("is back from a store that was away", 60)
    assert job.series.state == "deleted"


async def a_home_that_returns_leaves_no_old_records_with_a_deputy_that_has_left():
    config = await boot(stores=4)
    job = await Puppet("1").runs()
    await job.finish()
    await asyncio.sleep(10)
    home, deputy = hosts[job.series.home], hosts[job.series.deputy]
    await _lose(home)
    await as_user(Cluster(config, KEY).store(deputy.name).ask(Drain("pool", True)))
    await until(lambda: job.key not in observer.dossiers(deputy))
    network.walls.extend((hosts[store], home) for store in config.stores if store != deputy.name)
    home.power_on()
    await until(lambda: job.key in observer.dossiers(deputy))
    network.walls.clear()
    await until(lambda: job.key not in observer.dossiers(deputy))
