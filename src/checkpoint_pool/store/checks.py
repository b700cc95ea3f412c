"""Manifests, format checks and verification, and the resume point that follows from them."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from checkpoint_pool.adapters import tasks
from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.model import places
from checkpoint_pool.model.manifest import Manifest
from checkpoint_pool.model.series import Checkpoint, Series
from checkpoint_pool.rules import resume
from checkpoint_pool.rules.applications import Knowledge
from checkpoint_pool.rules.retention import AUTOMATIC
from checkpoint_pool.store.catalogue import Gone
from checkpoint_pool.store.state import State
from checkpoint_pool.trees import checksums, formats

MANIFESTS = places.STATE / "manifests"


def _write(path: Path, manifest: Manifest) -> None:
    draft = path.with_name(f"{path.name}.new")
    with draft.open("wb") as file:
        file.write(manifest.encode())
        file.flush()
        os.fsync(file.fileno())
    draft.rename(path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


class Checks:
    def __init__(self, state: State) -> None:
        self._state, self._catalogue = state, state.catalogue
        self._work: tasks.Shared[Checkpoint] = tasks.Shared()
        self._describing = asyncio.Semaphore(max(2, (os.cpu_count() or 1) // 4))
        self._verifying = asyncio.Semaphore(max(4, (os.cpu_count() or 1) // 2))

    def start(self, checkpoint: Checkpoint) -> None:
        if checkpoint.size is None:
            self._work.start(("manifest", *checkpoint.volumes), lambda: self._describe(checkpoint))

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
        await asyncio.to_thread(_write, MANIFESTS / volume, await self.manifest(source))

    def forget(self, volume: str) -> None:
        (MANIFESTS / volume).unlink(missing_ok=True)

    async def _describe(self, checkpoint: Checkpoint) -> Checkpoint:
        series = self._catalogue.series(checkpoint.series)
        volumes = self._state.volumes(series)
        async with self._state.locks((series.key, "manifest")), self._describing:
            checkpoint = self._catalogue.checkpoint(series.key, checkpoint.number)
            earlier = await self._earlier_manifest(checkpoint)
            ignore = Knowledge(self._state.config.applications, series.options.ignore).ignore
            try:
                async with volumes.opened(checkpoint.volumes[0]) as root:
                    try:
                        manifest = await tasks.in_thread(checksums.scan, root, earlier)
                        cut = await tasks.in_thread(
                            formats.truncated, root, manifest, lambda path: ignore.covers(os.fsdecode(path))
                        )
                    except Failure as failure:
                        return self.turn_down(checkpoint, str(failure), size=0)
            except OSError as error:
                return self.turn_down(checkpoint, f"its file system does not mount ({error.strerror})", size=0)
            with volumes.lease(checkpoint.volumes[0]):
                await asyncio.to_thread(_write, MANIFESTS / checkpoint.volumes[0], manifest)
                changed = await asyncio.to_thread(manifest.changed_bytes, earlier)
        facts = {"size": manifest.size, "files": manifest.files, "changed": changed}
        current = self._catalogue.checkpoint(series.key, checkpoint.number)
        if current.state == "checking" and cut:
            return self.turn_down(checkpoint, cut, never_whole=checkpoint.reason in (*AUTOMATIC, "exit"), **facts)
        state = "good" if current.state == "checking" else current.state
        self._state.wake()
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
        with volumes.lease(checkpoint.volumes[0]):
            manifest = await self.manifest(checkpoint)
            async with self._verifying:
                began = time.monotonic()
                try:
                    async with volumes.opened(checkpoint.volumes[0]) as root:
                        damage = await tasks.in_thread(checksums.damage, root, manifest)
                except OSError as error:
                    damage = f"its file system does not mount ({error.strerror})"
        if damage:
            # A pool that has failed as a whole says nothing against one checkpoint.
            await volumes.usage()
            return self.turn_down(checkpoint, damage, verified=None)
        return self._catalogue.change_checkpoint(
            checkpoint.series,
            checkpoint.number,
            verified=time.time(),
            verify_seconds=time.monotonic() - began,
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
