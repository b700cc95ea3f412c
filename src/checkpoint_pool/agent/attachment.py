"""One run on this node, from its mount until its last state has been reported."""

import asyncio
import itertools
import logging
import secrets
import time
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from checkpoint_pool.adapters import processes, tasks
from checkpoint_pool.agent.crew import Crew
from checkpoint_pool.agent.guest import Guest
from checkpoint_pool.agent.host import Host
from checkpoint_pool.agent.leader import Leader
from checkpoint_pool.agent.part import Part
from checkpoint_pool.agent.record import Record
from checkpoint_pool.agent.saver import Saver
from checkpoint_pool.agent.volume import Volume
from checkpoint_pool.agent.watcher import UNWATCHED_STATE
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model.series import Checkpoint, Verdict
from checkpoint_pool.model.units import DAY, show_time
from checkpoint_pool.rpc.controller_calls import Stranded
from checkpoint_pool.rpc.crew_calls import Leave, SaveAll, Stay, Waits
from checkpoint_pool.rpc.server import Routes
from checkpoint_pool.rpc.store_calls import Attached, IsLive, Release
from checkpoint_pool.rules import groups, jobs

TICK = 2
KILL_GRACE = 8
"""How long tasks that are being killed may stay stuck in I/O.

Slurm drains the node at 60 s, but it looks at ever longer intervals, and for the last time at 31 s.
"""
GUEST_KILL_GRACE = 18
"""The same where the leader answers, since its own store may be silent, or a task may just have much to send."""
OUTAGE_LIMIT = 240
"""How long a job's last writes wait for a store that is out of reach. No task is held up by then."""
LEAVE_PATIENCE = 15
REPORT_LIMIT = 7 * DAY

log = logging.getLogger(__name__)


