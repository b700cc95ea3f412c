"""Records that are rebuilt from tags, and what they add to those of other stores."""

import asyncio
from contextlib import suppress
from unittest.mock import patch

from checkpoint_pool.errors import Refused
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.rpc.client import Cluster
from checkpoint_pool.rpc.store_calls import Drain
from checkpoint_pool.rpc.user_calls import Remove, Verify
from checkpoint_pool.rules import stores
from checkpoint_pool.store.checks import Checks
from sim import network, observer, thin, users
from sim.faults import KEY
from sim.hosts import hosts
from sim.journal import hears
from sim.stage import Puppet, as_user, ask, boot, cut, files, ref, until, upset_lvm, volumes


async def _an_ended_job():
    await boot(copies=1)
    job = await Puppet("1", width=2, layout="per-node").runs()
    save = await job.save(wait=True)
    await job.finish()
    await asyncio.sleep(15)
    return job, save


def _lose_catalogue(store):
    hosts[store].crash()
    hosts[store].database = None


async def a_restart_after_a_rebuild_does_not_wait_for_older_series_to_be_read():
    await boot(1, 1)
    for label in "12345678":
        job = await Puppet(label).runs()
        save = await job.save(wait=True)
        if label != "8":
            await job.finish()
    describe, disk, done = Checks._describe, asyncio.Lock(), []

    async def slowly(checks, checkpoint):
        async with disk:
            await asyncio.sleep(10)
        done.append(checkpoint.series)
        return await describe(checks, checkpoint)

    with patch.object(Checks, "_describe", slowly):
        _lose_catalogue("store1")
        await job.runs(2)
        await until(lambda: len(set(done)) == 8)
    assert job.found == [None, save.state]
    assert done.index(job.key) < 5, done
    await job.finish()


async def ranks_are_joined_again_when_both_catalogues_are_lost():
    job, save = await _an_ended_job()
    for store in ("store1", "store2"):
        _lose_catalogue(store)
    await asyncio.sleep(40)
    assert (await as_user(users.fetch(ref(save))))[1] == files(save)
    assert "fallback" not in [each.kind for each in job.dossier.events]


async def a_rank_that_outlives_its_removed_series_is_not_checked_for_ever():
    job, save = await _an_ended_job()
    [other] = {"store1", "store2"} - {job.series.home}
    met = upset_lvm("fails", "removal", store=other, times=1000)
    users.give_up([save.state])
    await ask(Remove(Ref("1"), now=True))
    await until(lambda: met)
    await asyncio.sleep(5)
    _lose_catalogue(other)
    upset_lvm(None, "")
    await asyncio.sleep(20)
    with suppress(Refused):
        await ask(Verify(ref(save)))
    assert [each.state for each in job.dossier.checkpoints] == ["bad"]


async def a_deputy_that_takes_over_records_what_it_had_yet_to_hand_in():
    await boot()
    job = await Puppet("1", keep="1").runs()
    home, deputy = job.series.home, job.series.deputy
    met = upset_lvm("fails", "removal", "-c1-", deputy, times=1000)
    await job.save(wait=True)
    await asyncio.sleep(10)
    save = await job.save(wait=True)
    await until(lambda: met)
    network.doomed.extend([(hosts[home], b'"Return"')] * 3)
    _lose_catalogue(deputy)
    assert await hears(f"is now kept by {home}", 20)
    cut(home)
    assert await hears(f"{home} is lost, so", 60)
    assert observer.look().leftovers[f"{deputy} strays"] == []
    upset_lvm(None, "")
    network.cuts.clear()
    network.doomed.clear()
    await job.runs(2)
    assert job.found == [None, save.state]
    await job.finish()


