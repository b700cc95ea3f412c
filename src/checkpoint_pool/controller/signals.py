"""Sends a job its --checkpoint-signal, and waits for the checkpoint that it causes."""

import time
from contextlib import suppress

from checkpoint_pool.adapters import tasks
from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model.series import Series
from checkpoint_pool.model.slurm import Job
from checkpoint_pool.rpc.agent_calls import Answer, Expect
from checkpoint_pool.rpc.store_calls import Active, Amend, Checked
from checkpoint_pool.rpc.user_calls import SaveJob
from checkpoint_pool.rules import jobs


class Signals:
    def __init__(self, world: World) -> None:
        self._world = world
        self.sent: dict[str, tuple[int, str]] = {}
        """The store keeps this too, but may be away."""

    def occasion(self, series: Series, job: Job, early: float) -> str | None:
        occasion = jobs.signal_due(series, job, time.time(), early)
        return occasion if self.sent.get(series.key) != (series.epoch, occasion) else None

    async def send_for(self, series: Series, occasion: str) -> None:
        await self._send(series, "")
        self.sent[series.key] = (series.epoch, occasion)
        tasks.spawn(self._answer(series), f"job {series.claim.label}")
        with suppress(Failure):
            await self._world.store(series).ask(Amend(series.key, series.epoch, signalled=occasion))

    async def _send(self, series: Series, label: str) -> None:
        assert series.run
        assert series.options.signal
        # Even with no agent to watch, the job should get its chance to save.
        with suppress(Unavailable):
            await self._world.agents.ask(series.run.node, Expect(series.key, label))
        await self._world.slurm.signal(series.claim.label, series.options.signal.name, series.options.signal.batch)

    async def _answer(self, series: Series) -> int:
        signal = series.options.signal
        assert series.run
        assert signal
        try:
            return await self._world.agents.ask(series.run.node, Answer(series.key, signalled=True))
        except Refused as error:
            hint = "" if signal.batch else f". Without B:, SIG{signal.name} reaches only what `srun` started"
            text = f"the job made no checkpoint after SIG{signal.name}: {error}. Its earlier checkpoint stands{hint}"
            with suppress(Refused):
                await self._world.note(series, "unanswered", text, "job")
            raise Refused(text) from None

    async def save_job(self, call: SaveJob) -> str:
        series = await self._running(call)
        assert series.run
        store = self._world.store(series)
        if series.options.signal:
            await self._send(series, call.label)
            number = await self._answer(series)
        else:
            number = await self._world.agents.ask(series.run.node, Answer(series.key, False, call.label))
        if not number:
            return f"{series.title} ended after writing: `sckpt list {series.title}` shows its last state"
        if call.wait:
            await store.ask(Checked(series.key, number))
        return f"{series.title}@{number}"

    async def _running(self, call: SaveJob) -> Series:
        problem = None
        stores = self._world.cluster.stores
        for store in sorted(stores, key=lambda name: name in self._world.sightings.problems):
            try:
                for series in await stores[store].ask(Active()):
                    mine = call.uid in (0, series.claim.uid) and call.ref.series in (series.title, series.claim.label)
                    if mine and series.run and series.run.state == "live" and series.run.attached:
                        return series
            except Unavailable as error:
                problem = error
        raise problem or Refused(
            f"you have no running job {call.ref.series} with a checkpoint volume: see `squeue --me`"
        )
