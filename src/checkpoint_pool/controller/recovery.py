"""A requeued job: fence, verify, prove a path, and let it start where one works."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from checkpoint_pool.adapters.commands import User
from checkpoint_pool.config import Alternate
from checkpoint_pool.controller import fencing, probes
from checkpoint_pool.controller.holds import Holds
from checkpoint_pool.controller.starts import Starts
from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model.probe import Probe
from checkpoint_pool.model.series import Series, Terms
from checkpoint_pool.model.slurm import Job, Needs
from checkpoint_pool.rpc.store_calls import Amend, Prepare
from checkpoint_pool.rules import jobs, placement

VERIFICATION_PATIENCE = 45
"""A longer verification holds the job, or Slurm's own delay would run out first."""
FIRST_RETRY, LAST_RETRY, REVIEW = 5, 30, 120
SOON = 60


@dataclass
class _Attempt:
    restarts: int
    next_try: float
    pause: float


class _Blocked(Exception):
    """The job cannot run anywhere now."""


class Recovery:
    def __init__(self, world: World, holds: Holds, starts: Starts) -> None:
        self._world, self._slurm, self._holds, self._starts = world, world.slurm, holds, starts
        self.attempts: dict[str, _Attempt] = {}
        self._probes = probes.Probes(world)

    def is_due(self, series: Series, job: Job) -> bool:
        if series.run and series.run.state in ("live", "lost"):
            return True
        if job.held and (not jobs.held_by_us(job) or jobs.BY_HAND in (jobs.hold_cause(job) or "")):
            self.attempts.pop(series.key, None)
            return False
        last = self.attempts.get(series.key)
        if last is None or last.restarts != job.restarts:
            return True
        return time.monotonic() >= last.next_try or (job.held and last.pause > LAST_RETRY)

    async def recover(self, series: Series, job: Job) -> None:
        series = await fencing.fence(self._world, series)
        if not self.is_due(series, job):
            return
        last = self.attempts.get(series.key)
        again = last is not None and last.restarts == job.restarts
        pause = min(last.pause * 1.5, LAST_RETRY) if last and again else FIRST_RETRY
        try:
            try:
                pause = await self._place(series, job)
            except _Blocked as blocked:
                await self._holds.hold(job.label, str(blocked))
                with suppress(Unavailable):
                    await self._world.note(series, "held", f"job {job.label} is held: {blocked}")
        finally:
            self.attempts[series.key] = _Attempt(job.restarts, time.monotonic() + pause, pause)

    async def _place(self, series: Series, job: Job) -> float:
        """Gives the seconds until it is worth another look."""
        world, pool = self._world, self._world.config.pool(series.pool)
        try:
            await self._starts.require_admissible(job)
        except Failure as failure:
            raise _Blocked(jobs.cause_of(failure)) from None
        own = placement.home(job, series.detour)
        planning = asyncio.ensure_future(self._plan(series, job, own))
        try:
            series = await self._verify(series, job)
            if why := jobs.reason_to_stop(series, pool.max_restarts):
                await self._stop(series, job, why)
                return 0  # Its owner may release it at once.
            needs, allowed = await planning
        finally:
            planning.cancel()
        nodes = (await world.nodes()).values()
        suspects = list(dict.fromkeys([*series.detour.excluded, *(series.run.nodes if series.run else ())]))
        candidates = {
            partition: placement.candidates(nodes, partition, needs.excluded, suspects)
            for partition in (*own, *(each.partition for each in allowed))
        }
        for name in (each.partition for each in allowed if not candidates[each.partition]):
            await world.note(series, f"skipped {name}", f"{name} is skipped: it has no node that is up to be probed")
        found = await self._probe(series, candidates)
        working = {node for node, probe in found.items() if not probe.failed}
        proven = {partition for partition, names in candidates.items() if working & set(names)}
        failures = [placement.finding(each, world.config.contacts) for each in found.values() if each.failed]
        blocked = _Blocked(f"no node where it can run can read its checkpoint. {'; '.join(failures[:2])}")
        if found and not working:
            raise blocked
        if working:
            await world.note(series, "validated", f"the path is proven in {', '.join(sorted(proven))}")
        excluded = sorted({*series.detour.excluded, *found} - working)
        starts = {each: start for each, start in allowed.items() if each.partition in proven}
        chosen = placement.as_far_as_needed(starts, time.time() + SOON)
        everywhere = replace(needs, excluded=(*needs.excluded, *excluded))
        partitions, terms = await self._choose(series, everywhere, own, bool(proven & set(own)), chosen)
        if failures:
            # Slurm would hold a job that needs one of the excluded nodes, and that hold would not be ours to lift.
            try:
                await self._start_time(series, partitions, everywhere, terms)
            except Refused:
                raise blocked from None
        if await self._redirect(series, job, needs, own, partitions, terms, excluded):
            with suppress(Refused):  # It has started already.
                await world.note(series, "queued", f"job {job.label} may start in {', '.join(partitions)}")
        offered = placement.alternates(series.options, pool, own)
        settled = not excluded and chosen == offered and not any(each.has_terms for each in offered)
        # While the job waits, a node may be mended or a partition come back.
        return 30 * REVIEW if settled else REVIEW

    async def _verify(self, series: Series, job: Job) -> Series:
        store = self._world.store(series)
        verifying = asyncio.ensure_future(store.insist(Prepare(series.key, series.epoch)))
        if not (await asyncio.wait([verifying], timeout=VERIFICATION_PATIENCE))[0]:
            await self._holds.hold(job.label, jobs.waiting_for(jobs.VERIFYING))
        try:
            ref = await verifying
            await self._world.note(series, "verified", f"{ref} is verified" if ref else "there is no checkpoint")
            return await store.ask(Amend(series.key, series.epoch))
        except Failure as failure:
            raise _Blocked(failure) from None

    async def _stop(self, series: Series, job: Job, why: str) -> None:
        cause = f"{why}. See `sckpt show {job.label}`, {jobs.BY_HAND} {job.label}"
        await self._holds.hold(job.label, cause)
        await self._world.note(series, "held", f"job {job.label} is held: {cause}")
        progress = replace(series.progress, stopped_epoch=series.epoch)
        await self._world.store(series).ask(Amend(series.key, series.epoch, progress=progress))

    async def _plan(self, series: Series, job: Job, own: Sequence[str]) -> tuple[Needs, dict[Alternate, int]]:
        """The job's own request, and the alternates where Slurm says that its owner could run it, with when."""
        needs = placement.own_needs(await self._slurm.needs(job.label), series.detour)
        allowed = {}
        for each in placement.alternates(series.options, self._world.config.pool(series.pool), own):
            try:
                terms = placement.terms_on(each, needs.terms)
                allowed[each] = await self._start_time(series, [each.partition], needs, terms)
            except Refused as error:
                await self._world.note(series, f"skipped {each.partition}", f"{each.partition} is skipped: {error}")
        return needs, allowed

    async def _start_time(self, series: Series, partitions: Sequence[str], needs: Needs, terms: Terms) -> int:
        owner = User(series.claim.uid, series.claim.gid)
        return await self._slurm.would_start(owner, partitions, replace(needs, terms=terms))

    async def _probe(self, series: Series, candidates: dict[str, list[str]]) -> dict[str, Probe]:
        try:
            found = await self._probes.of(series, candidates)
        except Unavailable as error:
            raise _Blocked(error) from None
        for probe in found.values():
            await self._world.note(series, "probe", placement.finding(probe, self._world.config.contacts), probe=probe)
        return found

    async def _choose(
        self, series: Series, needs: Needs, own: Sequence[str], own_works: bool, alternates: Sequence[Alternate]
    ) -> tuple[list[str], Terms]:
        """A job has one QOS and one GRES, so an alternate with terms of its own is an either-or."""
        partitions, terms = [*own, *(each.partition for each in alternates if not each.has_terms)], needs.terms
        others = [each for each in alternates if each.has_terms]
        best = float("inf")
        if others and (own_works or len(partitions) > len(own)):
            with suppress(Refused):
                best = await self._start_time(series, partitions, needs, terms)
        for each in others:
            theirs = placement.terms_on(each, needs.terms)
            with suppress(Refused):
                if (start := await self._start_time(series, [each.partition], needs, theirs)) < best - SOON:
                    best, partitions, terms = start, [each.partition], theirs
        return partitions, terms

    async def _redirect(
        self,
        series: Series,
        job: Job,
        needs: Needs,
        own: Sequence[str],
        partitions: Sequence[str],
        terms: Terms,
        excluded: Sequence[str],
    ) -> bool:
        """False if the job has been held or changed meanwhile, or has started."""
        before, store = series.detour, self._world.store(series)
        now, asked = await asyncio.gather(self._slurm.job(job.label), self._slurm.needs(job.label))
        if now is None or not now.pending or not jobs.is_ours_to_move(now):
            return False
        if now.partitions != job.partitions or placement.own_needs(asked, before) != needs:
            raise Unavailable(f"job {job.label} was changed during its recovery")
        after = replace(
            before,
            home=tuple(own),
            partitions=tuple(dict.fromkeys([*before.partitions, *(name for name in partitions if name not in own)])),
            excluded=tuple(excluded),
            terms=needs.terms if terms != needs.terms else None,
            boost=self._world.config.pool(series.pool).priority_boost,
        )
        # Written ahead, so that after a crash nothing that we set can be taken for the owner's choice.
        ahead = replace(after, excluded=tuple({*before.excluded, *excluded}), terms=after.terms or before.terms)
        await store.ask(Amend(series.key, series.epoch, detour=ahead))
        fields = {"ExcNodeList": ",".join([*needs.excluded, *excluded])}
        if set(partitions) != set(now.partitions):
            fields["Partition"] = ",".join(partitions)
        await self._slurm.update_terms(job.label, asked.terms, terms, **fields)
        if ahead != after:
            with suppress(Refused):  # It has started already.
                await store.ask(Amend(series.key, series.epoch, detour=after))
        released = await self._holds.let_start(job.label)
        # Not sooner: with priority/basic, a change of Nice lifts any hold.
        if released and after.boost != before.boost:
            await self._slurm.update(job.label, Nice=now.nice + before.boost - after.boost)
        return released
