"""One user's work on a store does not fill the places of others."""

import asyncio
from unittest.mock import patch

from checkpoint_pool.adapters.tasks import Shares
from checkpoint_pool.model.limits import FETCHES_PER_USER
from checkpoint_pool.rpc.user_calls import Verify
from sim import slurm, users
from sim.hosts import Process, hosts
from sim.stage import Puppet, as_user, ask, boot, files, ref


async def a_users_gets_take_turns_and_let_others_by():
    """A get keeps its turn until it has read everything, however soon the store has sent that."""
    await boot(1, 1)
    job = await Puppet("1").runs()
    save, begun, go_on = await job.save(wait=True), [], asyncio.Event()

    async def reading():
        begun.append(None)
        await go_on.wait()

    gets = [as_user(users.fetch(ref(save), reading=reading)) for _ in range(FETCHES_PER_USER + 4)]
    await asyncio.sleep(10)
    assert len(begun) == FETCHES_PER_USER
    assert (await Process(hosts["login"], "root").run(users.fetch(ref(save))))[1] == files(save)
    go_on.set()
    assert [found for _, found in await asyncio.gather(*gets)] == [files(save)] * len(gets)
    await job.finish()


async def checksums_count_against_the_owners_share():
    await boot(1, 1)
    job = await Puppet("1").runs()
    with patch.object(Shares, "__call__", autospec=True, side_effect=Shares.__call__) as entered:
        await ask(Verify(ref(await job.save(wait=True))))
    assert [call.args[1] for call in entered.call_args_list] == [slurm.UID] * 2
    await job.finish()
