"""Passes a user's command on to the store that has the series, under the uid that the kernel gives."""

import asyncio
from collections.abc import Mapping
from contextlib import closing, nullcontext, suppress
from difflib import SequenceMatcher
from functools import partial

from msgspec.structs import replace

from checkpoint_pool.adapters import commands, tasks
from checkpoint_pool.config import Config
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model.limits import LONGEST_REQUEST, QUESTIONS_PER_USER
from checkpoint_pool.model.load import Load
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.model.reports import PoolReport, SeriesReport
from checkpoint_pool.rpc import user_calls as calls
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.client import Cluster, Peer, outcomes
from checkpoint_pool.rpc.server import Relayed
from checkpoint_pool.rules import capacity
from checkpoint_pool.rules.pools import pool_report

GRACE = 1.5
"""Once one store has a series, how long the others may take to show newer records of it."""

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
        self._turns = tasks.Locks(QUESTIONS_PER_USER)

    async def _everywhere[R](self, call: calls.OfUser[R], channel: Channel) -> dict[str, R | Failure]:
        call = replace(call, uid=channel.credentials()[1])
        async with self._turns(call.uid):
            return await outcomes({name: store.ask(call) for name, store in self._cluster.stores.items()})

    async def pools(self, call: calls.Pools, channel: Channel) -> list[PoolReport]:
        replies = await self._everywhere(calls.Standings(), channel)
        user = await asyncio.to_thread(commands.user_name, channel.credentials()[1])

        def standing(store: str, pool: str) -> calls.Standing:
            reply = replies[store]
            if isinstance(reply, Failure):
                return calls.Standing(Load(problem=str(reply)), 0)
            return reply.get(pool) or calls.Standing(Load(problem=f"{store} has another configuration"), 0)

        reports = []
        for name, pool in self._config.pools.items():
            found = {store: standing(store, name) for store in pool.stores}
            loads, own = {store: each.load for store, each in found.items()}, sum(each.own for each in found.values())
            reports.append(pool_report(name, pool, loads, capacity.quota(pool.quotas.users, user), own))
        return reports

    async def list_all(self, call: calls.ListAll, channel: Channel) -> calls.Listing:
        replies = await self._everywhere(calls.ListSeries(deleted=True), channel)
        found = [(store, each) for store, reply in replies.items() if isinstance(reply, list) for each in reply]
        found.sort(key=lambda pair: (pair[1].term, pair[1].store, pair[0] == pair[1].store))
        best = {each.key: each for _, each in found}.values()
        return calls.Listing(
            sorted((each for each in best if call.deleted or each.state != "deleted"), key=lambda each: each.created),
            [str(_try_later(reply)) for reply in replies.values() if isinstance(reply, Failure)],
        )

    async def save_job(self, call: calls.SaveJob, channel: Channel) -> str:
        return await self._cluster.controller.ask(replace(call, uid=channel.credentials()[1]))

    async def about_series(self, call: AboutSeries, channel: Channel) -> Relayed:
        uid = channel.credentials()[1]
        try:
            # These two can last for hours, and must not keep the user's own `list` waiting.
            async with nullcontext() if isinstance(call, calls.Fetch | calls.Verify) else self._turns(uid):
                store = await store_with(self._cluster.stores, call.ref, uid)
                async with store.converse(replace(call, uid=uid)) as upstream:
                    requests = asyncio.create_task(_pass_up(channel, upstream))
                    try:
                        await _pass_down(upstream, channel)
                    finally:
                        requests.cancel()
        except Unavailable as error:
            raise _try_later(error) from None
        return Relayed()


async def store_with(stores: Mapping[str, Peer], ref: Ref, uid: int) -> Peer:
    """The series' home, or while that is silent, a store that follows it."""
    if len(stores) == 1:
        return next(iter(stores.values()))
    asking = {asyncio.ensure_future(store.ask(calls.Locate(ref, uid=uid))): name for name, store in stores.items()}
    found: dict[str, SeriesReport] = {}
    failures: list[BaseException] = [Refused("there is no pool")] * (not stores)
    try:
        while asking:
            done, _ = await asyncio.wait(asking, timeout=GRACE if found else None, return_when=asyncio.FIRST_COMPLETED)
            if not done:
                break
            for each in done:
                name = asking.pop(each)
                if failure := each.exception():
                    failures.append(failure)
                else:
                    found[name] = each.result()
    finally:
        for each in asking:
            each.cancel()
    if not found:
        # An unreachable store is never an empty one.
        raise max(
            failures, key=lambda each: (isinstance(each, Unavailable), "several" in str(each), _likeness(ref, each))
        )
    key = max(found.values(), key=partial(_claim_on, ref, uid)).key
    same = [name for name, each in found.items() if each.key == key]
    return stores[max(same, key=lambda name: (found[name].term, found[name].store, name == found[name].store))]


def _claim_on(ref: Ref, uid: int, series: SeriesReport) -> tuple[bool, bool, bool, float]:
    """A late start may have made a second, empty series of a name. A job's id, though, may have been used again."""
    has_data = bool(series.checkpoints) and not ref.series[:1].isdigit()
    return series.uid == uid, series.state != "deleted", has_data, series.created


def _likeness(ref: Ref, failure: BaseException) -> float:
    """Each store names its own nearest series. The one with the nearest of all is the one to quote."""
    nearest = str(failure).partition("The nearest are ")[2].partition(", ")[0].partition(". ")[0]
    return SequenceMatcher(None, nearest, ref.series).ratio() if nearest else -1


def _try_later(failure: Failure) -> Failure:
    if isinstance(failure, Unavailable):
        return Unavailable(f"{failure}. Try again later, or tell an administrator")
    return failure


async def _pass_up(user: Channel, store: Channel) -> None:
    """Only `get` says more, once the store has made its offer. Anything else would pile up in the store's memory."""
    with closing(store), suppress(Unavailable):
        while (data := await user.read()) and user.sent and store.sent + len(data) <= LONGEST_REQUEST:
            await store.write(data)


async def _pass_down(store: Channel, user: Channel) -> None:
    """When either side breaks, the other sees its connection end."""
    with closing(user), suppress(Unavailable):
        while data := await store.read():
            await user.write(data)