class Attachment:
    def __init__(self, record: Record, host: Host) -> None:
        self.record, self._host = record, host
        self._home = host.cluster.store(record.series.home)
        self._crew = Crew(record, self._home)
        self._part: Part = (Volume if record.export else Guest)(record, host, self._crew)
        self._saver: Saver | None = None
        self.leader: Leader | None = None
        if record.leads and isinstance(self._part, Volume):
            self._saver = Saver(self._part, self._crew, self._home, host.config.signal_patience)
            self.leader = Leader(self._part, host, self._crew)
        self._duties: list[asyncio.Task[None]] = []
        self._guarding: asyncio.Task[None] | None = None
        self._attending: asyncio.Task[None] | None = None
        self._opening: asyncio.Task[None] | None = None
        self._detaching: asyncio.Task[None] | None = None
        self._mounting = asyncio.Lock()
        self._saving: set[str] = set()
        self._failed_at, self._reached = float("-inf"), time.monotonic()
        self._addresses: set[str] | None = None
        self.began = time.monotonic()
        self.released = asyncio.Event()

    @property
    def in_use(self) -> bool:
        return self._detaching is None

    @property
    def is_finished(self) -> bool:
        return self._detaching is not None and self._detaching.done() and not self._detaching.exception()

    @property
    def is_watched(self) -> bool:
        return self._part.is_watched

    def is_reachable(self) -> bool:
        return self._part.is_reachable()

    async def saver(self, even_after: bool = False) -> Saver:
        if self._opening:
            await asyncio.wait([self._opening])
        if self._saver is None or not self._is_open or (self._detaching and not even_after):
            raise Refused("the job's volume is not attached any more, so nothing can be saved")
        return self._saver

    @property
    def _is_open(self) -> bool:
        return self._opening is not None and self._opening.done() and not self._opening.exception()

    async def save(self, label: str) -> Checkpoint:
        if self.record.leads:
            return await (await self.saver()).save(SaveAll(label))
        self._saving.add(ticket := secrets.token_hex(8))
        try:
            return await self._crew.ask_leader(SaveAll(label, self.record.node, ticket))
        except Unavailable as error:
            self._failed_at = time.monotonic()
            if str(error).startswith("no checkpoint"):
                raise
            raise Unavailable(
                f"no checkpoint is known to be made: {error}. The job can go on, and save again"
            ) from None
        finally:
            self._saving.remove(ticket)

    async def waits(self, call: Waits) -> bool:
        return call.ticket in self._saving

    async def stay(self, call: Stay) -> None:
        pass

    def _join(self) -> None:
        if self.record.others and self._attending is None:
            routes = Routes(self, self._part, *filter(None, [self._saver, self.leader]))
            self._attending = tasks.spawn(self._crew.attend(routes), "attending")

    async def attach(self) -> None:
        if self.record.export is None:
            self._join()
        async with self._mounting:
            await self._part.mount()
        if not self.in_use:
            raise Failure(f"run {self.record.series.epoch} ended while its volume was being mounted")
        await self.start(adopted=False)
        await self._report_addresses()

    def start(self, adopted: bool) -> asyncio.Task[None]:
        """`adopted`: the volume was mounted by an agent that has been restarted."""
        self._opening = tasks.spawn(self._open(adopted), f"job {self.record.series.claim.label}")
        self._guarding = tasks.spawn(self._guard(), "watching the paths")
        return self._opening

    async def _open(self, adopted: bool) -> None:
        # Writers that were killed with the job while nobody watched look like any others.
        killed = adopted and await self._is_being_killed() and self.record.files.exit_status() != 0
        try:
            await self._part.open(adopted, self.record.troubled or killed)
        except OSError as error:  # A run whose store is silent is let go without waiting for this.
            raise Failure(f"cannot open the volume on {self.record.node} ({error.strerror})") from None
        self._join()
        if self.in_use:
            duties = [*self._part.duties(), *([self._saver.watch()] if self._saver else [])]
            self._duties += [tasks.spawn(each, f"job {self.record.series.claim.label}") for each in duties]

    # While the job runs

    async def _guard(self) -> None:
        """Keeps the paths up, and fails the I/O of a run that is over, since nothing else can end it."""
        stuck: dict[str, float] = {}
        complaint = ""
        for turn in itertools.count(1):
            await asyncio.sleep(TICK)
            try:
                await self._part.mend(turn)
                stalled = self._part.is_stalled()
                stuck = await self._stuck(stuck, stalled, turn)
                longest = time.monotonic() - min(stuck.values(), default=time.monotonic())
                # Once the tasks are gone, only guests can still be stuck, and the last writes may wait.
                if longest > (KILL_GRACE if stalled else GUEST_KILL_GRACE) and (self.in_use or self._has_guests):
                    self.give_up()
                elif not stalled:
                    self._reached = time.monotonic()
                    if turn % 10 == 0 and self.in_use:
                        await self._report_addresses()
                        if self.leader:
                            await self.leader.share()
                elif await self._is_fenced():
                    self.give_up()
                elif time.monotonic() - self._reached > self._host.config.pool(self.record.series.pool).lost_after:
                    await self._end_outage()
            except (Failure, OSError) as error:
                if str(error) != complaint:
                    log.warning("job %s: %s", self.record.series.claim.label, complaint := str(error))

    async def _stuck(self, before: dict[str, float], stalled: bool, turn: int) -> dict[str, float]:
        """Since when each of the job's threads, or the job as a whole, has been waiting to die."""
        if not stalled and (self.record.export or not (before or turn % 2)):
            return {}
        claim = self.record.series.claim
        waiting = await tasks.in_thread(processes.unkillable, claim.uid, claim.job)
        if stalled and ("job" in before or (turn % 3 == 0 and await self._is_being_killed())):
            waiting.add("job")
        return {each: before.get(each, time.monotonic()) for each in waiting}

    async def _end_outage(self) -> None:
        record = self.record
        if self.in_use:
            outage = show_time(time.monotonic() - self._reached)
            cause = f"{record.node} has had no path to {self._part.silent_end()} for {outage}"
            await self._host.cluster.controller.ask(Stranded(record.series.claim, record.run.restarts, cause))
        else:
            self.give_up()

    @property
    def _has_guests(self) -> bool:
        return self.record.leads and not self.record.ranked and bool(set(self.record.others) - self.record.left.keys())

    async def _report_addresses(self) -> None:
        """The store watches these to tell whether the node is alive."""
        record = self.record
        store = record.export.store if record.export else record.run.volumes[0].store
        addresses = {*self._host.fabric.own_addresses(store).values(), *(self._addresses or ())}
        if addresses != self._addresses:
            await self._home.insist(Attached(record.series.key, record.series.epoch, record.node, tuple(addresses)))
            self._addresses = addresses

    async def _is_being_killed(self) -> bool:
        with suppress(Unavailable):
            job = await self._host.slurm.job(self.record.series.claim.label)
            return jobs.fate(job) != "running" or (job is not None and job.restarts != self.record.run.restarts)
        return False

    async def _is_fenced(self) -> bool:
        if self._part.is_disconnected():
            return True
        # A store that is silent takes long to say nothing, and tasks that are stuck cannot wait for it.
        with suppress(Unavailable, TimeoutError):
            return not await asyncio.wait_for(
                self._home.ask(IsLive(self.record.series.key, self.record.series.epoch)), TICK
            )
        return False

    # When it is over

    def give_up(self) -> asyncio.Task[None]:
        """Nothing of the run is worth waiting for."""
        self._part.lost = True
        return self.detach()

    async def abandon(self) -> None:
        self.give_up()
        await self.released.wait()

    def detach(self) -> asyncio.Task[None]:
        """The task ends when the report has been made."""
        if self._detaching is None or (self._detaching.done() and self._detaching.exception()):
            self._detaching = tasks.spawn(self._detach(), f"detaching job {self.record.series.claim.label}")
        return self._detaching

    async def _detach(self) -> None:
        record = self.record
        for duty in self._duties:
            duty.cancel()
        if record.verdict is None:
            record.ended = time.time()
            record.verdict = await self._judge_last_state()
            record.write()
        if self._guarding:
            self._guarding.cancel()
        if self.leader:
            self.leader.closed = True
        # Afterwards the directory and the job's files may belong to a later run.
        if not record.released:
            async with self._mounting:
                await self._part.let_go()
            record.files.drop("environment")
            record.released = True
            record.write()
        self.released.set()
        await (self._release(record.verdict) if record.leads else self._leave(record.verdict))
        if self._attending:
            self._attending.cancel()
        record.delete()

    async def _release(self, verdict: Verdict) -> None:
        record = self.record
        with suppress(Refused):  # A later run has begun.
            while time.time() - record.ended < REPORT_LIMIT and record.series.home in self._host.cluster.stores:
                with suppress(Unavailable):
                    return await self._home.ask(
                        Release(record.series.key, record.series.epoch, verdict, time.time() - record.ended)
                    )
                await asyncio.sleep(3)

    async def _leave(self, verdict: Verdict) -> None:
        self._join()
        began = heard = time.monotonic()
        with suppress(Refused):  # The run is fenced.
            while time.monotonic() - heard < LEAVE_PATIENCE and time.monotonic() - began < OUTAGE_LIMIT:
                try:
                    [outcome] = (
                        await self._crew.outcomes(
                            [self.record.run.node], Leave(self.record.node, verdict, self.record.news)
                        )
                    ).values()
                    if not isinstance(outcome, Failure):
                        return
                except Unavailable:  # The leader waits for the home too.
                    heard = time.monotonic()
                await asyncio.sleep(0.5)

    async def _judge_last_state(self) -> Verdict:
        part, saver = self._part, self._saver
        while self._opening and not self._opening.done() and part.is_reachable():
            await asyncio.wait([self._opening], timeout=TICK)
        if not self._is_open:
            return UNWATCHED_STATE
        status, deadline = self.record.files.exit_status(), time.monotonic() + OUTAGE_LIMIT
        failed_at = max(self._failed_at, (saver.failed_at if saver else None) or self._failed_at)
        broke = not part.is_reachable() or time.monotonic() - failed_at < 60
        others = (
            await self.leader.last_words(lambda: self._part.lost or time.monotonic() > deadline) if self.leader else {}
        )
        broke |= any(each.io_failed for each in self.record.left.values())
        if saver:
            saver.over = True
        try:
            while not await self._flushed():
                if self._part.lost or time.monotonic() > deadline or await self._is_fenced():
                    self._part.lost = True
                    raise Failure(f"its last writes never reached {part.far_end}")
                await asyncio.sleep(TICK)
            verdict, self.record.news = await part.last_state(status)
        except Failure as failure:
            return Verdict("passed-over", str(failure), io_failed=broke or self._part.lost)
        verdict = replace(verdict, io_failed=broke and status != 0)
        return groups.last_state(verdict, others, status == 0) if others else verdict

    async def _flushed(self) -> bool:
        if self._part.lost or not self._part.is_reachable():
            return False
        async with self._saver.lock if self._saver else nullcontext():
            with suppress(Unavailable):
                await self._part.sync()
                return True
        return False
