"""A job that Slurm has finished: it is requeued after all, or its series ends and is copied out."""

import asyncio
import time

from msgspec.structs import replace

from checkpoint_pool.adapters import tasks
from checkpoint_pool.controller import fencing, homes
from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model.series import Series
from checkpoint_pool.model.slurm import Job
from checkpoint_pool.model.units import HOUR, show_time
from checkpoint_pool.rpc.agent_calls import CopyOut
from checkpoint_pool.rpc.store_calls import Amend, End, Prepare
from checkpoint_pool.rules import jobs

FIRST_COPY_RETRY = 15
REPORT_LIMIT = 60

_WHY = {
    "failure": "its node or its store failed around its exit",
    "continue": "it reached its time limit",
    "retry": "its script failed",
}


class Endings:
    def __init__(self, world: World) -> None:
        self._world = world
        self.copy_tries: dict[str, tuple[int, float]] = {}

    async def end(self, series: Series, job: Job | None) -> bool:
        """False if it has to wait for another store."""
        store = self._world.store(series)
        # Slurm forgets a finished job within minutes. A node that takes that long to report has lost its store.
        fence = tasks.spawn(fencing.fence(self._world, series), f"job {series.claim.label}")
        in_time = bool((await asyncio.wait([fence], timeout=REPORT_LIMIT))[0])
        series = fence.result() if in_time else series
        run = series.run
        why = jobs.reason_to_requeue(series, job, broke=not in_time or bool(run and run.failed)) if job else None
        if job and why:
            progress = series.progress
            if progress.requeued_epoch != series.epoch:
                progress = replace(
                    progress,
                    requeued_epoch=series.epoch,
                    continued=progress.continued + (why == "continue"),
                    retried=progress.retried + (why == "retry"),
                )
                await store.ask(Amend(series.key, series.epoch, progress=progress))
            await self._world.note(series, "requeued", f"job {job.label} is requeued: {_WHY[why]}")
            await self._world.slurm.requeue(job.label)
            return True
        # A series that has ended is soon out of the controller's sight, so a second one must go now.
        is_second = await homes.is_second(self._world, await fence)
        if is_second is None:
            return False
        if is_second:
            await self.drop(series)
            return True
        advice = ""
        if job and run and (run.failed or job.state in ("NODE_FAIL", "PREEMPTED")) and not (job.batch and job.requeue):
            advice = f"the job was interrupted and cannot be requeued. To go on, submit it with {jobs.sequel(series)}"
        await store.ask(End(series.key, series.epoch, job.state if job else "left the queue", advice))
        return True

    async def drop(self, series: Series) -> None:
        await self._world.store(series).ask(End(series.key, series.epoch, "it ran on another series", duplicate=True))

    def copy_is_due(self, series: Series) -> bool:
        return series.copy_due and time.monotonic() >= self.copy_tries.get(series.key, (0, 0))[1]

    async def copy(self, series: Series) -> None:
        world, store, directory = self._world, self._world.store(series), series.options.copy_to
        tries = self.copy_tries.get(series.key, (0, 0))[0]
        pause = min(FIRST_COPY_RETRY * 2**tries, HOUR)
        self.copy_tries[series.key] = (min(tries + 1, 20), time.monotonic() + pause)
        try:
            ref = await store.ask(Prepare(series.key, series.epoch))
        except Refused:
            ref = ""
        if ref:
            try:
                await world.agents.ask(self._copier(series), CopyOut(series.claim, series.title, directory))
            except Failure as failure:
                self.copy_tries[series.key] = (min(tries + 1, 20), time.monotonic() + pause)
                text = (
                    f"cannot copy {ref} to {directory}: {failure}. This is tried again at least every "
                    f"{show_time(HOUR)}, and the series does not expire meanwhile"
                )
                return await world.note(series, "copy failed", text, "owner")
            await world.note(series, "copied", f"{ref} is copied to {directory}")
        else:
            await world.note(series, "copy failed", f"there is no good checkpoint to copy to {directory}", "owner")
        await store.ask(Amend(series.key, series.epoch, copied=True))

    def _copier(self, series: Series) -> str:
        """The job's own node is sure to see the directory as the job did."""
        connected = self._world.agents.connected()
        node = series.run.node if series.run else ""
        return node if node in connected or not connected else connected[0]
