"""PrologSlurmctld: a job gets its run, or goes back to wait in the queue with the cause."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from checkpoint_pool.controller import fencing
from checkpoint_pool.controller.holds import Holds
from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Failure, Refused, Unavailable, Verifying
from checkpoint_pool.model.hook import HookEnvironment
from checkpoint_pool.model.options import Options
from checkpoint_pool.model.slurm import Job
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.controller_calls import Bounce, Start, Wake
from checkpoint_pool.rpc.store_calls import Admit, Begin
from checkpoint_pool.rules import admission, jobs

PATIENCE = 8
"""How long allocated nodes wait for a store that is restarting, or for a name's last job to be wound up."""
INTERACTIVE_PATIENCE = 600
FIRST_RETRY, LAST_RETRY = 3, 60

log = logging.getLogger(__name__)


@dataclass
class _Waiting:
    hook: HookEnvironment
    since: float = field(default_factory=time.monotonic)
    next_try: float = 0

    def rest(self) -> None:
        """The longer it has waited, the less often it is tried."""
        now = time.monotonic()
        self.next_try = now + min(max((now - self.since) / 10, FIRST_RETRY), LAST_RETRY)


class Starts:
    def __init__(self, world: World, holds: Holds) -> None:
        self._world, self._holds = world, holds
        self.waiting: dict[str, _Waiting] = {}
        """The jobs that were turned back. After a restart, each is let through once to be seen again."""
        self.starting: set[str] = set()
        self._causes: dict[int, str] = {}

    async def _require_slurm(self, channel: Channel) -> None:
        if (uid := channel.credentials()[1]) and uid != await self._world.slurm.slurm_uid():
            raise Refused("only Slurm's hooks may ask that")

    async def wake(self, call: Wake, channel: Channel) -> None:
        await self._require_slurm(channel)
        self._world.wake()

    async def start(self, call: Start, channel: Channel) -> None:
        await self._require_slurm(channel)
        hook = HookEnvironment(call.environment)
        label = hook.claim.label
        self.starting.add(label)
        self._causes.pop(hook.claim.job, None)
        try:
            await self._begin_patiently(hook)
            self.waiting.pop(label, None)
        except Failure as failure:
            waiting = self.waiting.setdefault(label, _Waiting(hook))
            waiting.hook = hook
            waiting.rest()
            if not await self._holds.turn_back(label, _cause(failure)):
                del self.waiting[label]
                self._causes = {**dict(list(self._causes.items())[-1000:]), hook.claim.job: str(failure)}
        finally:
            self.starting.discard(label)
            self._world.wake()

    async def _options(self, hook: HookEnvironment) -> Options:
        partitions = await self._world.slurm.partitions() if "partitions" in hook.options else None
        options = admission.admit(hook.options, self._world.config, partitions)
        if len(hook.nodes) != 1:
            raise Refused(f"a checkpoint volume serves one node, and the job has {len(hook.nodes)}: use --nodes=1")
        if options.copy_to:
            claim = hook.claim
            directory = admission.copy_destination(options.copy_to, claim.label, claim.job, hook.name, hook.directory)
            options = replace(options, copy_to=directory)
        return options

    async def _begin_patiently(self, hook: HookEnvironment) -> None:
        began = time.monotonic()
        while True:
            try:
                return await self._begin(hook)
            except Verifying:
                job = await self._world.slurm.job(hook.claim.label)
                if job is None or job.batch or time.monotonic() - began > INTERACTIVE_PATIENCE:
                    raise
            except Unavailable:
                if time.monotonic() - began > PATIENCE:
                    raise
                self._world.wake()
                await asyncio.sleep(1)

    async def _begin(self, hook: HookEnvironment) -> None:
        options = await self._options(hook)
        store = self._world.cluster.store_of(options.pool)
        if hook.restarts:
            series = await store.ask(Admit(hook.claim, options))
            if series and series.claim == hook.claim and series.run and series.run.restarts < hook.restarts:
                await fencing.fence(self._world, series)
        await store.ask(Begin(hook.claim, options, hook.nodes[0], hook.partition, hook.restarts, time.time()))

    def cause_for(self, job: int) -> str | None:
        """Why an interactive job, which cannot wait in the queue, got no run."""
        return self._causes.get(job)

    async def require_admissible(self, label: str) -> None:
        """Releasing a job whose options were just refused would only have it turned back again."""
        if label in self.waiting:
            await self._options(self.waiting[label].hook)

    def is_due(self, job: Job) -> bool:
        waiting = self.waiting.get(job.label)
        return waiting is None or time.monotonic() >= waiting.next_try

    async def try_again(self, job: Job, queue: dict[str, Job]) -> None:
        """For a job that we hold, and that has no active series."""
        waiting = self.waiting.get(job.label)
        if waiting:
            waiting.rest()
            try:
                options = await self._options(waiting.hook)
                await self._world.cluster.store_of(options.pool).ask(Admit(waiting.hook.claim, options, thorough=True))
            except Failure as failure:
                if jobs.hold_cause(job) != jobs.cause_as_written(_cause(failure)):
                    await self._holds.hold(job.label, _cause(failure))
                return
            if self._has_elder(waiting, queue):
                return
        await self._holds.let_start(job.label)

    def _has_elder(self, waiting: _Waiting, queue: dict[str, Job]) -> bool:
        """Jobs that wait for one name get it in the order of their ids."""
        hook = waiting.hook
        return "name" in hook.options and any(
            (other.hook.claim.uid, other.hook.options.get("name")) == (hook.claim.uid, hook.options["name"])
            and other.hook.claim.job < hook.claim.job
            and label in queue
            and jobs.is_ours_to_move(queue[label])
            for label, other in self.waiting.items()
        )


class Bounces:
    """Prolog's own check has failed, or the application's. The job moves on, and the node stays in service."""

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
        self._world.wake()
        return cause


def _cause(failure: Failure) -> str:
    return jobs.waiting_for(failure) if isinstance(failure, Unavailable) else str(failure)