async def a_removed_series_that_comes_back_from_its_tags_gets_a_real_copy():
    await boot()
    job = await Puppet("1").runs()
    save, home, deputy = await job.save(wait=True), job.series.home, job.series.deputy
    await job.finish()
    await asyncio.sleep(15)
    upset_lvm("fails", "removal", store=home, times=1000)
    users.give_up([save.state])
    await ask(Remove(Ref("1"), now=True))
    await asyncio.sleep(5)
    _lose_catalogue(home)
    upset_lvm(None, "")
    await asyncio.sleep(30)
    [checkpoint] = observer.dossiers(hosts[deputy])[job.key].checkpoints
    assert checkpoint.held_by(deputy)


async def _an_earlier_run_outlives_its_catalogue(copies):
    await boot(copies, copies)
    job = await Puppet("1").runs()
    save, store = await job.save(wait=True), job.series.run.volumes[0].store
    met = upset_lvm("fails", "removal", "-run1-", store, times=1000)
    job.job.requeue()
    await job.runs(2)
    await until(lambda: met)
    _lose_catalogue(store)
    upset_lvm(None, "")
    await asyncio.sleep(60)
    [left] = [each for each in job.dossier.checkpoints if each.volumes == (met[0],)]
    assert left.state == "passed-over"
    assert set(job.found[1:]) == {save.state}
    await job.finish()


async def an_earlier_runs_volume_is_recorded_by_a_rebuild():
    await _an_earlier_run_outlives_its_catalogue(1)


async def an_earlier_runs_volume_is_handed_in_after_a_rebuild():
    await _an_earlier_run_outlives_its_catalogue(2)


async def a_check_that_a_rebuild_began_does_not_judge_the_checkpoint_that_has_its_number():
    await boot()
    job = await Puppet("1").runs()
    home, deputy, slow = job.series.home, job.series.deputy, []
    await job.save(wait=True)

    def mishap(store, command, volume):
        copying = store == home and command in ("cloning", "creation") and "-c3-" in volume
        if copying or (command == "removal" and "-run1-" in volume):
            return "fails"
        return slow.pop() if slow and (store, command) == (home, "activation") and "-c1-" in volume else None

    thin.weather.mishap = mishap
    with patch.object(stores, "place", lambda outlook, choices, *_: [deputy for _ in choices]):
        job.job.requeue()
        await job.runs(2)
    await job.save(wait=True)
    last = await job.save()
    await asyncio.sleep(10)
    thin.weather.hangs, slow[:] = [2], ["hangs"]
    _lose_catalogue(home)
    await asyncio.sleep(40)
    upset_lvm(None, "")
    await job.runs(3)
    assert job.found[-1] == last.state
    await job.finish()


async def a_rank_of_an_earlier_run_does_not_block_a_drain_after_a_rebuild():
    config = await boot()
    job = await Puppet("1", width=2, layout="per-node").runs()
    await job.save(wait=True)
    met = upset_lvm("fails", "removal", "-run1-", times=1000)
    job.job.requeue()
    await job.runs(2)
    await until(lambda: len(set(met)) == 2)
    for store in ("store1", "store2"):
        _lose_catalogue(store)
    upset_lvm(None, "")
    await job.runs(3)
    await job.finish()
    home = job.series.home
    await as_user(Cluster(config, KEY).store(home).ask(Drain("pool", True)))
    await until(lambda: job.series.home != home and not any("job1-" in name for name in volumes(home)))


async def on_one_store_a_half_removed_checkpoint_is_not_checked_for_ever():
    await boot(1, 1)
    job = await Puppet("1", width=2, layout="per-node", keep="1").runs()
    met = upset_lvm("fails", "removal", "-c1-r1-", times=1000)
    await job.save(wait=True)
    save = await job.save(wait=True)
    await until(lambda: met and not any("-c1-r0-" in name for name in volumes("store1")))
    _lose_catalogue("store1")
    upset_lvm(None, "")
    await job.runs(2)
    assert job.found == [None, save.state]
    assert [each.state for each in job.dossier.checkpoints[:2]] == ["bad", "good"]
    await job.finish()
