"""Signals that overlap, or get no answer."""

import asyncio

import pytest

from checkpoint_pool.errors import Failure
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.rpc.user_calls import SaveJob
from sim.journal import hears
from sim.stage import Puppet, ask, boot, until


async def _signalled(label=""):
    saving = ask(SaveJob(Ref("1"), label=label))
    assert await hears("is sent SIGUSR1", 20)
    return saving


async def _each_gets_its_own_write(job, earlier, later):
    assert await earlier == "1@1"
    await asyncio.sleep(5)
    await job.write()
    assert await later == "1@2"
    assert [(each.reason, each.label) for each in job.dossier.checkpoints] == [("signal", ""), ("signal", "later")]
    await job.finish()


async def a_signal_before_the_last_write_has_settled_waits_for_the_next():
    await boot()
    job = await Puppet("1", signal="USR1").runs()
    earlier = await _signalled()
    await job.write()
    later = await _signalled("later")
    job.mount.has_settled = True
    await _each_gets_its_own_write(job, earlier, later)


async def a_signal_during_a_snapshot_waits_for_the_next_write():
    await boot()
    job = await Puppet("1", signal="USR1").runs()
    earlier = await _signalled()
    await job.write()
    job.mount.has_settled = True
    await until(lambda: job.mount.is_frozen, step=0.001)
    await _each_gets_its_own_write(job, earlier, await _signalled("later"))


async def a_signal_during_a_jobs_last_save_is_answered_by_it():
    await boot()
    job = await Puppet("1", signal="USR1").runs()
    saving = asyncio.ensure_future(job.save())
    await until(lambda: job.mount.is_frozen, step=0.001)
    asking = await _signalled()
    await saving
    await job.finish()
    assert await asking == "1@1"


async def a_signal_that_got_no_write_lapses_and_claims_no_later_one():
    await boot()
    job = await Puppet("1", signal="USR1").runs()
    with pytest.raises(Failure, match="it wrote nothing"):
        await (await _signalled("lapsed"))
    await asyncio.sleep(5)
    await job.write()
    job.mount.has_settled = True
    await until(lambda: job.dossier.checkpoints)
    assert [(each.reason, each.label) for each in job.dossier.checkpoints] == [("settled", "")]
    await job.finish()
