"""Keeps each checkpoint on the stores where it belongs: second copies, drains, and what a lost store took with it."""

import asyncio
from contextlib import suppress
from functools import partial

from checkpoint_pool.adapters import tasks
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model.series import Checkpoint, Series
from checkpoint_pool.rpc.client import replies
from checkpoint_pool.rpc.holder_calls import Check, Send
from checkpoint_pool.rules import copies, stores
from checkpoint_pool.rules.copies import Move
from checkpoint_pool.rules.outlook import Outlook
from checkpoint_pool.store.catalogue import Gone
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.dossiers import Dossiers
from checkpoint_pool.store.state import State
from checkpoint_pool.store.successions import Successions

AT_ONCE = 4
RETRY = 5
PERIOD = 3


class Copies:
    def __init__(self, state: State, checks: Checks, dossiers: Dossiers, successions: Successions) -> None:
        self._state, self._catalogue, self._checks = state, state.catalogue, checks
        self._dossiers, self._successions = dossiers, successions
        self._due: dict[str, None] = {}
        self._situations: dict[str, object] = {}
        self._work: tasks.Shared[None] = tasks.Shared()
        self._busy = 0
        self._failed: dict[str, set[int]] = {}
        """By series, the checkpoints that let the others go first."""
        self._cycle = tasks.Cycle(self._step)
        self._catalogue.listeners.append(self._review)

    async def run(self) -> None:
        await self._cycle.run()

    def _review(self, key: str) -> None:
        self._due[key] = None
        self._cycle.wake()

    async def _step(self) -> float:
        outlooks = {
            name: self._state.outlook(name) for name, each in self._state.pools.items() if len(each.pool.stores) > 1
        }
        for name, outlook in outlooks.items():
            situation = (set(outlook.open), [(outlook.is_up(each), outlook.is_staying(each)) for each in outlook.loads])
            if self._situations.get(name) != situation:
                self._situations[name] = situation
                self._due |= dict.fromkeys(self._catalogue.keys(name))
        for count, key in enumerate(list(self._due)):
            if count % 100 == 99:
                await asyncio.sleep(0)
            if key in self._work or self._busy >= AT_ONCE:
                continue
            del self._due[key]
            series = self._catalogue.find(key)
            if series and series.home == self._state.name and series.pool in outlooks:
                self._attend(series, outlooks[series.pool])
        return PERIOD

    def _attend(self, series: Series, outlook: Outlook) -> None:
        if self._dossiers.doubters(series):
            self._due[series.key] = None
            return
        if (deputy := stores.deputy(outlook, series)) != series.deputy:
            series = self._catalogue.change(series.key, deputy=deputy)
        checkpoints = self._catalogue.checkpoints(series.key)
        if absent := self._successions.absent(series, checkpoints):
            self._dossiers.lacks(series.key, self._state.name, absent)
            checkpoints = self._catalogue.checkpoints(series.key)
        for each in checkpoints:
            self._checks.reconsider(each, outlook)
        moves = copies.next_moves(outlook, series, checkpoints, self._failed.get(series.key, ()))
        if not moves and self._failed.pop(series.key, set()):
            moves = copies.next_moves(outlook, series, checkpoints)
        if moves and not moves[0].adds and any(map(self._state.volumes(series).is_leased, moves[0].checkpoint.volumes)):
            self._due[series.key] = None  # Somebody may be reading the very copy that is to go.
        elif moves:
            self._busy += 1
            self._work.start(series.key, partial(self._carry_out, series, checkpoints, moves))
        elif outlook.is_draining(self._state.name) and (heir := stores.heir(outlook, series, checkpoints)):
            if series.key in self._state.locks:
                self._due[series.key] = None
            else:
                self._successions.hand_over(series, heir)

    async def _carry_out(self, series: Series, checkpoints: list[Checkpoint], moves: list[Move]) -> None:
        failure = None
        try:
            with self._checks.kept(series, moves[0].checkpoint):
                if moves[0].adds:
                    await replies({move.rank: self._add(series, checkpoints, move) for move in moves})
                else:
                    await self._drop(series, moves)
        except Gone:
            pass
        except Failure as error:
            failure = error
        finally:
            self._busy -= 1
            self._review(series.key)
        if failure:
            self._failed.setdefault(series.key, set()).add(moves[0].checkpoint.number)
            with suppress(Failure):
                self._catalogue.note(
                    series, "not copied", f"{moves[0].checkpoint.ref(series)} is not copied yet: {failure}"
                )
            await asyncio.sleep(RETRY)

    async def _add(self, series: Series, checkpoints: list[Checkpoint], move: Move) -> None:
        checkpoint, outlook = move.checkpoint, self._state.outlook(series.pool)
        source = outlook.source(checkpoint.stores[move.rank], self._state.name)
        check: Check = "none" if checkpoint.state != "good" else "all" if checkpoint.mending else "new"
        send = partial(Send, series.pool, self._state.order(series), checkpoint.volumes[move.rank], move.store)
        # A store that has had a damaged copy must first hear that it has it no longer.
        await self._dossiers.spread(series.key, {move.store})
        try:
            sent = await self._state.store(source).ask(send(copies.bases(checkpoints, move, source), check))
        except Refused:
            if checkpoint.state != "good":
                raise
            # The damage is in the original, or in what the copy was to share with an earlier one.
            checkpoint = await self._checks.verify(checkpoint)
            if checkpoint.state != "good" or source not in checkpoint.stores[move.rank]:
                return
            sent = await self._state.store(source).ask(send([], check))
        now = self._catalogue.current(checkpoint)
        places = now.with_stores(move.rank, [*now.stores[move.rank], move.store])
        mending = now.mending and min(map(len, places)) < outlook.pool.copies
        self._catalogue.change_checkpoint(now, stores=places, sent=now.sent + sent, mending=mending)
        self._state.wake()

    async def _drop(self, series: Series, moves: list[Move]) -> None:
        """Only when the copies that stay have just been read, and the stores that have them know it."""
        checkpoint = moves[0].checkpoint
        if checkpoint.state == "good":
            checkpoint = await self._checks.verify(checkpoint)
        leaving = {move.store for move in moves}
        outlook = self._state.outlook(series.pool)
        await self._dossiers.spread(
            series.key, set(filter(outlook.is_up, stores.involved(series, [checkpoint]))) - leaving
        )
        for planned in moves:
            series, now = self._catalogue.series(series.key), self._catalogue.current(checkpoint)
            checkpoints = self._catalogue.checkpoints(series.key)
            move = copies.removal(self._state.outlook(series.pool), series, checkpoints, now, planned.rank)
            if move and now.state == planned.checkpoint.state:
                self._checks.drop_copy(series, now, move.rank, move.store)
