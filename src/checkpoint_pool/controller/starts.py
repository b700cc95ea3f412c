"""PrologSlurmctld: a job gets its run, or goes back to wait in the queue with the cause."""

import asyncio
import logging
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from checkpoint_pool.adapters import commands, tasks
from checkpoint_pool.controller import fencing, homes
from checkpoint_pool.controller.holds import Holds
from checkpoint_pool.controller.quotas import Quotas
from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Failure, Refused, Unavailable, Verifying
from checkpoint_pool.model.hook import HookEnvironment
from checkpoint_pool.model.options import Options
from checkpoint_pool.model.probe import Probe, Stage
from checkpoint_pool.model.series import Series
from checkpoint_pool.model.slurm import Job
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.client import outcomes
from checkpoint_pool.rpc.controller_calls import Start, Wake
from checkpoint_pool.rpc.store_calls import Admit, Begin, Fence
from checkpoint_pool.rules import admission, jobs, placement

PATIENCE = 8
"""How long allocated nodes wait for a store that is restarting, or for a name's last job to be wound up."""
INTERACTIVE_PATIENCE = 600
FIRST_RETRY, LAST_RETRY = 3, 60
MOST_REMEMBERED = 1000

log = logging.getLogger(__name__)


@dataclass
class _Waiting:
    hook: HookEnvironment
    never_ran: bool
    """Each of its starts so far was turned back here."""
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
        self._asked: dict[str, set[str]] = {}
        """The stores that were told to begin each job. A hook may be repeated, so this outlasts a start."""
        self._quotas, self._locks = Quotas(world), tasks.Locks()

    async def _require_slurm(self, channel: Channel) -> None:
        if (uid := channel.credentials()[1]) and uid != await self._world.slurm.slurm_uid():
            raise Refused("only Slurm's hooks may ask that")

    async def wake(self, call: Wake, channel: Channel) -> None:
        await self._require_slurm(channel)
        self._world.wake()

    async def start(self, call: Start, channel: Channel) -> None:
        await self._require_slurm(channel)
        hook = HookEnvironment(call.environment)
        # A site's chain of hooks may call this twice at once.
        async with self._locks(hook.claim.label):
            await self._start(hook)

    def _never_ran(self, hook: HookEnvironment) -> bool:
        before = self.waiting.get(hook.claim.label)
        return hook.restarts == 0 or bool(before and before.never_ran and hook.restarts <= before.hook.restarts + 1)

    async def _start(self, hook: HookEnvironment) -> None:
        label = hook.claim.label
        if hook.heterogeneous:
            log.info("job %s: %s", label, admission.HETEROGENEOUS)
            with suppress(Unavailable):
                await self._world.slurm.write_to_job(hook.claim.job, f"checkpoint-pool: {admission.HETEROGENEOUS}")
            return await self._world.slurm.cancel(hook.heterogeneous)
        self.starting.add(label)
        self._causes.pop(hook.claim.job, None)
        if (hook.is_repeat or not self._never_ran(hook)) and label not in self._asked:
            self._note_asked(label, *self._world.config.stores)
        try:
            series = await self._begin_patiently(hook)
            self.waiting.pop(label, None)
            await self._require_agents(series, hook)
        except Failure as failure:
            never_ran = self._never_ran(hook)
            waiting = self.waiting.setdefault(label, _Waiting(hook, never_ran))
            waiting.hook, waiting.never_ran = hook, never_ran
            waiting.rest()
            if not await self._holds.turn_back(label, jobs.cause_of(failure)):
                self.waiting.pop(label, None)
                self._causes = {**dict(list(self._causes.items())[-MOST_REMEMBERED:]), hook.claim.job: str(failure)}
                await self._cancel_unless_guarded(hook, str(failure))
        finally:
            self.starting.discard(label)
            self._world.wake()

    def _note_asked(self, label: str, *stores: str) -> None:
        self._asked[label] = {*self._asked.pop(label, ()), *stores}
        if len(self._asked) > 2 * MOST_REMEMBERED + len(self.waiting) + len(self.starting):
            for old in set(list(self._asked)[:-MOST_REMEMBERED]) - self.waiting.keys() - self.starting:
                del self._asked[old]

    async def _cancel_unless_guarded(self, hook: HookEnvironment, cause: str) -> None:
        """A node with no agent may have no shim either, and would start the tasks without their volume."""
        if set(hook.nodes) - set(self._world.agents.connected()):
            with suppress(Unavailable):
                await self._world.slurm.write_to_job(hook.claim.job, f"checkpoint-pool: {cause}")
            await self._world.slurm.cancel(hook.claim.label)

    async def _require_agents(self, series: Series, hook: HookEnvironment) -> None:
        """Recovery then moves the job, as it does after any failed probe."""
        world = self._world
        links = await outcomes({node: world.agents.link(node) for node in hook.nodes})
        failed = [
            Probe(node, series.home, (Stage("resolve", 0, str(each)),))
            for node, each in links.items()
            if isinstance(each, Failure)
        ]
        if failed:
            findings = [placement.finding(each, world.config.contacts) for each in failed]
            with suppress(Failure):
                for probe, finding in zip(failed[: placement.MOST_PROBED], findings, strict=False):
                    await world.note(series, "probe", finding, probe=probe)
                await world.store(series).ask(Fence(series.key, series.epoch))
            if not await self._holds.turn_back(hook.claim.label, None):
                await self._cancel_unless_guarded(hook, findings[0])

    async def _options(self, hook: HookEnvironment) -> Options:
        partitions = await self._world.slurm.partitions() if "partitions" in hook.options else None
        options = replace(admission.admit(hook.options, self._world.config, partitions), account=hook.account)
        claim, pool = hook.claim, self._world.config.pool(options.pool)
        admission.require_allowed(options, pool, hook.partition, len(hook.nodes))
        if pool.groups and claim.uid:
            groups = await asyncio.to_thread(commands.group_names, commands.User(claim.uid, claim.gid))
            admission.require_member(options.pool, pool, groups)
        if options.copy_to:
            directory = admission.copy_destination(options.copy_to, claim.label, claim.job, hook.name, hook.directory)
            options = replace(options, copy_to=directory)
        return options

    async def _find(self, hook: HookEnvironment, options: Options, far: Collection[str]) -> tuple[str, Series | None]:
        never_ran = self._never_ran(hook)
        asked = self._asked.get(hook.claim.label, () if never_ran else self._world.config.stores.keys())
        home, series = await homes.find(self._world, hook.claim, options, asked, never_ran, far)
        await self._quotas.require_room(options.pool, hook.claim.uid, options.account, never_ran)
        return home, series

    async def _begin_patiently(self, hook: HookEnvironment) -> Series:
        began = time.monotonic()
        while True:
            try:
                # Two jobs that bring the same new name must not each make a series on another store.
                name = hook.options.get("name", "").strip()
                async with self._locks((hook.claim.uid, name or hook.claim.job)):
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

    async def _begin(self, hook: HookEnvironment) -> Series:
        options = await self._options(hook)
        far = await self._world.unreachable(
            options.pool, hook.nodes if options.layout == "per-node" else hook.nodes[:1]
        )
        home, series = await self._find(hook, options, far.get(hook.nodes[0], ()))
        if series and series.claim == hook.claim and series.run and series.run.restarts < hook.restarts:
            await fencing.fence(self._world, series)
        key = series.key if series else None
        call = Begin(hook.claim, options, key, hook.nodes, hook.partition, hook.restarts, time.time(), far)
        self._note_asked(hook.claim.label, home)
        return await self._world.cluster.store(home).ask(call)

    async def _admit(self, hook: HookEnvironment, job: Job) -> None:
        """Whether the job could begin, as far as that can be told before Slurm has chosen its nodes again."""
        pool = self._world.config.pools.get(hook.options.get("pool", "").strip())
        allowed = [name for name in job.partitions if pool and name in pool.partitions]
        if allowed and len(allowed) < len(job.partitions):
            await self._world.slurm.update(job.label, Partition=",".join(allowed))
        hook.partition = next(iter(allowed), hook.partition)
        options = await self._options(hook)
        home, series = await self._find(hook, options, ())
        if series is None and job.label not in self.starting:
            # Each store that was asked has now said that it made none.
            self._asked.pop(job.label, None)
        await self._world.cluster.store(home).ask(
            Admit(hook.claim, options, series.key if series else None, hook.nodes)
        )

    def is_replaced(self, series: Series) -> bool:
        """Whether another job has come with the id of the series' job, and waits, perhaps for its name."""
        waiting = self.waiting.get(series.claim.label)
        return waiting is not None and waiting.hook.claim.identity != series.claim.identity

    def cause_for(self, job: int) -> str | None:
        """Why an interactive job, which cannot wait in the queue, got no run."""
        return self._causes.get(job)

    async def require_admissible(self, job: Job) -> None:
        """Releasing a job that was just turned back would only have it turned back again."""
        if job.label in self.waiting:
            with suppress(Verifying):
                await self._admit(self.waiting[job.label].hook, job)

    def is_due(self, job: Job) -> bool:
        waiting = self.waiting.get(job.label)
        return waiting is None or time.monotonic() >= waiting.next_try

    async def try_again(self, job: Job, queue: dict[str, Job]) -> None:
        """For a job that we hold, and that has no active series."""
        waiting = self.waiting.get(job.label)
        if waiting:
            waiting.rest()
            try:
                await self._admit(waiting.hook, job)
            except Failure as failure:
                if jobs.hold_cause(job) != jobs.cause_as_written(jobs.cause_of(failure)):
                    await self._holds.hold(job.label, jobs.cause_of(failure))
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
