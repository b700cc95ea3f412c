"""Copies a volume from one holder to another, block for block, sending only where it differs from a shared one."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import closing

from blake3 import blake3
from msgspec.structs import replace

from checkpoint_pool.adapters import tasks
from checkpoint_pool.adapters.devices import Device
from checkpoint_pool.adapters.lvm import Urgency
from checkpoint_pool.adapters.thin_metadata import Extent
from checkpoint_pool.errors import Refused, Unavailable
from checkpoint_pool.model.manifest import BLOCK, Manifest
from checkpoint_pool.model.units import GIB, MIB
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.holder_calls import Batch, Receive, Resumption, Send
from checkpoint_pool.rules import capacity
from checkpoint_pool.store import tags
from checkpoint_pool.store.holdings import Pending
from checkpoint_pool.store.inspection import Damaged, Inspection
from checkpoint_pool.store.state import State
from checkpoint_pool.store.volumes import Volumes
from checkpoint_pool.trees.blocks import all_zeros

BATCH = 4 * MIB
RECORDED_EVERY = 2
"""The seconds of a copy that an interruption can cost."""
SILENCE_LIMIT = 600


def _batches(device: Device, extents: Sequence[Extent], start: int, fresh: bool) -> Iterator[tuple[Batch, bytes]]:
    """`fresh`: the other side reads as zeros wherever nothing is written."""
    batch, data, size = Batch([], b""), [], 0
    for offset, length, mapped in extents:
        end, offset = offset + length, max(offset, start)
        while offset < end:
            # Pieces end on multiples of their size, so that none splits a chunk that it could cover.
            piece = min(end, (offset // BLOCK + 1) * BLOCK if mapped else end) - offset
            content = device.read(offset, piece) if mapped else b""
            if not all_zeros(content):
                batch.extents.append((offset, piece, "data"))
                data.append(content)
            elif not fresh:
                batch.extents.append((offset, piece, "zeros" if mapped else "unused"))
            offset, size = offset + piece, size + max(len(content), 4096)
            if size >= BATCH:
                yield _sealed(batch, data)
                batch, data, size = Batch([], b""), [], 0
    yield _sealed(batch, data)


def _sealed(batch: Batch, data: list[bytes]) -> tuple[Batch, bytes]:
    blob = b"".join(data)
    return replace(batch, digest=blake3(blob).digest()), blob


def _apply(device: Device, batch: Batch, blob: bytes) -> None:
    if blake3(blob).digest() != batch.digest:
        raise Unavailable("blocks were changed on their way")
    rest = memoryview(blob)
    for offset, length, kind in batch.extents:
        if kind == "data":
            device.write(offset, rest[:length])
            rest = rest[length:]
        else:
            (device.zero if kind == "zeros" else device.discard)(offset, length)


class Transfer:
    def __init__(self, state: State, inspection: Inspection) -> None:
        self._state, self._holdings, self._inspection = state, state.catalogue.holdings, inspection
        self._locks = tasks.Locks()
        self._free_at: dict[str, float] = {}

    async def send(self, call: Send) -> int:
        volumes = self._state.pool(call.pool)
        bases = [each for each in call.bases if each in volumes.present]
        with volumes.lease(call.volume, *bases):
            manifest = await self._inspection.manifest(volumes, call.volume) if call.check != "none" else None
            path = await volumes.borrow(call.volume)
            offer = Receive(call.pool, call.order, call.volume, volumes.group.size(call.volume), bases, call.check)
            async with self._state.cluster.over_fabrics(call.to).converse(offer) as channel:
                resumption = await channel.receive(Resumption, SILENCE_LIMIT)
                await channel.send_blob(await asyncio.to_thread(manifest.encode) if manifest else b"")
                extents = await volumes.delta(resumption.base, call.volume)
                try:
                    with closing(Device(path, BLOCK, writable=False)) as device:
                        batches = _batches(device, extents, resumption.offset, resumption.base is None)
                        while found := await asyncio.to_thread(next, batches, None):
                            await self._pace(volumes, len(found[1]))
                            await channel.send(found[0])
                            await channel.send_blob(found[1])
                except OSError as error:
                    raise Refused(f"{self._state.name} cannot read it ({error.strerror})") from None
                await channel.send(None)
                await channel.receive(type(None))
                return channel.sent

    async def _pace(self, volumes: Volumes, size: int) -> None:
        """The limit is for all of a pool's copies from this store together."""
        if rate := volumes.pool.copy_rate:
            turn = max(self._free_at.get(volumes.name, 0), time.monotonic())
            self._free_at[volumes.name] = turn + size / rate
            await asyncio.sleep(turn - time.monotonic())

    async def receive(self, call: Receive, channel: Channel) -> None:
        volumes = self._state.pool(call.pool)
        await volumes.require_working()
        async with self._locks(call.volume):
            if call.volume in self._state.catalogue.held(call.order.series) or volumes.is_being_read(call.volume):
                raise Unavailable(f"{self._state.name} has not let go of its last copy yet")
            with volumes.lease(call.volume):
                arrival = await self._begin(volumes, call)
                await channel.send(Resumption(arrival.base, arrival.offset))
                encoded = await channel.receive_blob(4 * GIB)
                await self._take_blocks(volumes, arrival, channel)
                # The home may count on it from now on, so a late repeat of this call must not begin it anew.
                self._holdings.advance(replace(arrival, base=None, offset=call.size))
                if call.check == "none":
                    return
                manifest = await asyncio.to_thread(Manifest.decode, encoded)
                try:
                    await self._inspection.compare(
                        volumes, call.volume, manifest, arrival.base if call.check == "new" else None, owner=None
                    )
                except Damaged as damage:
                    self._holdings.condemn(call.pool, [call.volume])
                    raise Refused(f"on {self._state.name}, {damage}") from None
                await self._inspection.keep_manifest(call.volume, manifest)

    async def _begin(self, volumes: Volumes, call: Receive) -> Pending:
        known = self._holdings.pending().get(call.volume)
        if known and known.offset and known.base in (None, *call.bases) and call.volume in volumes.present:
            self._holdings.expect(arrival := replace(known, home=call.order.home))
            return arrival
        base = next((each for each in call.bases if each in volumes.present), None)
        arrival = Pending(pool=call.pool, volume=call.volume, home=call.order.home, series=call.order.series, base=base)
        self._holdings.expect(arrival)
        # A command that failed may have made it all the same.
        if known or call.volume in volumes.present:
            async with volumes.group.turn(Urgency.BACKGROUND):
                await volumes.destroy(call.volume)
            self._inspection.forget(call.volume)
        if base:
            await volumes.clone(base, call.volume, call.size, [tags.ARRIVING])
        else:
            await volumes.create(call.volume, call.size, [tags.ARRIVING])
        return arrival

    async def _take_blocks(self, volumes: Volumes, arrival: Pending, channel: Channel) -> None:
        recorded, offset = time.monotonic(), arrival.offset
        try:
            with closing(Device(await volumes.borrow(arrival.volume), BLOCK, writable=True)) as device:
                while True:
                    batch: Batch | None = await channel.receive(Batch | None, SILENCE_LIMIT)  # type: ignore[arg-type]
                    if batch:
                        if capacity.is_pressed(volumes.load):
                            raise Unavailable(f"pool {volumes.name} on {self._state.name} is nearly full")
                        await tasks.in_thread(_apply, device, batch, await channel.receive_blob(BATCH + BLOCK))
                        offset = max([offset, *(start + length for start, length, _ in batch.extents[-1:])])
                    if batch is None or time.monotonic() - recorded > RECORDED_EVERY:
                        await tasks.in_thread(device.flush)
                        self._holdings.advance(replace(arrival, offset=offset))
                        recorded = time.monotonic()
                    if batch is None:
                        return
        except OSError as error:
            raise Unavailable(f"{self._state.name} cannot write the copy ({error.strerror})") from None
