"""Retention and `rm` meet a checkpoint that is in use."""

import asyncio
from unittest.mock import patch

from checkpoint_pool.model.ref import Ref
from checkpoint_pool.rpc.client import Cluster
from checkpoint_pool.rpc.store_calls import Drain
from checkpoint_pool.rpc.user_calls import Remove
from checkpoint_pool.store.inspection import MANIFESTS
from checkpoint_pool.store.volumes import LINGER
from sim import network, observer, thin, users
from sim.faults import KEY
from sim.hosts import hosts
from sim.stage import Puppet, as_user, ask, boot, files, ref, until, upset_lvm, volumes


def _none_lingers():
    """The next reader then has to activate its checkpoint."""
    stores = [host.name for host in hosts.values() if host.groups]
    return not any(each.active and not each.writable for store in stores for each in volumes(store).values())


async def _remove(save):
    users.give_up([save.state])
    await ask(Remove(ref(save), now=True))


async def _fetch_during(remove, **options):
    await boot()
    job = await Puppet("1", **options).runs()
    save = await job.save(wait=True)

    async def midway():
        await remove(job, save)
        await asyncio.sleep(20)

    assert (await as_user(users.fetch(ref(save), midway)))[1] == files(save)
    await until(lambda: not any("-c1-" in name for store in ("store1", "store2") for name in volumes(store)), 20)
    await job.finish()


async def retention_waits_for_a_get():
    await _fetch_during(lambda job, save: job.save(wait=True), keep="1")


async def rm_does_not_cut_a_get_short():
    await _fetch_during(lambda job, save: _remove(save))


async def rm_of_the_only_checkpoint_does_not_upset_a_get_that_has_just_begun():
    await boot(1, 1)
    job = await Puppet("1").runs()
    save = await job.save(wait=True)
    await until(_none_lingers, 3 * LINGER)
    # The store then has to read the volume before it can answer.
    del hosts["store1"].files[str(MANIFESTS / job.dossier.checkpoints[0].volumes[0])]
    thin.weather.hangs, met = [5], upset_lvm("hangs", "activation")
    fetching = as_user(users.fetch(ref(save)))
    await until(lambda: met)
    await _remove(save)
    assert (await fetching)[1] == files(save)
    await job.finish()


async def _restore_during_rm(command, part_of_name):
    """Gives the states of the checkpoint before, of the one that is removed, and of the restore."""
    await boot()
    job = await Puppet("1").runs()
    older, newer = await job.save(wait=True), await job.save(wait=True)
    await until(_none_lingers, 3 * LINGER)
    thin.weather.hangs, met = [5], upset_lvm("hangs", command, part_of_name)
    job.job.requeue()
    await until(lambda: met)
    await _remove(newer)
    await job.runs(2)
    await job.finish()
    assert job.job.restarts == 1 and "held" not in [each.kind for each in job.dossier.events]
    return older.state, newer.state, job.found[1]


async def rm_while_a_restore_is_verified_falls_back_on_the_checkpoint_before():
    older, _, restored = await _restore_during_rm("activation", "-c2-")
    assert restored == older


async def rm_while_a_restore_is_cloned_leaves_the_job_whole():
    _, removed, restored = await _restore_during_rm("cloning", "run2")
    assert restored == removed


async def rm_during_a_copy_leaves_nothing_on_either_store():
    await boot()
    job = await Puppet("1").runs()
    await job.save(wait=True)
    thin.weather.hangs, met = [10], upset_lvm("hangs", "cloning", "-c2-")
    save = await job.save()
    await until(lambda: met)
    await _remove(save)
    await until(lambda: met[0] in volumes(job.series.deputy), step=0.05)
    await until(lambda: not any(met[0] in volumes(store) for store in ("store1", "store2")), 30)
    assert await job.save(wait=True)
    assert job.numbers == [1, 3]
    await job.finish()


async def a_drain_leaves_no_unfinished_copy_behind():
    config = await boot()
    job = await Puppet("1").runs()
    await job.save(wait=True)
    deputy = job.series.deputy
    met = upset_lvm("fails", "cloning", "-c2-", store=deputy, times=1000)
    await job.save()
    await until(lambda: met)
    await as_user(Cluster(config, KEY).store(deputy).ask(Drain("pool", True)))
    await job.finish()


async def _a_series_to_hand_over():
    config = await boot(copies=1)
    job = await Puppet("1", name="alpha").runs()
    save = await job.save(wait=True)
    await job.finish()
    home = job.series.home
    [heir] = set(config.stores) - {home}
    return job, save, home, heir, lambda: as_user(Cluster(config, KEY).store(home).ask(Drain("pool", True)))


async def a_drained_home_does_not_bring_back_what_its_heir_has_removed():
    job, save, home, heir, drain = await _a_series_to_hand_over()
    post = network.End.post

    def lose_the_heirs_reply(end, data, delay):
        is_reply = data and b'"newer"' in data and (end.owner.host.name, end.far.owner.host.name) == (heir, home)
        if is_reply and (own := observer.dossiers(hosts[heir]).get(job.key)) and own.series.home == heir:
            network.walls.append((hosts[home], hosts[heir]))
        else:
            post(end, data, delay)

    await drain()
    with patch.object(network.End, "post", lose_the_heirs_reply):
        await until(lambda: network.walls, step=0.01)
    await asyncio.sleep(20)
    users.give_up([save.state])
    await ask(Remove(Ref("alpha"), now=True))
    await asyncio.sleep(20)
    network.walls.clear()
    await until(lambda: job.key not in observer.dossiers(hosts[home]))
    assert job.key not in observer.dossiers(hosts[heir])
    await (await Puppet("2", name="alpha").runs()).finish()


async def a_drained_home_keeps_a_series_until_its_heir_has_heard_of_it():
    job, save, home, heir, drain = await _a_series_to_hand_over()
    await drain()
    await until(lambda: observer.dossiers(hosts[home])[job.key].series.home == heir, step=0.0002)
    network.walls.append((hosts[home], hosts[heir]))
    await asyncio.sleep(1)
    await drain()
    assert job.key in observer.dossiers(hosts[home])
    network.walls.clear()
    await until(lambda: job.key not in observer.dossiers(hosts[home]))
    sequel = await Puppet("2", name="alpha").runs()
    assert sequel.found == [save.state]
    await sequel.finish()


async def retention_keeps_the_last_copied_checkpoint_during_the_next_copy():
    await boot()
    job = await Puppet("1", keep="1").runs()
    await job.save(wait=True)
    upset_lvm("fails", "cloning", "-c2-", times=4)
    await job.save()
    await asyncio.sleep(15)
    assert job.numbers == [1, 2]
    await until(lambda: job.numbers == [2], 30)
    await job.finish()


async def a_drain_does_not_move_the_copy_that_a_get_is_reading():
    config = await boot()
    job = await Puppet("1").runs()
    save = await job.save(wait=True)
    await job.finish()
    home = job.series.home

    async def midway():
        await Cluster(config, KEY).store(home).ask(Drain("pool", True))
        await asyncio.sleep(30)
        [checkpoint] = [each for each in job.dossier.checkpoints if each.number == save.number]
        assert home in checkpoint.stores[0]

    assert (await as_user(users.fetch(ref(save), midway)))[1] == files(save)
    await until(lambda: not any("-c1-" in name for name in volumes(home)))
