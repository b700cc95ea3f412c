"""Signals that overlap."""

import asyncio

from checkpoint_pool.model.ref import Ref
from checkpoint_pool.rpc.user_calls import SaveJob
from sim.journal import hears
from sim.stage import Puppet, ask, boot, until


async def a_signal_during_a_snapshot_is_answered_by_the_write_that_follows_it():
    await boot()
    job = await Puppet("1", signal="USR1").runs()
    earlier = ask(SaveJob(Ref("1")))
    assert await hears("is sent SIGUSR1", 20)
    await job.write()
    job.mount.has_settled = True
    await until(lambda: job.mount.is_frozen, step=0.001)
    later = ask(SaveJob(Ref("1"), label="later"))
    assert await earlier == "1@1"
    await asyncio.sleep(5)
    await job.write()
    assert await later == "1@2"
    assert [(each.reason, each.label) for each in job.dossier.checkpoints] == [("signal", ""), ("signal", "later")]
    await job.finish()
