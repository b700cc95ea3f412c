"""The leader's making of checkpoints: on `save`, when the run's writes have settled, and in answer to its signal."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from checkpoint_pool.adapters import tasks
from checkpoint_pool.adapters.freezer import FREEZE_LIMIT
from checkpoint_pool.agent.crew import Crew
from checkpoint_pool.agent.questions import Question, Questions
from checkpoint_pool.agent.volume import POLL, Volume
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model.crew import Sight
from checkpoint_pool.model.series import Checkpoint
from checkpoint_pool.model.units import show_time
from checkpoint_pool.rpc.client import Peer, patiently, replies
from checkpoint_pool.rpc.crew_calls import Conclude, Flush, Freeze, Look, Ripe, SaveAll, Tell, Thaw, Waits
from checkpoint_pool.rpc.store_calls import Frozen, Snapshot
from checkpoint_pool.rules import groups
from checkpoint_pool.rules.tally import Tally
from checkpoint_pool.rules.writes import SETTLE

STORE_PATIENCE = 12
GATHERING = 0.25
GLANCE_LIMIT = 3
"""A guest may be waiting for the very volume that is frozen until it answers."""
TOGETHER = 10
"""On several nodes, a save within this many seconds of another shares its checkpoint if nothing was written since."""

log = logging.getLogger(__name__)
timings = Tally()


@dataclass
class _Saved:
    checkpoint: Checkpoint
    covers: float
    """It holds all that was written until this moment."""
    written: dict[str, int]


class Saver:
    def __init__(self, volume: Volume, crew: Crew, home: Peer, patience: int) -> None:
        self._volume, self._record, self._crew, self._home = volume, volume.record, crew, home
        self._patience = patience
        self._ranks = self._record.others if self._record.ranked else ()
        self._guests = () if self._record.ranked else self._record.others
        self.lock = asyncio.Lock()
        self._last_save: _Saved | None = None
        self._questions = Questions(patience)
        self._newest, self._newest_at = 0, 0.0
        self._written_elsewhere = 0.0
        self._nudged = False
        self._obstacle: str | None = None
        self.over = False
        self.failed_at: float | None = None

    @property
    def _last_write(self) -> float:
        return max(self._volume.watcher.writes.last if self._volume.watcher else 0, self._written_elsewhere)

    def _note_obstacle(self, obstacle: str | None) -> None:
        self._obstacle = obstacle
        if self._volume.tending:
            self._volume.tending.obstacle = obstacle

    async def save(self, call: SaveAll) -> Checkpoint:
        arrived = time.monotonic()
        self._volume.note_save()
        async with self.lock:
            # Saves that arrive together, as those of a job's ranks do, make one checkpoint.
            last = self._last_save
            if last and last.covers >= arrived and last.checkpoint.label == call.label:
                return self._answered(self._questions.before(arrived), last.checkpoint)
            if self._record.others:
                await asyncio.sleep(arrived + GATHERING - time.monotonic())
            try:
                checkpoint: Checkpoint | None = await patiently(STORE_PATIENCE)(
                    self._take, "save", call.label, None, call
                )
            except Unavailable as error:
                self.failed_at = time.monotonic()
                raise Unavailable(
                    f"no checkpoint was made: {error}. The job can go on, and save again when that is back"
                ) from None
            assert checkpoint
            return self._answered(self._questions.before(arrived), checkpoint)

    async def ripe(self, call: Ripe) -> None:
        self._nudged = True
        self._volume.stirred.set()

    async def tell(self, call: Tell) -> None:
        if self._volume.watcher:
            await tasks.in_thread(self._volume.watcher.hear, call.node, call.news)

    async def watch(self) -> None:
        """Takes the automatic snapshots, until it is cancelled."""
        watcher, blocked_for = self._volume.watcher, 0.0
        while watcher:
            await self._volume.pause(blocked_for)
            self._review_questions()
            if self._questions.since is not None and self._ranks:
                self._volume.stirred.set()
            elif not (self._nudged or watcher.is_ripe(bool(self._questions.before(watcher.writes.last)))):
                blocked_for = 0
                continue
            self._nudged = False
            try:
                checkpoint = await tasks.shielded(self._take_if_ripe(watcher.writes.when))
            except (Failure, OSError) as failure:
                self._note_obstacle(str(failure))
                checkpoint = None
            blocked_for = 0 if checkpoint else min(blocked_for + POLL, 1 if self._ranks else 3)

    async def _hear(self, sights: Mapping[str, Sight]) -> dict[str, Sight]:
        for node, sight in sights.items():
            if sight.news:
                await self.tell(Tell(node, sight.news))
            self._written_elsewhere = max(self._written_elsewhere, time.monotonic() - sight.quiet)
        return dict(sights)

    async def _look(self) -> dict[str, Sight]:
        """The others come first, since what they tell changes what the leader sees."""
        since = self._questions.since
        call = Look(None if since is None else time.monotonic() - since)
        others = await self._hear(await self._crew.ask(self._record.others, call))
        sights = {self._record.node: await self._volume.look(call)} | others
        self._note_obstacle(groups.obstacle(sights))
        return sights

    async def _take_if_ripe(self, when: str) -> Checkpoint | None:
        async with self.lock:
            sights = await self._look()
            if self._obstacle or not groups.is_ripe(sights):
                return None
            # A signal that came after the last write, or comes during the snapshot, has a write of its own to come.
            questions = self._questions.before(self._last_write)
            label = next((each.label for each in reversed(questions) if each.label), "")
            checkpoint = await self._take("signal" if questions else when, label, sights)
            return checkpoint and self._answered(questions, checkpoint)

    def expect(self, label: str) -> None:
        self._questions.ask(label)
        self._review_questions()
        self._volume.stirred.set()

    def _review_questions(self) -> None:
        self._questions.expire(self._last_write)
        self._volume.asked_at = self._questions.since

    async def answer(self) -> int:
        """The number of the checkpoint that the newest signal caused, or 0 if the job wrote and then ended."""
        question = self._questions.newest
        if question is None:
            return self._newest
        while not question.answer.done():
            last = self._last_write
            if self.over and last > question.asked:
                return 0
            if self.over and self._newest_at > question.asked:
                return self._newest
            if self.over or self._questions.is_overdue(question, last):
                waited = show_time(time.monotonic() - question.asked)
                if last > question.asked and not question.ignored:
                    raise Refused(self._obstacle or f"the snapshot of its write was not finished in {waited}")
                raise Refused(f"it wrote nothing in {waited}")
            await asyncio.wait([question.answer], timeout=1)
        return question.answer.result()

    def _answered(self, questions: list[Question], checkpoint: Checkpoint) -> Checkpoint:
        self._questions.answer(questions, checkpoint.number)
        self._review_questions()
        return checkpoint

    async def take_when_quiet(self, label: str) -> int:
        """For `sckpt save JOB`, when the job has no signal."""
        deadline = time.monotonic() + self._patience
        while self._volume.watcher and not self.over and time.monotonic() < deadline:
            if time.monotonic() - self._last_write >= SETTLE:
                async with self.lock:
                    sights = await self._look()
                    clear = not self._obstacle and time.monotonic() - self._last_write >= SETTLE
                    if clear and (checkpoint := await self._take("request", label, sights)):
                        return checkpoint.number
            await asyncio.sleep(1)
        raise Refused(f"{self._obstacle or 'it does not pause in its writing'}. Give it a --checkpoint-signal")

    async def _flush(self, saving: bool) -> dict[str, int]:
        """A freeze on the leader would miss what its guests have yet to send."""
        await self._crew.ask(self._guests, Flush(saving))

        async def own() -> dict[str, int]:
            return {self._record.node: await self._volume.flush(Flush(saving))}

        found = await replies({"own": own(), "ranks": self._crew.ask(self._ranks, Flush(saving))})
        return found["own"] | found["ranks"]

    async def _freeze(self, look: bool) -> dict[str, Sight]:
        async def own() -> dict[str, Sight]:
            await self._volume.hold()
            guests = await self._hear(await self._crew.ask(self._guests if look else (), Look(), GLANCE_LIMIT))
            return {self._record.node: await self._volume.cut(look)} | guests

        found = await replies({"own": own(), "ranks": self._crew.ask(self._ranks, Freeze(look))})
        return found["own"] | found["ranks"]

    async def _thaw(self) -> bool:
        async def own() -> dict[str, bool]:
            return {"": await self._volume.thaw(Thaw())}

        found = await replies({"own": own(), "ranks": self._crew.ask(self._ranks, Thaw())})
        return all(held for each in found.values() for held in each.values())

    async def _take(
        self, reason: str, label: str, seen: Mapping[str, Sight] | None, save: SaveAll | None = None
    ) -> Checkpoint | None:
        """With `seen`, gives up if the job has changed anything since."""
        if self.over:
            raise Refused("the job's volume is detached")
        began, series, last = time.monotonic(), self._record.series, self._last_save
        written = await self._flush(saving=reason == "save")
        unchanged = last and last.written == written and all(written.values()) and began - last.covers < TOGETHER
        if last and unchanged and reason == "save" and self._record.others and last.checkpoint.label == label:
            return last.checkpoint
        checkpoint, frozen_at = None, None
        try:
            await self._volume.prepare()
            async with self._home.converse(Snapshot(series.key, series.epoch, reason, label)) as store:
                await store.receive(type(None), Snapshot.limit)
                frozen_at = time.monotonic()
                sights = await self._freeze(look=seen is not None)
                if seen and any(each.obstacle or each.changes != seen[node].changes for node, each in sights.items()):
                    return None
                own = sights[self._record.node]
                waited = time.monotonic() - (began if reason == "save" else frozen_at)
                await store.send(Frozen(own.shape, waited + (own.writing if own.writing < 600 else 0)))
                await store.receive(type(None), FREEZE_LIMIT)
                held = await self._thaw()
                if save and save.node and not (await self._crew.ask([save.node], Waits(save.ticket)))[save.node]:
                    raise Refused(f"the job on {save.node} has gone on without this save")
                await store.send(held)
                checkpoint = await store.receive(Checkpoint, 45)
        finally:
            await self._volume.conclude(Conclude(kept=checkpoint is not None))
            with suppress(Failure):
                await self._crew.outcomes(self._ranks if frozen_at else (), Conclude(kept=checkpoint is not None))
        if reason == "save":
            covers = began if self._record.others else frozen_at
            self._last_save = _Saved(checkpoint, covers, {node: each.written for node, each in sights.items()})
        self._newest, self._newest_at, self.failed_at = checkpoint.number, time.monotonic(), None
        self._note_obstacle(None)
        timings.observe("save", series.pool, time.monotonic() - began)
        log.info("job %s, series %s: checkpoint %d (%s)", series.claim.label, series.key, checkpoint.number, reason)
        return checkpoint
