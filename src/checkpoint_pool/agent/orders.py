"""The agent's standing connection to the controller, which sends its orders down it."""

import asyncio
import sys
from contextlib import suppress

from checkpoint_pool.adapters import commands, tasks
from checkpoint_pool.adapters.commands import CommandFailed, User
from checkpoint_pool.agent.fabric import Fabric
from checkpoint_pool.agent.jobs import Jobs, checked_label
from checkpoint_pool.agent.volume import Volume
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.rpc.agent_calls import Answer, CopyOut, Detach, Expect
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.client import Peer
from checkpoint_pool.rpc.controller_calls import HEARTBEAT, LINK_LIMIT, Attend, Message
from checkpoint_pool.rpc.server import Routes


class Orders:
    def __init__(self, controller: Peer, jobs: Jobs, fabric: Fabric) -> None:
        self._controller, self._jobs, self._node = controller, jobs, fabric.node
        self._routes = Routes(self, fabric)
        self._copies: tasks.Shared[None] = tasks.Shared()

    async def attend(self) -> float:
        async with self._controller.converse(Attend(self._node)) as channel:
            beating = asyncio.create_task(_beat(channel))
            try:
                while True:
                    message = await channel.receive(Message, LINK_LIMIT)
                    if message.id:
                        tasks.spawn(self._obey(message, channel), "answering the controller")
            finally:
                beating.cancel()

    async def _obey(self, order: Message, channel: Channel) -> None:
        await channel.send(Message(order.id, await self._routes.outcome(order.line, channel)))

    def _running(self, series: str) -> Volume:
        for volume in reversed(self._jobs.volumes):
            if volume.record.series.key == series:
                return volume
        raise Refused(f"the job has no volume on {self._node}")

    async def detach(self, call: Detach) -> None:
        for volume in list(self._jobs.volumes):
            if (volume.record.series.key, volume.record.series.epoch) == (call.series, call.epoch):
                await asyncio.shield(volume.detach())

    async def expect(self, call: Expect) -> None:
        (await self._running(call.series).saver()).expect(checked_label(call.label))

    async def answer(self, call: Answer) -> int:
        volume = self._running(call.series)
        if call.signalled:
            return await volume.answer()
        return await (await volume.saver()).take_when_quiet(checked_label(call.label))

    async def copy_out(self, call: CopyOut) -> None:
        await self._copies.result(call.claim.identity, lambda: _copy(call))


async def _copy(call: CopyOut) -> None:
    get = (sys.executable, "-I", "-m", "checkpoint_pool", "get", "--backup", "--", call.ref, f"{call.directory}/")
    try:
        await commands.run(*get, limit=None, user=User(call.claim.uid, call.claim.gid))
    except CommandFailed as failure:
        raise Failure(failure.said.rpartition("sckpt: ")[2]) from None


async def _beat(channel: Channel) -> None:
    with suppress(Unavailable):
        while True:
            await channel.send(Message())
            await asyncio.sleep(HEARTBEAT)
