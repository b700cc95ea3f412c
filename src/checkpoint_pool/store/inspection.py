"""A holder's reading of its own volumes: manifests, format checks, verification, and their files."""

import asyncio
import logging
import os
from collections import OrderedDict
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from itertools import pairwise
from pathlib import Path

from checkpoint_pool.adapters import disk, tasks
from checkpoint_pool.adapters.lvm import NoSuchVolume
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model import places
from checkpoint_pool.model.limits import LONGEST_REQUEST
from checkpoint_pool.model.manifest import Manifest
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.holder_calls import Describe, Examine, Finding, Measure, Read, Seal
from checkpoint_pool.rules.applications import Knowledge
from checkpoint_pool.store.state import State
from checkpoint_pool.store.volumes import Volumes
from checkpoint_pool.trees import checksums, formats
from checkpoint_pool.trees.sending import send
from checkpoint_pool.trees.unreadable import Unreadable, is_damage

MANIFESTS = places.STATE / "manifests"
MOST_SAMPLES = 1000


log = logging.getLogger(__name__)


class Damaged(Refused):
    """The fault lies in the volume itself."""


def _stored(volume: str | None) -> Manifest | None:
    with suppress(Failure, FileNotFoundError):
        return Manifest.decode((MANIFESTS / volume).read_bytes()) if volume else None
    return None


def _write(volume: str, manifest: Manifest) -> None:
    try:
        disk.write_whole(MANIFESTS / volume, manifest.encode())
    except OSError as error:
        raise Unavailable(f"the store cannot write to {MANIFESTS}: {error.strerror}") from None


