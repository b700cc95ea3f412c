"""A home's checks of its checkpoints, wherever their volumes are, and the resume point that follows from them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from checkpoint_pool.adapters import tasks
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.series import Audience, Checkpoint, Series
from checkpoint_pool.rpc.client import replies
from checkpoint_pool.rpc.holder_calls import Describe, Examine, Finding, Seal
from checkpoint_pool.rules import resume
from checkpoint_pool.rules.outlook import Outlook
from checkpoint_pool.rules.retention import AUTOMATIC
from checkpoint_pool.rules.succession import PARTIAL
from checkpoint_pool.store.catalogue import Gone
from checkpoint_pool.store.state import State

RETRY = 15


def of_rank(checkpoint: Checkpoint, rank: int, text: str) -> str:
    return f"in rank {rank}, {text}" if text and checkpoint.ranked else text


def earlier_volume(checkpoints: Sequence[Checkpoint], rank: int, store: str) -> str | None:
    """That rank's volume in the last of them that has it on the store."""
    found = (
        each.volumes[rank] for each in reversed(checkpoints) if any(store in s for s in each.stores[rank : rank + 1])
    )
    return next(found, None)


class Checks:
    def __init__(self, state: State) -> None:
        self._state, self._catalogue = state, state.catalogue
        self._work: tasks.Shared[Checkpoint] = tasks.Shared()
        self._started: dict[tuple[str, ...], float] = {}
        self._backlogs = tasks.Locks()

    @contextmanager
    def kept(self, series: Series, checkpoint: Checkpoint) -> Iterator[Checkpoint]:
        """Retention leaves it alone meanwhile. Raises `Gone`."""
        with self._state.volumes(series).lease(*checkpoint.volumes):
            yield self._catalogue.current(checkpoint)

    def start(self, series: Series, checkpoint: Checkpoint) -> None:
        """Makes the manifests in the background. After a failure, that rests for a while."""
        now, outlook = time.monotonic(), self._state.outlook(series.pool)
        self._started = {volumes: at for volumes, at in self._started.items() if now - at < RETRY}
        within_reach = all(any(map(outlook.is_up, stores)) for stores in checkpoint.stores)
        if checkpoint.size is None and checkpoint.volumes not in self._started and within_reach:
            self._started[checkpoint.volumes] = now
            if checkpoint.time <= series.rebuilt:
                self._work.start(("backlog", *checkpoint.volumes), lambda: self._describe_in_turn(series, checkpoint))
            else:
                self._work.start(("manifest", *checkpoint.volumes), lambda: self._describe(checkpoint))

    async def _describe_in_turn(self, series: Series, checkpoint: Checkpoint) -> Checkpoint:
        """After a rebuild every checkpoint is due, and one that a job needs must not queue behind them all."""
        async with self._backlogs(series.pool):
            return await self.described(checkpoint)

    async def described(self, checkpoint: Checkpoint) -> Checkpoint:
        """The record, once it has its manifests and its format checks."""
        checkpoint = self._catalogue.current(checkpoint)
        if checkpoint.size is not None:
            return checkpoint
        return await self._work.result(("manifest", *checkpoint.volumes), lambda: self._describe(checkpoint))

    async def _describe(self, checkpoint: Checkpoint) -> Checkpoint:
        series = self._catalogue.series(checkpoint.series)
        outlook = self._state.outlook(series.pool)
        sources = [outlook.source(stores, self._state.name) for stores in checkpoint.stores]
        self._catalogue.require_home(series)

        async def describe(rank: int, store: str) -> Finding:
            holder, volume = self._state.store(store), checkpoint.volumes[rank]
            if checkpoint.unsealed:
                await holder.ask(Seal(series.pool, volume, None))
            return await holder.ask(
                Describe(
                    series.pool, volume, earlier_volume(good, rank, store), series.options.ignore, series.claim.uid
                )
            )

        async with self._state.locks((series.key, "manifest")):
            with self.kept(series, checkpoint) as checkpoint:
                checkpoints = self._catalogue.checkpoints(series.key)
                good = [each for each in checkpoints if each.number < checkpoint.number and each.state == "good"]
                found = await replies({rank: describe(rank, store) for rank, store in enumerate(sources)})
        facts: dict[str, Any] = {"unsealed": False}
        for rank, finding in found.items():
            if finding.damage:
                return self.turn_down(
                    checkpoint, of_rank(checkpoint, rank, finding.damage), size=0, files=None, **facts
                )
        facts |= {name: sum(getattr(each, name) for each in found.values()) for name in ("size", "files", "changed")}
        current = self._catalogue.current(checkpoint)
        cut = next((of_rank(checkpoint, rank, each.cut) for rank, each in found.items() if each.cut), "")
        if current.state == "checking" and cut:
            # Tags do not say which files the job ignores, so the verdict must not lead to a removal or an empty start.
            never_whole = checkpoint.reason in (*AUTOMATIC, "exit") and checkpoint.time > series.rebuilt
            return self.turn_down(checkpoint, cut, never_whole=never_whole, **facts)
        state = "good" if current.state == "checking" else current.state
        return self._catalogue.change_checkpoint(checkpoint, state=state, **facts)

    def turn_down(
        self, checkpoint: Checkpoint, why: str, never_whole: bool = False, audience: Audience = "job", **facts: object
    ) -> Checkpoint:
        series = self._catalogue.series(checkpoint.series)
        state = "passed-over" if never_whole or checkpoint.state == "passed-over" else "bad"
        facts.setdefault("unverified", ())
        with self._catalogue.together():
            text = f"{checkpoint.ref(series)} is passed over: {why}"
            self._catalogue.note(series, "fallback", text, audience if state == "passed-over" else "owner")
            changed = self._catalogue.change_checkpoint(checkpoint, state=state, detail=why, **facts)
        self._state.wake()
        return changed

    def give_up_missing_ranks(self, series: Series) -> None:
        """Nothing waits any longer for the checksums of what lacks a rank."""
        for each in self._catalogue.checkpoints(series.key):
            if each.size is not None or all(each.stores):
                continue
            if each.unsealed:
                self._catalogue.discard(series, each)
            elif each.state == "checking":
                self.turn_down(each, PARTIAL, size=0)
            else:
                self._catalogue.change_checkpoint(each, size=0)

    async def verify(self, checkpoint: Checkpoint) -> Checkpoint:
        """Reads every copy again. Afterwards it is `verified`, or has the damage as its detail."""
        return await self._work.result(("verify", *checkpoint.volumes), lambda: self._verify(checkpoint))

    async def _verify(self, checkpoint: Checkpoint) -> Checkpoint:
        series = self._catalogue.series(checkpoint.series)
        with self.kept(series, checkpoint):
            checkpoint, began = await self.described(checkpoint), time.monotonic()
            if checkpoint.files is None:
                return checkpoint
            outlook = self._state.outlook(series.pool)
            for stores in checkpoint.stores:
                outlook.source(stores)
            self._catalogue.require_home(series)
            found = await replies(
                {
                    (rank, store): self._state.store(store).ask(
                        Examine(series.pool, checkpoint.volumes[rank], series.claim.uid)
                    )
                    for rank, stores in enumerate(checkpoint.stores)
                    for store in filter(outlook.is_up, stores)
                }
            )
        for rank, stores in enumerate(checkpoint.stores):
            damage = {store: found[rank, store].damage for store in stores if (rank, store) in found}
            if all(damage.values()):
                for store in set(stores) - damage.keys():
                    # With nothing to fall back on, giving up a lost store's copy would only hold the job for good.
                    if not outlook.is_lost(store) or (store in outlook.loads and self._is_last(checkpoint)):
                        raise Unavailable(
                            f"one copy of {checkpoint.ref(series)} is damaged, and {outlook.problem(store)}"
                        )
                why, unread = of_rank(checkpoint, rank, next(iter(damage.values()))), set(stores) - damage.keys()
                return self.turn_down(checkpoint, why, verified=None, unverified=tuple(unread))
        with self._catalogue.together():
            for (rank, store), finding in found.items():
                if finding.damage:
                    self.drop_copy(series, checkpoint, rank, store, of_rank(checkpoint, rank, finding.damage))
            return self._catalogue.change_checkpoint(
                checkpoint,
                verified=time.time(),
                verify_seconds=time.monotonic() - began,
                unverified=tuple({each for stores in checkpoint.stores for each in stores if not outlook.is_up(each)}),
            )

    def reconsider(self, checkpoint: Checkpoint, outlook: Outlook) -> None:
        """One that was called bad without some copy being read is read again once that copy is within reach."""
        unread = checkpoint.state == "bad" and checkpoint.files is not None and checkpoint.unverified
        if unread and all(map(outlook.is_up, checkpoint.unverified)):
            self._work.start(("again", *checkpoint.volumes), lambda: self._reconsider(checkpoint))

    async def _reconsider(self, checkpoint: Checkpoint) -> Checkpoint:
        checkpoint = await self.verify(checkpoint)
        run = self._catalogue.series(checkpoint.series).run
        # It cannot overrule a run that has begun without it.
        if checkpoint.verified and checkpoint.state == "bad" and run and run.epoch == checkpoint.epoch:
            return self._catalogue.change_checkpoint(checkpoint, state="good", detail="")
        return checkpoint

    def _is_last(self, checkpoint: Checkpoint) -> bool:
        checkpoints = self._catalogue.checkpoints(checkpoint.series)
        sound = [each.number for each in checkpoints if each.state in ("good", "checking") and not each.deleted]
        return sound == [checkpoint.number]

    def drop_copy(self, series: Series, checkpoint: Checkpoint, rank: int, store: str, damage: str = "") -> None:
        """Unless it is the last. One that is wanted is then made again from another."""
        checkpoint = self._catalogue.current(checkpoint)
        if rest := [each for each in checkpoint.stores[rank] if each != store]:
            stores, mending = checkpoint.with_stores(rank, rest), checkpoint.mending or bool(damage)
            self._catalogue.change_checkpoint(checkpoint, stores=stores, mending=mending)
            if damage:
                text = f"the copy of {checkpoint.ref(series)} on {store} is made again from {rest[0]}: {damage}"
                self._catalogue.note(series, "mending", text)
            self._state.wake()

    async def newest_good(self, series: Series) -> Checkpoint | None:
        stranded = self._state.outlook(series.pool).stranded
        while checkpoint := resume.candidate(series, self._catalogue.checkpoints(series.key), stranded):
            if checkpoint.state == "good":
                return checkpoint
            with suppress(Gone):
                await self.described(checkpoint)
        return None

    async def proven(self, series: Series, checkpoint: Checkpoint, since: float) -> Checkpoint:
        outlook = self._state.outlook(series.pool)
        sound = (set(filter(outlook.is_up, stores)).difference(checkpoint.unverified) for stores in checkpoint.stores)
        if all(sound) and resume.is_verified(checkpoint, since, time.time()):
            return checkpoint
        return await self.verify(checkpoint)

    async def resume_point(self, series: Series) -> Checkpoint | None:
        """The newest checkpoint that passes its checksums now."""
        since = series.run.ended or 0 if series.run else 0
        while checkpoint := await self.newest_good(series):
            with suppress(Gone):
                checkpoint = await self.proven(series, checkpoint, since)
                if checkpoint.state == "good":
                    return checkpoint
        return None
