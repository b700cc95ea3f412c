"""The leader's volume on another node of the run, over NFS."""

import asyncio
import logging
import os
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from checkpoint_pool.adapters import mounts, network, nfs, plugin, processes, tasks
from checkpoint_pool.agent.crew import Crew
from checkpoint_pool.agent.fabric import REACH_LIMIT, STAGE_LIMIT
from checkpoint_pool.agent.host import Host
from checkpoint_pool.agent.part import Part
from checkpoint_pool.agent.record import Record
from checkpoint_pool.agent.watcher import UNWATCHED_STATE
from checkpoint_pool.agent.witness import Witness
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.crew import News, Sight
from checkpoint_pool.model.series import Verdict
from checkpoint_pool.rpc.client import patiently
from checkpoint_pool.rpc.crew_calls import Enter, Flush, Look, Share, Tell

LEADER_PATIENCE = 150
"""How long Prolog waits for the leader's."""
LOOK_EVERY = 4

log = logging.getLogger(__name__)


class Guest(Part):
    def __init__(self, record: Record, host: Host, crew: Crew) -> None:
        super().__init__(record, host, crew)
        self._witness: Witness | None = None
        self._reachable = True

    @property
    def far_end(self) -> str:
        return self.record.run.node

    @property
    def is_watched(self) -> bool:
        return self._witness is not None

    def is_reachable(self) -> bool:
        return self._reachable

    async def _working_address(self, first: str | None = None) -> str | None:
        """The nodes take the fabrics in turn, so that together they use all of the leader's links."""
        addresses = list(self.record.server.values())
        turn = self.record.run.nodes.index(self.record.node) % max(len(addresses), 1)
        for address in sorted(addresses[turn:] + addresses[:turn], key=lambda each: each != first):
            with suppress(OSError):
                await network.knock(address, nfs.PORT, REACH_LIMIT)
                return address
        return None

    async def mount(self) -> None:
        record, leader = self.record, self.far_end
        await plugin.require_current()
        own = self._host.fabric.own_addresses(record.run.volumes[0].store)
        if not own:
            raise Failure(f"{record.node} has no route to any storage fabric")
        share: Share = await patiently(LEADER_PATIENCE)(self._crew.ask_leader, Enter(record.node, tuple(own.values())))
        record.server = {name: address for name, address in share.addresses.items() if name in own}
        record.write()
        address = await self._working_address()
        if address is None:
            raise Failure(
                f"{record.node} reaches NFS on {leader} on no fabric: tell {self._host.config.contacts.network}"
            )
        try:
            await asyncio.wait_for(tasks.in_thread(nfs.mount, address, share.path, record.directory), STAGE_LIMIT)
        except OSError as error:
            raise Failure(
                f"{record.node} cannot mount the volume from {leader} ({error.strerror or 'timed out'}): "
                f"an administrator runs `sckpt doctor` on {leader}"
            ) from None

    async def open(self, adopted: bool, troubled: bool) -> None:
        self._root = await tasks.in_thread(mounts.open_root, self.record.directory)
        try:
            self._witness = await tasks.in_thread(Witness, self._root, self.record.directory, self.record.series.claim)
        except OSError as error:
            log.warning("job %s: cannot watch its writes: %s", self.record.series.claim.label, error)
        # Writers that were killed with the job while nobody watched look like any others.
        self.record.troubled = troubled

    def duties(self) -> list[Coroutine[Any, Any, None]]:
        return [self._inform_leader()]

    async def _inform_leader(self) -> None:
        """Which files are logs, and which writers died, before it has a reason to ask."""
        told, looked = News(), time.monotonic()
        while witness := self._witness:
            await asyncio.sleep(1)
            now = time.monotonic()
            if witness.has_news or (now - looked > LOOK_EVERY and (witness.active_at > looked or told.open_files)):
                urgent, looked = witness.has_news, now
                news = (await tasks.in_thread(witness.look)).news
                if news and (urgent or news.opened or news.open_files != told.open_files):
                    with suppress(Failure):
                        await self._crew.ask_leader(Tell(self.record.node, news))
                        told = news

    async def mend(self, turn: int) -> None:
        present = nfs.address_of(self.record.directory)
        address = await self._working_address(present)
        if address and present and address != present:
            log.info("job %s: reaching %s at %s now", self.record.series.claim.label, self.far_end, address)
            await tasks.in_thread(nfs.redirect, self.record.directory, address)
        self._reachable = address is not None

    async def look(self, call: Look) -> Sight:
        if self._witness is None:
            return Sight(obstacle="its writes are not watched")
        return await tasks.in_thread(self._witness.look)

    async def flush(self, call: Flush) -> int:
        await self.sync()
        return 0

    async def last_state(self, status: int | None) -> tuple[Verdict, News | None]:
        sight = await self.look(Look())
        if sight.obstacle or self.record.troubled:
            return UNWATCHED_STATE, None
        return Verdict("minor", idle=True), sight.news

    async def let_go(self) -> None:
        directory = self.record.directory
        claim = self.record.series.claim
        stuck = await tasks.in_thread(processes.unkillable, claim.uid, claim.job) if self.lost else set()
        # Older kernels sever every mount from that server with this one, so it is the last resort.
        if stuck or not self.is_reachable() or (self.lost and not await self._working_address()):
            await asyncio.wait([tasks.in_thread(nfs.sever, directory)], timeout=10)
        if self._witness:
            await asyncio.wait([tasks.in_thread(self._witness.stop)], timeout=10)
        if self._root is not None:
            root, self._root = self._root, None
            await asyncio.wait([tasks.in_thread(os.close, root)], timeout=10)
        await asyncio.wait([tasks.in_thread(mounts.unmount, directory)], timeout=STAGE_LIMIT)
