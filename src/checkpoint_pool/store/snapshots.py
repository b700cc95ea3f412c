"""What a live run asks for: checkpoints, and room."""

import time
from contextlib import suppress

from checkpoint_pool.adapters import tasks
from checkpoint_pool.adapters.lvm import Urgency
from checkpoint_pool.errors import Refused, Unavailable
from checkpoint_pool.model.series import Checkpoint, Series
from checkpoint_pool.model.units import show_size
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.store_calls import Checked, Frozen, Grow, Snapshot
from checkpoint_pool.rules import admission
from checkpoint_pool.store import tags
from checkpoint_pool.store.catalogue import Gone
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.state import State, stem

FREEZE_WAIT = 30
"""How long a store's other saves wait for one node to freeze."""
MOST_UNCHECKED = 16
MOST_CHECKPOINTS = 5000


class Snapshots:
    def __init__(self, state: State, checks: Checks) -> None:
        self._state, self._catalogue, self._checks = state, state.catalogue, checks

    async def snapshot(self, call: Snapshot, channel: Channel) -> Checkpoint:
        series, run = self._catalogue.live(call.series, call.epoch)
        volumes = self._state.volumes(series)
        await self._keep_pace(series)
        with volumes.lease(run.volumes[0].name), volumes.intend(stem(series, f"c{series.numbered + 1}")) as name:
            async with volumes.group.turn(Urgency.SAVE):
                await channel.send(None)
                frozen = await channel.receive(Frozen, FREEZE_WAIT)
                self._catalogue.live(call.series, call.epoch)
                checkpoint = Checkpoint(
                    series=series.key,
                    number=self._catalogue.next_number(series.key),
                    epoch=run.epoch,
                    time=time.time(),
                    volumes=(name,),
                    reason=call.reason,
                    label=call.label,
                    shape=frozen.shape,
                    cost=frozen.cost,
                )
                await volumes.group.snapshot(run.volumes[0].name, name, tags.of_checkpoint(series, checkpoint))
            await channel.send(None)
            if not await channel.receive(bool, FREEZE_WAIT):
                raise Unavailable("the snapshot took so long that the volume was thawed before it")
            series, _ = self._catalogue.live(call.series, call.epoch)
            with self._catalogue.together():
                self._catalogue.add(series.pool, checkpoint)
                self._catalogue.change_run(series.key, run.epoch, last_checkpoint=checkpoint.time)
                self._catalogue.change(
                    series.key, fruitful_epoch=run.epoch, saves=series.saves or call.reason == "save"
                )
        self._checks.start(checkpoint)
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
        checkpoint = await self._checks.described(self._catalogue.checkpoint(call.series, call.number))
        if checkpoint.state != "good":
            ref = checkpoint.ref(self._catalogue.series(call.series))
            raise Refused(f"{ref} is no good checkpoint: {checkpoint.detail}")

    async def grow(self, call: Grow) -> int:
        series, _ = self._catalogue.live(call.series, call.epoch)
        size = admission.grown_size(series.size, call.used, self._state.volumes(series).pool.max_size)
        return (await self.resize(series, size)).size

    async def resize(self, series: Series, size: int) -> Series:
        """A series that is not running gets the size at its next start."""
        volumes = self._state.volumes(series)
        async with self._state.locks(series.key):
            series = self._catalogue.series(series.key)
            if size < series.size:
                raise Refused(f"XFS cannot shrink: give a size of {show_size(series.size)} or more")
            if series.run and series.run.state == "live":
                name = series.run.volumes[0].name
                await volumes.group.extend(name, size)
                await tasks.in_thread(self._state.exports.target.announce_size, name)
            if size > series.size:
                self._catalogue.note(series, "resized", f"the volume grows to {show_size(size)}")
            return self._catalogue.change(series.key, size=size)
