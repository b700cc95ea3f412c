"""Holds and comments. Each change looks at the job afresh, so that other people's holds and words are kept."""

import asyncio
import logging
import time
from contextlib import suppress

from checkpoint_pool.adapters import tasks
from checkpoint_pool.controller.lookups import Lookups
from checkpoint_pool.controller.mail import Mail
from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.slurm import Job
from checkpoint_pool.rules import jobs

REVOCATION = 2
"""Slurm revokes a job's credentials by the second, so a restart must come in a later one."""
SETTLING = 5

log = logging.getLogger(__name__)


class Holds:
    def __init__(self, world: World, mail: Mail) -> None:
        self._slurm, self._mail = world.slurm, mail
        self._locks, self._lookups = tasks.Locks(), Lookups(world.slurm)
        self._keeping: tasks.Shared[None] = tasks.Shared()

    async def stamp(self, label: str, key: str) -> None:
        async with self._locks(label):
            job = await self._lookups.job(label)
            if job and not job.finished and jobs.stamp_of(job) != key:
                await self._slurm.update(label, AdminComment=jobs.with_stamp(job.admin_comment, key))

    async def turn_back(self, label: str, cause: str | None) -> bool:
        """Requeues a job whose script has not begun, and with a cause, holds it. False if it has no queue."""
        async with self._locks(label):
            job = await self._lookups.job(label)
            if job is None or not job.batch:
                return False
            if jobs.fate(job) == "running":
                if jobs.held_by_us(job):  # It started just before the hold.
                    self.keep_ours(label)
                # --no-requeue forbids running the script twice, and it has not run once.
                if not job.requeue:
                    await self._slurm.update(label, Requeue=1)
                try:
                    await self._slurm.requeue(label)
                finally:
                    if not job.requeue:
                        await self._slurm.update(label, Requeue=0)
                if cause and jobs.is_ours_to_move(job):
                    await self._hold(job, cause)
            return True

    async def hold(self, label: str, cause: str) -> None:
        async with self._locks(label):
            job = await self._lookups.job(label)
            if job and job.pending and jobs.is_ours_to_move(job):
                await self._hold(job, cause)

    async def _hold(self, job: Job, cause: str) -> None:
        # The cause goes first: a hold without one would look like somebody else's.
        if jobs.hold_cause(job) != jobs.cause_as_written(cause):
            await self._explain(job, cause)
        if not job.held:
            # A hold whose command fails may have been placed all the same.
            if not jobs.is_settled(job):
                self.keep_ours(job.label)
            await self._slurm.hold(job.label)
            log.info("job %s held: %s", job.label, jobs.cause_as_written(cause))
            tasks.spawn(self._mail.send(job.uid, job.label, "held", f"held: {cause}"), "mail")

    def keep_ours(self, label: str) -> None:
        """If Slurm's scheduler meets a job whose PrologSlurmctld still runs, it overwrites the reason with `Cleaning`.

        At a later look it finds a hold without a reason, and calls that an administrator's.
        """
        self._keeping.start(label, lambda: self._restore_when_settled(label))

    async def _restore_when_settled(self, label: str) -> None:
        while True:
            await asyncio.sleep(SETTLING)
            with suppress(Unavailable):
                if await self._restore(label):
                    return

    async def _restore(self, label: str) -> bool:
        """False if it is too early to tell."""
        async with self._locks(label):
            job = await self._lookups.job(label)
            if job is None or job.finished or not (job.held and jobs.hold_cause(job)):
                return True
            # The scheduler looks only at pending jobs, so this hold is really an administrator's.
            if not job.pending and not jobs.held_by_us(job):
                return True
            if not jobs.is_settled(job):
                log.info("job %s: Slurm is still winding up its start", label)
                return False
            # Any update of the job turns `Cleaning` into `None`.
            if job.reason in ("JobHeldAdmin", "None"):
                await self._slurm.hold(label)
            return True

    async def let_start(self, label: str) -> bool:
        """Lifts our hold and Slurm's requeue delay. False if the job is not waiting, or others hold it."""
        async with self._locks(label):
            job = await self._lookups.job(label)
            if job is None or not job.pending or not jobs.is_ours_to_move(job):
                return False
            if jobs.has_requeue_delay(job, await self._slurm.requeue_delay()):
                await asyncio.sleep(min(job.submitted + REVOCATION - time.time(), REVOCATION))
                await self._slurm.update(label, StartTime="now")
            if job.held:
                await self._slurm.release(label)
                log.info("job %s released", label)
            if jobs.hold_cause(job):
                await self._explain(job, None)
            return True

    async def forget(self, label: str) -> None:
        """Takes back a hold that no longer keeps the job waiting, so that a later one counts as somebody else's."""
        async with self._locks(label):
            job = await self._lookups.job(label)
            if job and jobs.is_past_our_hold(job):
                if jobs.held_by_us(job):
                    await self._slurm.release(label)
                await self._explain(job, None)

    async def _explain(self, job: Job, cause: str | None) -> None:
        await self._slurm.update(
            job.label,
            AdminComment=jobs.with_hold(job.admin_comment, cause),
            Comment=jobs.with_hold(job.comment, cause, jobs.LONGEST_COMMENT),
        )
