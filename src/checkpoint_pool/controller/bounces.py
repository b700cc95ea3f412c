"""A node cannot serve a job. The job moves on, and the node stays in service."""

import logging
from contextlib import suppress

from checkpoint_pool.controller.holds import Holds
from checkpoint_pool.controller.starts import Starts
from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.rpc.controller_calls import Bounce, Stranded

log = logging.getLogger(__name__)


class Bounces:
    def __init__(self, world: World, holds: Holds, starts: Starts) -> None:
        self._world, self._holds, self._starts = world, holds, starts

    async def bounce(self, call: Bounce) -> str:
        cause = self._starts.cause_for(call.claim.job) or call.cause
        log.info("job %s: %s", call.claim.label, cause)
        # A node's hooks are not told a job's place in its array, and the array's own id is also its last task's.
        label = await self._world.slurm.running_on(call.claim.job, call.node)
        if label and not await self._holds.turn_back(label, None):
            with suppress(Unavailable):
                await self._world.slurm.write_to_job(call.claim.job, f"checkpoint-pool: {cause}")
            if not call.guarded:
                await self._world.slurm.cancel(label)
        self._world.wake()
        return cause

    async def stranded(self, call: Stranded) -> None:
        """A job that cannot be requeued loses less by waiting."""
        world = self._world
        job = await world.slurm.job(call.claim.label)
        if not (job and job.state == "RUNNING" and job.batch and job.requeue):
            return
        if (job.uid, job.restarts) == (call.claim.uid, call.restarts):
            log.info("job %s is requeued: %s", job.label, call.cause)
            await world.slurm.requeue(job.label)
            world.wake()
            for series in [each for listed in world.series.values() for each in listed if each.claim == call.claim]:
                with suppress(Failure):
                    await world.note(series, "detected", call.cause)
