"""What a live run asks for: checkpoints, and room."""

import asyncio
import time
from contextlib import suppress

from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model.limits import MOST_CHECKPOINTS
from checkpoint_pool.model.series import Checkpoint, Series
from checkpoint_pool.model.units import show_size
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.client import replies
from checkpoint_pool.rpc.holder_calls import Stretch
from checkpoint_pool.rpc.store_calls import Checked, Frozen, Grow, Snapshot
from checkpoint_pool.rules import admission, stores
from checkpoint_pool.store.catalogue import Gone
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.dossiers import Dossiers
from checkpoint_pool.store.making import capturing
from checkpoint_pool.store.state import State, volume_names

FREEZE_WAIT = 30
"""How long a store's other saves wait for one node to freeze."""
MOST_UNCHECKED = 16
UNASKED = ("settled", "marker")
"""Nobody is told of these snapshots, so no promise would be kept by waiting for a witness."""


class Snapshots:
    def __init__(self, state: State, checks: Checks, dossiers: Dossiers) -> None:
        self._state, self._catalogue, self._checks, self._dossiers = state, state.catalogue, checks, dossiers

    async def snapshot(self, call: Snapshot, channel: Channel) -> Checkpoint:
        series, run = self._catalogue.live(call.series, call.epoch)
        await self._keep_pace(series)
        names = volume_names(series, f"c{series.numbered + 1}", len(run.volumes))
        origins = [(each.store, each.name) for each in run.volumes]
        async with capturing(self._state, series, names, origins, live=True) as take:
            await channel.send(None)
            frozen = await channel.receive(Frozen, FREEZE_WAIT)
            self._catalogue.live(call.series, call.epoch)
            checkpoint = Checkpoint(
                series=series.key,
                number=self._catalogue.next_number(series.key),
                epoch=run.epoch,
                time=time.time(),
                volumes=names,
                stores=tuple((store,) for store, _ in origins),
                ranked=series.options.layout == "per-node",
                reason=call.reason,
                label=call.label,
                shape=frozen.shape,
                cost=frozen.cost,
            )
            await take(checkpoint)
            await channel.send(None)
            if not await channel.receive(bool, FREEZE_WAIT):
                raise Unavailable("a volume was thawed before the snapshot, or its node fell silent")
            series, _ = self._catalogue.live(call.series, call.epoch)
            earlier = self._catalogue.checkpoints(series.key)
            is_first = not any(each.state in ("good", "checking") and not each.deleted for each in earlier)
            with self._catalogue.together():
                self._catalogue.add(checkpoint)
                self._catalogue.change_run(series.key, run.epoch, last_checkpoint=checkpoint.time)
                self._catalogue.change(
                    series.key,
                    fruitful_epoch=run.epoch,
                    saves=series.saves or call.reason == "save",
                    witnessed=series.witnessed and not is_first,
                )
            # The deputy learns the number now, so that it neither uses it again nor hides the loss.
            await self._dossiers.spread(series.key, {store for store, _ in origins})
        self._checks.start(series, checkpoint)
        if call.reason not in UNASKED:
            await self._dossiers.require_witness(series.key)
        return checkpoint

    async def _keep_pace(self, series: Series) -> None:
        """Retention counts only what is checked, so a job that saves faster than that is slowed down."""
        checkpoints = self._catalogue.checkpoints(series.key)
        if len(checkpoints) >= MOST_CHECKPOINTS:
            raise Refused(f"a series holds at most {MOST_CHECKPOINTS} checkpoints: free some with `sckpt rm --now`")
        unchecked = [each for each in checkpoints if each.state == "checking"]
        if len(unchecked) >= MOST_UNCHECKED:
            with suppress(Gone):
                await self._checks.described(unchecked[0])

    async def checked(self, call: Checked) -> None:
        series = self._catalogue.series(call.series)
        with self._checks.kept(series, self._catalogue.checkpoint(call.series, call.number)) as checkpoint:
            checkpoint, ref = await self._checks.described(checkpoint), checkpoint.ref(series)
            while checkpoint.state == "good":
                outlook = self._state.outlook(series.pool)
                if outlook.copies(checkpoint) >= outlook.pool.copies:
                    return await self._dossiers.spread(
                        series.key, set(filter(outlook.is_up, stores.involved(series, [checkpoint])))
                    )
                if why := outlook.hindrance():
                    raise Failure(f"{ref} is saved, but has only one copy for now: {why}")
                await asyncio.sleep(0.1)
                checkpoint = self._catalogue.current(checkpoint)
        raise Refused(f"{ref} is no good checkpoint: {checkpoint.detail}")

    async def grow(self, call: Grow) -> int:
        series, _ = self._catalogue.live(call.series, call.epoch)
        size = admission.grown_size(series.size, call.used, self._state.volumes(series).pool.max_size)
        return (await self.resize(series, size)).size

    async def resize(self, series: Series, size: int) -> Series:
        """A series that is not running gets the size at its next start."""
        async with self._state.locks(series.key):
            series = self._catalogue.series(series.key)
            if size < series.size:
                raise Refused(f"a volume cannot shrink: give a size of {show_size(series.size)} or more")
            if series.run and series.run.state == "live":
                calls = {each: Stretch(series.pool, each.name, size) for each in series.run.volumes}
                await replies({each: self._state.store(each.store).ask(call) for each, call in calls.items()})
            if size > series.size:
                self._catalogue.note(series, "resized", f"the volume grows to {show_size(size)}")
            return self._catalogue.change(series.key, size=size)
