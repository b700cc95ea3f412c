"""Manifests, format checks and verification, and the resume point that follows from them."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

from checkpoint_pool.adapters import disk, tasks
from checkpoint_pool.adapters.lvm import NoSuchVolume
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model import places
from checkpoint_pool.model.manifest import Manifest
from checkpoint_pool.model.series import Checkpoint, Series
from checkpoint_pool.rules import resume
from checkpoint_pool.rules.applications import Knowledge
from checkpoint_pool.rules.retention import AUTOMATIC
from checkpoint_pool.store.catalogue import Gone
from checkpoint_pool.store.state import State
from checkpoint_pool.trees import checksums, formats
from checkpoint_pool.trees.unreadable import Unreadable, is_damage

MANIFESTS = places.STATE / "manifests"
RETRY = 15

T = TypeVar("T")


class _Damaged(Failure):
    """The fault lies in the checkpoint itself."""


def _write(volume: str, manifest: Manifest) -> None:
    try:
        disk.write_whole(MANIFESTS / volume, manifest.encode())
    except OSError as error:
        raise Unavailable(f"the store cannot write to {MANIFESTS}: {error.strerror}") from None


class Checks:
    def __init__(self, state: State) -> None:
        self._state, self._catalogue = state, state.catalogue
        self._work: tasks.Shared[Checkpoint] = tasks.Shared()
        self._started: dict[tuple[str, ...], float] = {}
        self._describing = asyncio.Semaphore(max(2, (os.cpu_count() or 1) // 4))
        self._verifying = asyncio.Semaphore(max(4, (os.cpu_count() or 1) // 2))

    def start(self, checkpoint: Checkpoint) -> None:
        """Makes the manifest in the background. After a failure, that rests for a while."""
        now, key = time.monotonic(), ("manifest", *checkpoint.volumes)
        self._started = {volumes: at for volumes, at in self._started.items() if now - at < RETRY}
        if checkpoint.size is None and checkpoint.volumes not in self._started:
            self._started[checkpoint.volumes] = now
            self._work.start(key, lambda: self._describe(checkpoint))

    async def described(self, checkpoint: Checkpoint) -> Checkpoint:
        """The record, once it has its manifest and its format checks."""
        checkpoint = self._catalogue.checkpoint(checkpoint.series, checkpoint.number)
        if checkpoint.size is not None:
            return checkpoint
        return await self._work.result(("manifest", *checkpoint.volumes), lambda: self._describe(checkpoint))

    async def manifest(self, checkpoint: Checkpoint) -> Manifest:
        checkpoint = await self.described(checkpoint)
        try:
            return await asyncio.to_thread(self._read, checkpoint)
        except Failure:
            if checkpoint.files is None:
                raise Failure(f"checkpoint {checkpoint.number} cannot be read: {checkpoint.detail}") from None
        # The manifest is gone or damaged, which says nothing against the checkpoint.
        series = self._catalogue.series(checkpoint.series)
        self._catalogue.note(series, "manifest", f"the manifest of {checkpoint.ref(series)} was lost, and made anew")
        await self.described(self._catalogue.change_checkpoint(series.key, checkpoint.number, size=None))
        return await asyncio.to_thread(self._read, checkpoint)

    def _read(self, checkpoint: Checkpoint) -> Manifest:
        try:
            return Manifest.decode((MANIFESTS / checkpoint.volumes[0]).read_bytes())
        except FileNotFoundError:
            raise Failure(f"checkpoint {checkpoint.number} has no manifest") from None

    async def copy_manifest(self, source: Checkpoint, volume: str) -> None:
        await asyncio.to_thread(_write, volume, await self.manifest(source))

    def forget(self, volume: str) -> None:
        (MANIFESTS / volume).unlink(missing_ok=True)

    async def _examine(self, checkpoint: Checkpoint, work: Callable[[Path], T]) -> T:
        """Runs `work` on the checkpoint's files. Only `_Damaged` may be held against it."""
        volumes = self._state.volumes(self._catalogue.series(checkpoint.series))
        try:
            async with volumes.opened(checkpoint.volumes[0]) as root:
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
            damage = f"its file system does not mount ({error.strerror})"
        # A pool that has failed as a whole says nothing against one checkpoint.
        await volumes.usage()
        raise _Damaged(damage)

    async def _describe(self, checkpoint: Checkpoint) -> Checkpoint:
        series = self._catalogue.series(checkpoint.series)
        ignore = Knowledge(self._state.config.applications, series.options.ignore).ignore
        async with self._state.locks((series.key, "manifest")), self._describing:
            checkpoint = self._catalogue.checkpoint(series.key, checkpoint.number)
            with self._state.volumes(series).lease(checkpoint.volumes[0]):
                earlier = await self._earlier_manifest(checkpoint)

                def read(root: Path) -> tuple[Manifest, str | None]:
                    manifest = checksums.scan(root, earlier)
                    return manifest, formats.truncated(root, manifest, lambda path: ignore.covers(os.fsdecode(path)))

                try:
                    manifest, cut = await self._examine(checkpoint, read)
                except _Damaged as damage:
                    return self.turn_down(checkpoint, str(damage), size=0, files=None)
                await asyncio.to_thread(_write, checkpoint.volumes[0], manifest)
                changed = await asyncio.to_thread(manifest.changed_bytes, earlier)
        facts = {"size": manifest.size, "files": manifest.files, "changed": changed}
        current = self._catalogue.checkpoint(series.key, checkpoint.number)
        if current.state == "checking" and cut:
            return self.turn_down(checkpoint, cut, never_whole=checkpoint.reason in (*AUTOMATIC, "exit"), **facts)
        state = "good" if current.state == "checking" else current.state
        return self._catalogue.change_checkpoint(series.key, checkpoint.number, state=state, **facts)

    async def _earlier_manifest(self, checkpoint: Checkpoint) -> Manifest | None:
        for each in reversed(self._catalogue.checkpoints(checkpoint.series)):
            if each.number < checkpoint.number and each.state == "good":
                with suppress(Failure):
                    return await asyncio.to_thread(self._read, each)
        return None

    def turn_down(self, checkpoint: Checkpoint, why: str, never_whole: bool = False, **facts: object) -> Checkpoint:
        series = self._catalogue.series(checkpoint.series)
        state = "passed-over" if never_whole or checkpoint.state == "passed-over" else "bad"
        with self._catalogue.together():
            text = f"{checkpoint.ref(series)} is passed over: {why}"
            self._catalogue.note(series, "fallback", text, "job" if state == "passed-over" else "owner")
            changed = self._catalogue.change_checkpoint(series.key, checkpoint.number, state=state, detail=why, **facts)
        self._state.wake()
        return changed

    async def verify(self, checkpoint: Checkpoint) -> Checkpoint:
        """Reads all of it again. Afterwards it is `verified`, or has the damage as its detail."""
        return await self._work.result(("verify", *checkpoint.volumes), lambda: self._verify(checkpoint))

    async def _verify(self, checkpoint: Checkpoint) -> Checkpoint:
        volumes = self._state.volumes(self._catalogue.series(checkpoint.series))

        def read(root: Path) -> None:
            if damage := checksums.damage(root, manifest):
                raise Refused(damage)

        with volumes.lease(checkpoint.volumes[0]):
            manifest = await self.manifest(checkpoint)
            async with self._verifying:
                began = time.monotonic()
                try:
                    await self._examine(checkpoint, read)
                except _Damaged as damage:
                    return self.turn_down(checkpoint, str(damage), verified=None)
        return self._catalogue.change_checkpoint(
            checkpoint.series, checkpoint.number, verified=time.time(), verify_seconds=time.monotonic() - began
        )

    async def newest_good(self, series: Series) -> Checkpoint | None:
        while checkpoint := resume.candidate(series, self._catalogue.checkpoints(series.key)):
            if checkpoint.state == "good":
                return checkpoint
            with suppress(Gone):
                await self.described(checkpoint)
        return None

    async def proven(self, checkpoint: Checkpoint, since: float) -> Checkpoint:
        if resume.is_verified(checkpoint, since, time.time()):
            return checkpoint
        return await self.verify(checkpoint)

    async def resume_point(self, series: Series) -> Checkpoint | None:
        """The newest checkpoint that passes its checksums now."""
        since = series.run.ended or 0 if series.run else 0
        while checkpoint := await self.newest_good(series):
            with suppress(Gone):
                checkpoint = await self.proven(checkpoint, since)
                if checkpoint.state == "good":
                    return checkpoint
        return None

    @asynccontextmanager
    async def origin(self, series: Series, checkpoint: Checkpoint | None) -> AsyncIterator[str]:
        """The volume to clone for a run or a probe, leased."""
        volumes = self._state.volumes(series)
        if checkpoint is None:
            async with volumes.blank(series.size) as blank:
                yield blank
            return
        with volumes.lease(checkpoint.volumes[0]):
            try:
                self._catalogue.checkpoint(checkpoint.series, checkpoint.number)
            except Gone:
                raise Unavailable("the checkpoint to resume from was removed just now") from None
            yield checkpoint.volumes[0]

    async def sample(self, checkpoint: Checkpoint | None) -> bytes:
        if checkpoint is None:
            return b""
        return (await asyncio.to_thread(checksums.sample, await self.manifest(checkpoint))).encode()
