"""LVM commands that fail, hang or are killed."""

import asyncio

from checkpoint_pool.rpc.user_calls import Verify
from checkpoint_pool.store.volumes import LINGER
from sim import network, thin
from sim.hosts import hosts
from sim.stage import Puppet, ask, boot, ref, until, upset_lvm, volumes


async def a_job_whose_volume_cannot_be_made_waits_and_then_starts():
    await boot()
    upset_lvm("fails", "cloning", "run", times=2)
    job = Puppet("1")
    await until(lambda: job.job.held and "the cloning fails" in job.job.comment, 20)
    await job.runs()
    await job.finish()


async def a_snapshot_that_is_killed_after_its_effect_is_removed():
    await boot()
    job = await Puppet("1").runs()
    met = upset_lvm("is killed", "snapshot")
    assert await job.save() is None
    assert (await job.save()).number == 2
    await until(lambda: met[0] not in volumes(job.series.home))
    await job.finish()


async def a_copy_does_not_inherit_the_blocks_of_one_whose_making_was_killed():
    await boot()
    job = await Puppet("1").runs()
    met, there = upset_lvm("is killed", "creation", "-c1-"), volumes(job.series.deputy)
    await job.save()
    await until(lambda: met and met[0] in there, step=0.01)
    there[met[0]].write(99, b"stale")
    await until(lambda: len(job.dossier.checkpoints[0].stores[0]) == 2)
    assert 99 not in there[met[0]].chunks
    await job.finish()


async def no_job_is_frozen_while_a_command_hangs():
    await boot(1, 1)
    job = await Puppet("1", keep="1").runs()
    thin.weather.hangs, met = [50], upset_lvm("hangs", "removal")
    await job.save(), await job.save()
    await until(lambda: met)
    saving = asyncio.ensure_future(job.save())
    for _ in range(80):
        await asyncio.sleep(0.5)
        assert not job.mount.is_frozen and not saving.done()
    assert (await saving).number == 3
    await job.finish()


async def checkpoints_stay_active_for_a_while_and_share_a_deactivation():
    await boot(1, 1)
    job, commands = await Puppet("1").runs(), []
    saves = [await job.save(wait=True) for _ in range(3)]
    thin.weather.mishap = lambda store, command, volume: commands.append(command)
    await ask(Verify(ref(saves[0])))
    await asyncio.sleep(2 * LINGER)
    assert [each for each in commands if each.endswith("activation")] == ["deactivation"]
    assert [name for name, each in volumes(job.series.home).items() if each.active] == [job.series.run.volumes[0].name]
    await job.finish()


async def a_save_whose_reply_is_lost_is_made_again():
    await boot()
    job = await Puppet("1").runs()
    network.doomed.append((hosts[job.job.nodes[0]], b'"reason":"save","state":"checking"'))
    assert (await job.save()).number == 2
    assert job.numbers == [1, 2]
    await job.finish()


async def a_snapshot_that_cannot_be_removed_does_not_keep_the_others():
    await boot(1, 1)
    job = await Puppet("1", keep="1").runs()
    upset_lvm("fails", "removal", "-c1-", times=1000)
    for _ in range(4):
        await job.save()
    await until(lambda: {name.split("-")[1] for name in volumes("store1") if "-c" in name} == {"c1", "c4"}, 20)
    upset_lvm(None, "")
    await job.finish()
