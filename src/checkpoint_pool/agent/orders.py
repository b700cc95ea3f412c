"""The agent's standing connection to the controller, which sends its orders down it."""

import sys

from checkpoint_pool.adapters import commands, tasks
from checkpoint_pool.adapters.commands import CommandFailed, User
from checkpoint_pool.agent.attachment import Attachment
from checkpoint_pool.agent.fabric import Fabric
from checkpoint_pool.agent.jobs import Jobs, checked_label
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.rpc.agent_calls import Answer, CopyOut, Detach, Expect
from checkpoint_pool.rpc.client import Peer
from checkpoint_pool.rpc.controller_calls import Attend
from checkpoint_pool.rpc.link import Link
from checkpoint_pool.rpc.server import Routes


class Orders:
    def __init__(self, controller: Peer, jobs: Jobs, fabric: Fabric, *others: object) -> None:
        self._controller, self._jobs, self._node = controller, jobs, fabric.node
        self._routes = Routes(self, fabric, *others)
        self._copies: tasks.Shared[None] = tasks.Shared()

    async def attend(self) -> float:
        async with self._controller.converse(Attend(self._node)) as channel:
            await Link(channel, self._routes).run(dialled=True)
        return 0

    def _running(self, series: str) -> Attachment:
        for each in reversed(self._jobs.attachments):
            if each.record.series.key == series:
                return each
        raise Refused(f"the job has no volume on {self._node}")

    async def detach(self, call: Detach) -> None:
        for each in list(self._jobs.attachments):
            if (each.record.series.key, each.record.series.epoch) == (call.series, call.epoch):
                if call.fenced:
                    return await each.abandon()
                if each.leader:
                    each.leader.dead.update(call.dead)
                # A node that does not lead may go on trying to reach a leader that is dead.
                reporting = each.detach()
                await (tasks.watch(reporting) if each.leader else each.released.wait())

    async def expect(self, call: Expect) -> None:
        (await self._running(call.series).saver()).expect(checked_label(call.label))

    async def answer(self, call: Answer) -> int:
        saver = await self._running(call.series).saver(even_after=call.signalled)
        return await (saver.answer() if call.signalled else saver.take_when_quiet(checked_label(call.label)))

    async def copy_out(self, call: CopyOut) -> None:
        await self._copies.result(call.claim.identity, lambda: _copy(call))


async def _copy(call: CopyOut) -> None:
    get = (sys.executable, "-I", "-m", "checkpoint_pool", "get", "--backup", "--", call.ref, f"{call.directory}/")
    try:
        await commands.run(*get, limit=None, user=User(call.claim.uid, call.claim.gid))
    except CommandFailed as failure:
        raise Failure(failure.said.rpartition("sckpt: ")[2]) from None
