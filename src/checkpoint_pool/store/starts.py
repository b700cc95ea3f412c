"""The start of a run: admission, a clone of the resume point, and its export."""

import asyncio
import secrets
import time
import uuid
from collections.abc import Awaitable
from typing import TypeVar

from msgspec.structs import replace

from checkpoint_pool.adapters.lvm import Urgency
from checkpoint_pool.errors import Refused, Unavailable, Verifying
from checkpoint_pool.model.options import Options
from checkpoint_pool.model.probe import Export
from checkpoint_pool.model.series import SEED, Checkpoint, Claim, Detour, Progress, Run, Series, Volume
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.store_calls import Admit, Attached, Begin, Collect, Grant, Judge, OpenProbe, Prepare
from checkpoint_pool.rules import admission, jobs, resume
from checkpoint_pool.store import lookup, tags
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.endings import Endings
from checkpoint_pool.store.state import State, stem

T = TypeVar("T")

PATIENCE = 20
"""How long allocated nodes may wait for a verification."""
PROBE_LIMIT = 300


async def _briefly(work: Awaitable[T]) -> T:
    try:
        return await asyncio.wait_for(work, PATIENCE)
    except TimeoutError:
        raise Verifying(jobs.VERIFYING) from None


class Starts:
    def __init__(self, state: State, checks: Checks, endings: Endings) -> None:
        self._state, self._catalogue = state, state.catalogue
        self._checks, self._endings = checks, endings

    async def admit(self, call: Admit) -> Series | None:
        claim, options = call.claim, call.options
        series = await self._existing(claim, options)
        if call.thorough:
            self._require_free(series, claim)
            if series:
                await _briefly(self._resume_point(series))
            elif options.source:
                await _briefly(self._source(claim, options))
        return series

    async def _existing(self, claim: Claim, options: Options) -> Series | None:
        usage = await self._state.pool(options.pool).usage()
        series = self._catalogue.of_job(claim.identity)
        if series is None and options.name:
            series = self._catalogue.named(claim.uid, options.name)
        if series is None:
            admission.require_room(options.pool, usage.data, usage.metadata)
        elif series.pool != options.pool:
            raise Refused(f"{series.title} lives in pool {series.pool}: ask for that pool, or for another name")
        return series

    def _require_free(self, series: Series | None, claim: Claim) -> None:
        if series and series.claim.identity != claim.identity and (series.state == "active" or series.copy_due):
            raise Unavailable(f"the name {series.title} is in use by job {series.claim.label}")

    async def _resume_point(self, series: Series) -> Checkpoint | None:
        await self._endings.closed(series)
        return await self._checks.resume_point(self._catalogue.series(series.key))

    async def _source(self, claim: Claim, options: Options) -> tuple[Series, Checkpoint]:
        assert options.source
        try:
            series = lookup.series_of(self._catalogue, claim.uid, options.source)
            if series.pool != options.pool:
                raise Refused(f"{series.title} lives in pool {series.pool}: ask for that pool")
            await self._endings.closed(series)
            if options.source.number is None:
                await self._checks.resume_point(series)
            _, checkpoint = await lookup.checkpoint_of(self._catalogue, self._checks, claim.uid, options.source)
            checkpoint = await self._checks.proven(checkpoint, 0)
            if checkpoint.state == "bad" or not checkpoint.verified:
                raise Refused(f"{checkpoint.ref(series)} fails its checks: {checkpoint.detail}")
        except Refused as error:
            raise Refused(f"--checkpoint-from: {error}") from None
        return series, checkpoint

    async def begin(self, call: Begin) -> Series:
        claim, options = call.claim, call.options
        async with self._state.locks((claim.uid, options.name or claim.identity)):
            series = await self._existing(claim, options) or await self._create(claim, options)
            async with self._state.locks(series.key):
                series = self._catalogue.series(series.key)
                self._require_free(series, claim)
                run = series.run
                if run and series.claim == claim and run.restarts >= call.restarts:
                    self._catalogue.live(series.key, run.epoch)
                elif run and run.state in ("live", "lost"):
                    raise Unavailable(f"run {run.epoch} of {series.title} is not fenced yet")
                else:
                    series = await self._next_run(series, call)
                await self.export(series)
                return series

    async def _create(self, claim: Claim, options: Options) -> Series:
        series = Series(key=secrets.token_hex(6), claim=claim, options=options, created=time.time(), size=options.size)
        if not options.source:
            return self._catalogue.put(series)
        # The series keeps a clone of its source, which retention may remove before this job has run.
        parent, source = await _briefly(self._source(claim, options))
        volumes = self._state.volumes(series)
        async with self._checks.origin(parent, source) as origin:
            with volumes.intend(stem(series, "from")) as name:
                seed = Checkpoint(
                    series=series.key,
                    number=SEED,
                    epoch=0,
                    time=source.time,
                    volumes=(name,),
                    reason="from",
                    state="good",
                    origin=source.ref(parent),
                    size=source.size,
                    files=source.files,
                    changed=0,
                    verified=source.verified,
                    verify_seconds=source.verify_seconds,
                )
                await self._checks.copy_manifest(source, name)
                async with volumes.group.turn(Urgency.START):
                    await volumes.group.snapshot(origin, name, tags.of_checkpoint(series, seed))
                with self._catalogue.together():
                    self._catalogue.put(series)
                    self._catalogue.add(series.pool, seed)
        return series

    async def _next_run(self, series: Series, call: Begin) -> Series:
        point = await _briefly(self._resume_point(series))
        volumes = self._state.volumes(series)
        takeover: dict[str, object] = {}
        if series.claim.identity != call.claim.identity:
            takeover = {"detour": Detour(), "progress": Progress(), "fruitful_epoch": series.epoch}
        size = call.options.size if takeover and call.options.size_fixed else max(series.size, call.options.size)
        series = replace(series, claim=call.claim, size=size)
        with volumes.intend(stem(series, f"run{series.epoch + 1}")) as name:
            run = Run(
                epoch=series.epoch + 1,
                job=call.claim.label,
                restarts=call.restarts,
                partition=call.partition,
                volumes=(Volume(name, str(uuid.uuid4()), call.node),),
                started=time.time(),
                launched=call.launched,
                boot=self._state.boot,
                restored=point.number if point else None,
                restored_ref=point.origin or point.ref(series) if point else "",
                restored_time=point.time if point else 0,
            )
            async with self._checks.origin(series, point) as origin:
                await volumes.clone(origin, name, tags.of_run(series, run))
            await volumes.group.extend(name, size)
            with self._catalogue.together():
                self._catalogue.own(series.pool, [name])
                series = self._catalogue.change(
                    series.key,
                    claim=call.claim,
                    options=call.options,
                    size=volumes.group.size(name),
                    run=run,
                    **Endings.REOPENED,
                    **takeover,
                )
                origin = f"from {run.restored_ref}" if point else "with an empty volume"
                text = f"run {run.epoch} of job {run.job} starts on {call.node} in {call.partition}, {origin}"
                self._catalogue.note(series, "started", text)
        return series

    async def export(self, series: Series) -> None:
        assert series.run
        for volume in series.run.volumes:
            device = self._state.volumes(series).group.device(volume.name)
            await self._state.exports.open(volume.name, device, volume.uuid, [volume.node])

    async def collect(self, call: Collect) -> Grant:
        series = self._catalogue.of_job(call.identity)
        run = series.run if series else None
        if series is None or run is None or run.state != "live" or run.node != call.node:
            raise Refused(f"{self._state.name} has no volume for this job on {call.node}")
        checkpoints = self._catalogue.checkpoints(series.key)
        restored = next((each for each in checkpoints if each.number == run.restored), None)
        volume = run.volumes[0]
        return Grant(
            series,
            Export(self._state.name, volume.name, volume.uuid, await self._checks.sample(restored)),
            resume.greeting(series, checkpoints),
            restored.shape if restored else {},
        )

    async def attached(self, call: Attached) -> None:
        _, run = self._catalogue.live(call.series, call.epoch)
        self._catalogue.change_run(
            call.series,
            call.epoch,
            attached=run.attached or time.time(),
            addresses=tuple({*run.addresses, *call.addresses}),
        )

    async def judge(self, call: Judge) -> None:
        series, run = self._catalogue.live(call.series, call.epoch)
        verdict = f"failed --checkpoint-verify ({call.probe.stages[0].error})" if call.probe.failed else ""
        text = f"{run.restored_ref} {verdict or 'passed --checkpoint-verify'} on {run.node}"
        self._catalogue.note(series, "probe", text, probe=call.probe)
        if verdict and run.restored is not None:
            with self._catalogue.together():
                # Whatever the check wrote is no state to keep, and falling back is not a lack of progress.
                self._catalogue.change_run(series.key, run.epoch, attached=None)
                self._catalogue.change(series.key, fruitful_epoch=run.epoch)
                self._checks.turn_down(self._catalogue.checkpoint(series.key, run.restored), f"it {verdict}")

    async def prepare(self, call: Prepare) -> str:
        series = self._catalogue.at_epoch(call.series, call.epoch)
        point = await self._resume_point(series)
        return point.ref(series) if point else ""

    async def open_probe(self, call: OpenProbe, channel: Channel) -> None:
        series = self._catalogue.at_epoch(call.series, call.epoch)
        volumes = self._state.volumes(series)
        point = await self._checks.newest_good(series)
        # nvmet has no read-only export, so the nodes get a clone that nothing else uses.
        with volumes.intend("probe") as name:
            async with self._checks.origin(series, point) as origin:
                await volumes.clone(origin, name)
            export = Export(self._state.name, name, str(uuid.uuid4()), await self._checks.sample(point))
            try:
                await self._state.exports.open(name, volumes.group.device(name), export.uuid, call.nodes)
                await channel.send(export)
                await asyncio.wait([reading := asyncio.ensure_future(channel.read())], timeout=PROBE_LIMIT)
                reading.cancel()
            finally:
                await self._state.exports.withdraw(name)