class Inspection:
    def __init__(self, state: State) -> None:
        self._state = state
        self._locks = tasks.Locks()
        self._describing = tasks.Shares(max(2, (os.cpu_count() or 1) // 4))
        self._verifying = tasks.Shares(max(4, (os.cpu_count() or 1) // 2))
        self._samples: OrderedDict[str, bytes] = OrderedDict()
        self._growth: dict[str, tuple[str | None, int]] = {}

    async def _look[T](self, volumes: Volumes, volume: str, work: Callable[[Path], T], replay: bool = False) -> T:
        """Runs `work` on the volume's files. Only `Damaged` may be held against it."""
        try:
            async with volumes.opened(volume, replay) as root:
                return await tasks.in_thread(work, root)
        except NoSuchVolume:
            damage = "its logical volume is gone"
        except Refused as error:
            damage = str(error)
        except Unreadable as error:
            if not error.is_damage:
                raise Unavailable(error.phrase) from None
            damage = error.phrase
        except OSError as error:
            if not is_damage(error):
                raise Unavailable(f"the store cannot mount a checkpoint: {error.strerror}") from None
            damage = f"its {'log cannot be replayed' if replay else 'file system does not mount'} ({error.strerror})"
        # A pool that has failed as a whole says nothing against one volume.
        await volumes.require_working()
        raise Damaged(damage)

    async def manifest(self, volumes: Volumes, volume: str) -> Manifest:
        async with self._locks(volume):
            if found := await asyncio.to_thread(_stored, volume):
                return found
            # That it is gone or damaged says nothing against the checkpoint.
            found = await self._look(volumes, volume, checksums.scan)
            log.warning("the manifest of %s was lost, and is made anew", volume)
            await self.keep_manifest(volume, found)
            return found

    async def keep_manifest(self, volume: str, manifest: Manifest) -> None:
        await asyncio.to_thread(_write, volume, manifest)

    def forget(self, volume: str) -> None:
        (MANIFESTS / volume).unlink(missing_ok=True)
        self._samples.pop(volume, None)
        self._growth.pop(volume, None)

    async def sample(self, volumes: Volumes, volume: str) -> bytes:
        if volume not in self._samples:
            manifest = await self.manifest(volumes, volume)
            self._samples[volume] = (await asyncio.to_thread(checksums.sample, manifest)).encode()
            if len(self._samples) > MOST_SAMPLES:
                self._samples.popitem(last=False)
        return self._samples[volume]

    async def seal(self, call: Seal) -> Finding:
        volumes = self._state.pool(call.pool)
        await self._state.exports.withdraw(call.volume)
        await volumes.require_working()
        if call.volume not in volumes.present:
            return Finding()
        earlier = await asyncio.to_thread(_stored, call.earlier)
        try:
            differs = await self._look(volumes, call.volume, lambda root: checksums.changed(root, earlier), replay=True)
        except Damaged as damage:
            return Finding(damage=str(damage), changed=1)
        return Finding(changed=int(differs or bool(call.earlier and not earlier)))

    async def describe(self, call: Describe) -> Finding:
        volumes = self._state.pool(call.pool)
        ignore = Knowledge(self._state.config.applications, call.ignore).ignore

        def read(root: Path) -> tuple[Manifest, Finding]:
            earlier = _stored(call.earlier)
            manifest = checksums.scan(root, earlier)
            cut = formats.truncated(root, manifest, lambda path: ignore.covers(os.fsdecode(path))) or ""
            changed = manifest.changed_bytes(earlier)
            return manifest, Finding(cut=cut, size=manifest.size, files=manifest.files, changed=changed)

        with volumes.lease(call.volume):
            async with self._describing(call.owner), self._locks(call.volume):
                try:
                    manifest, finding = await self._look(volumes, call.volume, read)
                except Damaged as damage:
                    return Finding(damage=str(damage))
                # After a lost catalogue, the first checksums are those that would show any damage since.
                if not await asyncio.to_thread(_stored, call.volume):
                    await self.keep_manifest(call.volume, manifest)
        return finding

    async def examine(self, call: Examine) -> Finding:
        volumes = self._state.pool(call.pool)
        try:
            with volumes.lease(call.volume):
                await self.compare(volumes, call.volume, await self.manifest(volumes, call.volume), None, call.owner)
        except Damaged as damage:
            return Finding(damage=str(damage))
        return Finding()

    async def compare(
        self, volumes: Volumes, volume: str, manifest: Manifest, trusted: str | None, owner: int | None
    ) -> None:
        """Raises `Damaged`. Files that the volume shares with `trusted` are not read. A copy has no `owner`."""

        def read(root: Path) -> None:
            if damage := checksums.damage(root, manifest, _stored(trusted)):
                raise Refused(damage)

        async with self._verifying(owner):
            await self._look(volumes, volume, read)

    async def measure(self, call: Measure) -> int:
        volumes, total = self._state.pool(call.pool), 0
        for older, newer in pairwise([None, *call.volumes]):
            assert newer
            known = self._growth.get(newer)
            if known is None or known[0] != older:
                known = older, sum(length for _, length, mapped in await volumes.delta(older, newer) if mapped)
            if not (call.last_is_live and newer == call.volumes[-1]):
                self._growth[newer] = known
            total += known[1]
        return total

    async def below(self, volumes: Volumes, volume: str, path: bytes) -> Manifest:
        return await asyncio.to_thread((await self.manifest(volumes, volume)).below, path)

    async def blocks(self, volumes: Volumes, volume: str, part: Manifest, request: bytes) -> AsyncGenerator[bytes]:
        """Gives an empty chunk first, once nothing but reading can fail."""
        try:
            async with volumes.opened(volume) as root:
                chunks = await tasks.in_thread(send, root, part, request)
                try:
                    yield b""
                    while chunk := await asyncio.to_thread(next, chunks, b""):
                        yield chunk
                finally:
                    del chunks
        except OSError as error:
            raise Failure(f"the checkpoint does not mount: {error.strerror}") from None

    async def read(self, call: Read, channel: Channel) -> None:
        volumes = self._state.pool(call.pool)
        with volumes.lease(call.volume):
            part = await self.below(volumes, call.volume, call.path)
            await channel.send_blob(await asyncio.to_thread(part.encode))
            request = await channel.receive_blob(LONGEST_REQUEST)
            async with aclosing(self.blocks(volumes, call.volume, part, request)) as chunks:
                async for chunk in chunks:
                    await channel.send_blob(chunk)
            await channel.send_blob(b"")
        await channel.until_closed()
