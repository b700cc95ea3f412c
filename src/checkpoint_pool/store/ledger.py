"""What the controller reads from the catalogue, and the notes that it keeps there."""

import time

from checkpoint_pool.model.series import Series
from checkpoint_pool.rpc.store_calls import Amend, Inventory, Note, Notice, Silence, Survey, Told
from checkpoint_pool.store.endings import Endings
from checkpoint_pool.store.state import State

RECENT = 300
"""Slurm's default MinJobAge, within which a finished job can still be requeued."""


class Ledger:
    def __init__(self, state: State) -> None:
        self._state, self._catalogue = state, state.catalogue

    async def survey(self, call: Survey) -> Inventory:
        notices = [Notice(event, self._catalogue.series(event.series).claim) for event in self._catalogue.untold()]
        return Inventory(self._catalogue.of_interest(time.time() - RECENT), notices)

    async def told(self, call: Told) -> None:
        self._catalogue.told(call.events)

    async def note(self, call: Note) -> None:
        series = self._catalogue.at_epoch(call.series, call.epoch)
        self._catalogue.note(series, call.kind, call.text, call.audience, call.probe)

    async def amend(self, call: Amend) -> Series:
        series = self._catalogue.at_epoch(call.series, call.epoch)
        with self._catalogue.together():
            if call.signalled and series.run:
                # Only the latest of a schedule's signals can come up again.
                self._catalogue.change_run(
                    series.key, call.epoch, signalled=(*series.run.signalled[-8:], call.signalled)
                )
            if call.reopen and series.state == "ended":
                series = self._catalogue.change(series.key, **Endings.REOPENED)
            self._state.wake()
            return self._catalogue.change(
                series.key,
                detour=call.detour or series.detour,
                progress=call.progress or series.progress,
                copy_due=series.copy_due and not call.copied,
            )

    async def silence(self, call: Silence) -> dict[str, float]:
        return await self._state.exports.target.silence()
