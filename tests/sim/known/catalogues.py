"""Records that are rebuilt from tags, of a checkpoint whose ranks are on two stores."""

import asyncio
from contextlib import suppress

from checkpoint_pool.errors import Refused
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.rpc.user_calls import Remove, Verify
from sim import users
from sim.hosts import hosts
from sim.stage import Puppet, as_user, ask, boot, files, ref, until, upset_lvm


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
