"""The users' `ls` and `get`. The files come from whichever stores hold them."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing
from functools import partial

from checkpoint_pool.adapters import tasks
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.limits import FETCHES_PER_USER, LONGEST_REQUEST
from checkpoint_pool.model.manifest import Manifest
from checkpoint_pool.model.series import Checkpoint, Series
from checkpoint_pool.model.units import GIB
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.holder_calls import Read
from checkpoint_pool.rpc.user_calls import Fetch
from checkpoint_pool.store import lookup
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.dossiers import Dossiers
from checkpoint_pool.store.endings import Endings
from checkpoint_pool.store.inspection import Inspection
from checkpoint_pool.store.reading import checkpoint_report
from checkpoint_pool.store.state import State
from checkpoint_pool.trees import ranks

Blocks = Callable[[bytes], AsyncGenerator[bytes]]
"""Answers a request. The first chunk is empty."""


async def _blocks_from(holder: Channel, request: bytes) -> AsyncGenerator[bytes]:
    await holder.send_blob(request)
    yield await holder.receive_blob(0)
    while chunk := await holder.receive_blob(LONGEST_REQUEST):
        yield chunk


class Fetching:
    def __init__(
        self, state: State, checks: Checks, endings: Endings, inspection: Inspection, dossiers: Dossiers
    ) -> None:
        self._state, self._catalogue = state, state.catalogue
        self._checks, self._endings, self._inspection, self._dossiers = checks, endings, inspection, dossiers
        self._turns = tasks.Locks(FETCHES_PER_USER)

    async def fetch(self, call: Fetch, channel: Channel) -> None:
        async with self._turns(call.uid):
            await self._serve(call, channel)
            await channel.until_closed()

    async def _serve(self, call: Fetch, channel: Channel) -> None:
        async with AsyncExitStack() as stack:
            await self._endings.with_last_state(lookup.series_of(self._catalogue, call.uid, call.ref))
            series, checkpoint = await lookup.checkpoint_of(self._catalogue, self._checks, call.uid, call.ref)
            stack.enter_context(self._checks.kept(series, checkpoint))
            if checkpoint.files is None:
                raise Failure(f"checkpoint {checkpoint.number} cannot be read: {checkpoint.detail}")
            paths = ranks.scope(call.path, len(checkpoint.volumes)) if checkpoint.ranked else {0: call.path}
            sources = {rank: await self._open(stack, series, checkpoint, rank, path) for rank, path in paths.items()}
            parts = {rank: part for rank, (part, _) in sources.items()}
            if checkpoint.ranked:
                manifest = await asyncio.to_thread(ranks.joined, parts, not any(paths.values()), checkpoint.time)
            else:
                manifest = parts[0]
            if call.children_only:
                manifest = Manifest(tuple(await asyncio.to_thread(manifest.children, call.path)))
            await channel.send(checkpoint_report(self._state.outlook(series.pool), series, checkpoint))
            await channel.send(self._remark(series, checkpoint, named=call.ref.number is not None))
            await channel.send_blob(await asyncio.to_thread(manifest.encode))
            request = await channel.receive_blob(LONGEST_REQUEST)
            requests = await asyncio.to_thread(ranks.split, request, parts) if checkpoint.ranked else {0: request}
            await self._stream([blocks(requests[rank]) for rank, (_, blocks) in sources.items()], channel)

    async def _open(
        self, stack: AsyncExitStack, series: Series, checkpoint: Checkpoint, rank: int, path: bytes
    ) -> tuple[Manifest, Blocks]:
        store = self._state.outlook(series.pool).source(checkpoint.stores[rank], self._state.name)
        volumes, volume = self._state.volumes(series), checkpoint.volumes[rank]
        if store == self._state.name:
            part = await self._inspection.below(volumes, volume, path)
            return part, partial(self._inspection.blocks, volumes, volume, part)
        holder = await stack.enter_async_context(self._state.store(store).converse(Read(series.pool, volume, path)))
        return await asyncio.to_thread(Manifest.decode, await holder.receive_blob(4 * GIB)), partial(
            _blocks_from, holder
        )

    async def _stream(self, sources: list[AsyncGenerator[bytes]], channel: Channel) -> None:
        begun = False
        try:
            for source in sources:
                async with aclosing(source):
                    async for chunk in source:
                        await (channel.write(chunk) if begun else channel.send(None))
                        begun = True
        except Failure:
            # The bytes have no framing, so an error can only show as their early end.
            if begun:
                channel.close()
            raise

    def _remark(self, series: Series, checkpoint: Checkpoint, named: bool) -> str:
        if checkpoint.state != "good":
            return f"{checkpoint.ref(series)} is no good checkpoint: {checkpoint.detail}"
        # Its owner may have removed it just now.
        newest = [checkpoint, *(each for each in self._catalogue.checkpoints(series.key) if not each.deleted)][-1]
        why = (
            newest.detail
            if newest.state in ("bad", "passed-over")
            else self._state.outlook(series.pool).stranded(newest)
        )
        if not named and why:
            return f"{newest.ref(series)} is newer, but was passed over: {why}"
        others = [series.home] if series.home != self._state.name else self._dossiers.doubters(series)
        return f"{others[0]} does not answer, and may have a newer checkpoint" if others and not named else ""
