"""What the first node of a run does for the others: it shares its volume, and hears how each one ended."""

import asyncio
import time
from collections.abc import Callable, Collection

from checkpoint_pool.adapters import tasks
from checkpoint_pool.agent.crew import Crew
from checkpoint_pool.agent.host import Host
from checkpoint_pool.agent.volume import Volume
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model.series import Verdict
from checkpoint_pool.rpc.crew_calls import Enter, Leave, Share, Stay

ABSENCE = 12
"""How long a node may be silent at the end of a run. An agent that is restarted is back sooner."""


class Leader:
    def __init__(self, volume: Volume, host: Host, crew: Crew) -> None:
        self._volume, self._record, self._host, self._crew = volume, volume.record, host, crew
        self._entering: set[str] = set()
        self._left = asyncio.Event()
        self.dead: set[str] = set()
        self.closed = False

    async def enter(self, call: Enter) -> Share:
        record = self._record
        if self.closed:
            raise Refused(f"{record.node} has let go of the volume")
        # One export takes in all the nodes that asked while the one before it was under way.
        self._entering.update(call.addresses)
        await self.share(self._entering)
        return Share(str(record.directory), self._host.fabric.own_addresses(self._volume.far_end))

    async def share(self, clients: Collection[str] = ()) -> None:
        record = self._record
        if record.others and not record.ranked and not self.closed:
            try:
                await self._host.server.export(record.directory, record.run.volumes[0].uuid, clients)
            except Failure as failure:
                raise Failure(
                    f"{record.node} cannot share the volume over NFS ({failure}): run `sckpt doctor` there"
                ) from None

    async def leave(self, call: Leave) -> None:
        if call.news and self._volume.watcher:
            await tasks.in_thread(self._volume.watcher.hear, call.node, call.news)
        if not self.closed:
            self._record.left[call.node] = call.verdict
            self._record.write()
        self._left.set()

    async def last_words(self, hopeless: Callable[[], bool]) -> dict[str, Verdict | None]:
        """Waits for the other nodes, for as long as each is heard. Guests that ended well have nothing to add."""
        record = self._record
        heard = dict.fromkeys(record.others, time.monotonic())
        while not hopeless():
            self._left.clear()
            gone = {*record.left, *self.dead, *(node for node, at in heard.items() if time.monotonic() - at > ABSENCE)}
            if not (awaited := [node for node in heard if node not in gone]):
                break
            if (await asyncio.wait([waiting := asyncio.ensure_future(self._left.wait())], timeout=1))[0]:
                continue
            waiting.cancel()
            try:
                answers = await self._crew.outcomes(awaited, Stay())
                heard |= {node: time.monotonic() for node, answer in answers.items() if not isinstance(answer, Failure)}
            except Unavailable:  # With the home away, nobody can be heard.
                heard |= dict.fromkeys(awaited, time.monotonic())
            except Refused:
                break
        verdicts = {node: record.left.get(node) for node in record.others}
        return {node: each for node, each in verdicts.items() if record.ranked or not (each and each.idle)}
