"""Passes a user's command on to the store that has the series, under the uid that the kernel gives."""

import asyncio
from typing import Any

from msgspec.structs import replace

from checkpoint_pool.config import Config
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model.reports import PoolReport, SeriesReport
from checkpoint_pool.rpc import user_calls as calls
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.client import Cluster, Peer
from checkpoint_pool.rpc.server import Relayed
from checkpoint_pool.rpc.wire import R
from checkpoint_pool.rules.pools import pool_report

AboutSeries = (
    calls.Locate
    | calls.ListCheckpoints
    | calls.Show
    | calls.Fetch
    | calls.Verify
    | calls.Pin
    | calls.Extend
    | calls.Resize
    | calls.Remove
    | calls.Undelete
)


class Relay:
    def __init__(self, config: Config, cluster: Cluster) -> None:
        self._config, self._cluster = config, cluster

    async def _everywhere(self, call: calls.OfUser[R], channel: Channel) -> dict[str, R | Failure]:
        async def ask(store: Peer) -> R | Failure:
            try:
                return await store.ask(replace(call, uid=channel.credentials()[1]))
            except Failure as failure:
                return failure

        stores = self._cluster.stores
        return dict(zip(stores, await asyncio.gather(*map(ask, stores.values())), strict=True))

    async def pools(self, call: calls.Pools, channel: Channel) -> list[PoolReport]:
        replies = await self._everywhere(call, channel)
        reports = []
        for name, pool in self._config.pools.items():
            reply = replies[self._config.store_of(name)]
            served = [each for each in reply if each.name == name] if isinstance(reply, list) else []
            problem = "its store has another configuration" if isinstance(reply, list) else str(reply)
            reports += served or [pool_report(name, pool, problem)]
        return reports

    async def list_series(self, call: calls.ListSeries, channel: Channel) -> list[SeriesReport]:
        found: list[SeriesReport] = []
        for reply in (await self._everywhere(call, channel)).values():
            if isinstance(reply, Failure):
                raise _try_later(reply)
            found += reply
        return sorted(found, key=lambda each: each.created)

    async def save_job(self, call: calls.SaveJob, channel: Channel) -> str:
        return await self._cluster.controller.ask(replace(call, uid=channel.credentials()[1]))

    async def about_series(self, call: AboutSeries, channel: Channel) -> Relayed:
        store = await self._store_with(call, channel)
        try:
            async with store.converse(replace(call, uid=channel.credentials()[1])) as upstream:
                requests = asyncio.create_task(_pass_on(channel, upstream))
                try:
                    await _pass_on(upstream, channel)
                finally:
                    requests.cancel()
        except Unavailable as error:
            raise _try_later(error) from None
        return Relayed()

    async def _store_with(self, call: calls.OfRef[Any], channel: Channel) -> Peer:
        stores = self._cluster.stores
        if len(stores) == 1:
            return next(iter(stores.values()))
        replies = list((await self._everywhere(calls.Locate(call.ref), channel)).values())
        found = [reply for reply in replies if isinstance(reply, SeriesReport)]
        if found:
            return stores[max(found, key=lambda each: (each.state != "deleted", each.created)).store]
        failures = [reply for reply in replies if isinstance(reply, Failure)] or [Refused("there is no pool")]
        # An unreachable store is never an empty one.
        raise _try_later(max(failures, key=lambda each: (isinstance(each, Unavailable), "nearest" in str(each))))


def _try_later(failure: Failure) -> Failure:
    if isinstance(failure, Unavailable):
        return Unavailable(f"{failure}. Try again later, or tell an administrator")
    return failure


async def _pass_on(source: Channel, sink: Channel) -> None:
    """When either side breaks, the other sees its connection end."""
    try:
        while data := await source.read():
            await sink.write(data)
    except Unavailable:
        pass
    finally:
        sink.close()
