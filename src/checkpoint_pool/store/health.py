"""What a store tells of its links, its copies, and how long things took. It reads only the series that have changed."""

import asyncio
import time
from itertools import pairwise

from checkpoint_pool.adapters import interfaces
from checkpoint_pool.examination import ways
from checkpoint_pool.model.series import Checkpoint, Series
from checkpoint_pool.model.status import Link
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.health_calls import Echo, StorePulse, StoreVitals
from checkpoint_pool.rpc.server import Relayed
from checkpoint_pool.rules.copies import wanted_copies
from checkpoint_pool.rules.outlook import Outlook
from checkpoint_pool.rules.tally import Tally
from checkpoint_pool.store.state import State


class Health:
    def __init__(self, state: State) -> None:
        self._state, self._catalogue = state, state.catalogue
        self._changed: set[str] = set()
        self._lost: dict[str, frozenset[str]] = {}
        self._uncopied: dict[str, tuple[str, list[float]]] = {}
        """By series: its pool, and when each checkpoint that lacks a copy was made."""
        self._tally, self._read_until, self._lock = Tally(), time.time(), asyncio.Lock()
        self._catalogue.listeners.append(lambda key: self._changed.add(key))

    async def echo(self, call: Echo, channel: Channel) -> Relayed:
        await ways.echo(call, channel)
        return Relayed()

    async def pulse(self, call: StorePulse) -> StoreVitals:
        async with self._lock:
            await self._catch_up()
        now, uncopied = time.time(), dict[str, tuple[int, float]]()
        for pool, times in self._uncopied.values():
            count, lag = uncopied.get(pool, (0, 0))
            uncopied[pool] = (count + len(times), max(lag, now - min(times)))
        return StoreVitals(now, self._links(), uncopied, self._tally.drain())

    async def _catch_up(self) -> None:
        outlooks = {name: self._state.outlook(name) for name in self._state.pools}
        for name, outlook in outlooks.items():
            if outlook.pool.copies > 1 and self._lost.get(name) != outlook.lost:
                self._lost[name] = outlook.lost
                self._changed.update(self._catalogue.keys(name))
        for key in list(self._uncopied):
            if (series := self._catalogue.find(key)) is None or series.home != self._state.name:
                del self._uncopied[key]
        changed, self._changed = self._changed, set()
        since, self._read_until = self._read_until, time.time()
        for key in changed:
            await asyncio.sleep(0)
            self._uncopied.pop(key, None)
            series = self._catalogue.find(key)
            if series and series.home == self._state.name and series.pool in outlooks:
                checkpoints = self._catalogue.checkpoints(key)
                self._time(series, checkpoints, since)
                if times := [each.time for each in checkpoints if _lacks_copy(each, outlooks[series.pool])]:
                    self._uncopied[key] = (series.pool, times)

    def _time(self, series: Series, checkpoints: list[Checkpoint], since: float) -> None:
        for each in checkpoints:
            if each.verified and since < each.verified <= self._read_until:
                self._tally.observe("verify", series.pool, each.verify_seconds)
        for before, run in pairwise([None, *self._catalogue.runs(series.key)]):
            if run and run.attached and since < run.attached <= self._read_until:
                self._tally.observe("start", series.pool, run.attached - run.started)
                if before and before.job == run.job and before.ended:
                    kind = "recovery" if before.failed else "restart"
                    self._tally.observe(kind, series.pool, run.attached - before.ended)

    def _links(self) -> list[Link]:
        name, own, links = self._state.name, interfaces.by_address(), []
        store = self._state.config.stores[name]
        for fabric, address in store.fabrics.items():
            if interface := own.get(address):
                received, sent = interfaces.traffic(interface, store.transport == "rdma")
                links.append(
                    Link(store=name, fabric=fabric, received=received, sent=sent, speed=interfaces.speed(interface))
                )
        return links


def _lacks_copy(checkpoint: Checkpoint, outlook: Outlook) -> bool:
    wanted = wanted_copies(outlook.pool, checkpoint)
    return wanted > 1 and outlook.copies(checkpoint) < wanted
