"""What the controller reads from the catalogue, and the notes that it keeps there."""

import asyncio
import secrets
import time
from contextlib import suppress

from msgspec.structs import replace

from checkpoint_pool.adapters import network
from checkpoint_pool.model import places
from checkpoint_pool.model.series import Series
from checkpoint_pool.rpc.store_calls import Active, Amend, Inventory, Note, Notice, Silence, Survey, Told
from checkpoint_pool.store.endings import Endings
from checkpoint_pool.store.state import State

KNOCK_LIMIT = 2.5
_SURVEYED = places.RUN / "surveyed"
RECENT = 300
"""Slurm's default MinJobAge, within which a finished job can still be requeued."""


class Ledger:
    def __init__(self, state: State) -> None:
        self._state, self._catalogue = state, state.catalogue
        self._receipt, self._answered = "", 0.0
        self._serving: list[str] = []

    async def survey(self, call: Survey) -> Inventory:
        state, catalogue = self._state, self._catalogue
        token = self._vouched(call.token)
        notices = [Notice(event, catalogue.series(event.series).claim) for event in catalogue.untold()]
        footprints = {name: catalogue.footprints(name) for name, each in state.pools.items() if each.pool.quotas}
        loads = state.loads()
        receipt = self._renewed(call.receipt, [name for name, load in loads.items() if not load.problem])
        return Inventory(catalogue.of_interest(time.time() - RECENT), notices, loads, footprints, token, receipt)

    def _renewed(self, receipt: str, serving: list[str]) -> str:
        if receipt == self._receipt:
            doubters = self._catalogue.followers.doubters()
            for pool in self._serving:
                self._state.trust.surveyed(pool, set(self._state.config.pool(pool).stores) - doubters, self._answered)
        self._receipt, self._answered, self._serving = secrets.token_hex(8), time.monotonic(), serving
        return self._receipt

    def _vouched(self, offered: str) -> str:
        """A deputy takes over only when the controller has missed this store for long. Otherwise it must be asked."""
        holdings, last = self._catalogue.holdings, float("-inf")
        token = holdings.facts("token").get("")
        with suppress(OSError, ValueError):  # The store has rebooted.
            last = float(_SURVEYED.read_text())
        patience = min((each.pool.lost_after for each in self._state.pools.values()), default=0)
        if token is None or (offered != token and time.monotonic() - last > patience / 2):
            token = secrets.token_hex(8)
            with self._catalogue.together():
                self._catalogue.followers.doubt()
                holdings.set_fact("token", token)
        _SURVEYED.write_text(str(time.monotonic()))
        return token

    async def active(self, call: Active) -> list[Series]:
        return self._catalogue.active()

    async def told(self, call: Told) -> None:
        self._catalogue.told(call.events)

    async def note(self, call: Note) -> None:
        series = self._catalogue.at_epoch(call.series, call.epoch)
        self._catalogue.note(series, call.kind, call.text, call.audience, call.probe)
        if call.probe and call.probe.failed and series.run and series.run.state == "live":
            # Among many nodes, recovery might not come to probe the one whose Prolog failed.
            excluded = tuple(dict.fromkeys([call.probe.node, *series.detour.excluded]))
            self._catalogue.change(series.key, detour=replace(series.detour, excluded=excluded))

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
        """A node that writes over NFS or RDMA has no connection to show, so each address is also knocked at."""
        answers = await asyncio.gather(*(network.answers(each, call.port, KNOCK_LIMIT) for each in call.addresses))
        answered = {address: 0.0 for address, answer in zip(call.addresses, answers, strict=True) if answer}
        return await self._state.exports.target.silence() | answered
