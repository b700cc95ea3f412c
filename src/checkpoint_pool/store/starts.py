"""The start of a run: admission, a clone of the resume point, and its export."""

import asyncio
import secrets
import time
import uuid
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from checkpoint_pool.errors import Refused, Unavailable, Verifying
from checkpoint_pool.model.options import Options
from checkpoint_pool.model.series import SEED, Checkpoint, Claim, Detour, Progress, Run, Series, Volume
from checkpoint_pool.rpc.holder_calls import Clone
from checkpoint_pool.rpc.store_calls import Admit, Begin, Find, Found, Prepare
from checkpoint_pool.rules import jobs, stores
from checkpoint_pool.store import lookup, tags
from checkpoint_pool.store.catalogue import Gone
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.dossiers import Dossiers
from checkpoint_pool.store.endings import Endings
from checkpoint_pool.store.making import capturing, provided
from checkpoint_pool.store.state import State, volume_names
from checkpoint_pool.store.volumes import drawn

PATIENCE = 20
"""How long allocated nodes may wait for a verification."""


async def _briefly[T](work: Awaitable[T]) -> T:
    try:
        return await asyncio.wait_for(work, PATIENCE)
    except TimeoutError:
        raise Verifying(jobs.VERIFYING) from None


class Starts:
    def __init__(self, state: State, checks: Checks, endings: Endings, dossiers: Dossiers) -> None:
        self._state, self._catalogue = state, state.catalogue
        self._checks, self._endings, self._dossiers = checks, endings, dossiers

    async def find(self, call: Find) -> Found:
        series, source = self._known(call.claim, call.name), None
        if call.source:
            with suppress(Refused):
                source = lookup.series_of(self._catalogue, call.claim.uid, call.source)
        kin = self._catalogue.of_job_or_name(call.claim, call.name)
        return Found(series, source, [each.key for each in kin if jobs.has_run(each)])

    def _known(self, claim: Claim, name: str) -> Series | None:
        return self._catalogue.of_job(claim.identity) or (self._catalogue.named(claim.uid, name) if name else None)

    async def admit(self, call: Admit) -> None:
        series = await self._existing(call.claim, call.options, call.series)
        self._require_free(series, call.claim)
        point = None
        if series:
            point = await _briefly(self._resume_point(series))
        elif call.options.source:
            point = (await _briefly(self._source(call.claim, call.options)))[1]
        self._place(series, call.options, point, call.nodes, {})

    async def _existing(self, claim: Claim, options: Options, key: str | None) -> Series | None:
        volumes = self._state.pool(options.pool)
        if not volumes.ready and not key:
            await volumes.require_working()
        series = self._known(claim, options.name)
        if series is None and key:
            raise Unavailable(f"{self._state.name} has yet to receive the series' records")
        if series and series.pool != options.pool:
            raise Refused(f"{series.title} lives in pool {series.pool}: ask for that pool, or for another name")
        return series and self._catalogue.require_home(series)

    def _require_free(self, series: Series | None, claim: Claim) -> None:
        if series and series.claim.identity != claim.identity and (series.state == "active" or series.copy_due):
            raise Unavailable(f"the name {series.title} is in use by job {series.claim.label}")

    async def _resume_point(self, series: Series) -> Checkpoint | None:
        await self._dossiers.require_undisputed(series)
        await self._endings.closed(series)
        series = self._catalogue.series(series.key)
        point = await self._checks.resume_point(series)
        if point is None and self._state.is_behind(series):
            raise Unavailable(
                f"{series.behind} is lost, and may have checkpoints of {series.title} that no other store heard of"
            )
        return point

    async def _source(self, claim: Claim, options: Options) -> tuple[Series, Checkpoint]:
        assert options.source
        try:
            series = lookup.series_of(self._catalogue, claim.uid, options.source)
            if series.pool != options.pool:
                raise Refused(f"{series.title} lives in pool {series.pool}: ask for that pool")
            await self._dossiers.require_undisputed(series)
            await self._endings.closed(series)
            if options.source.number is None:
                await self._checks.resume_point(series)
            _, checkpoint = await lookup.checkpoint_of(self._catalogue, self._checks, claim.uid, options.source)
            checkpoint = await self._checks.proven(series, checkpoint, 0)
            if checkpoint.state == "bad" or not checkpoint.verified:
                raise Refused(f"{checkpoint.ref(series)} fails its checks: {checkpoint.detail}")
        except Refused as error:
            raise Refused(f"--checkpoint-from: {error}") from None
        return series, checkpoint

    def _place(
        self,
        series: Series | None,
        options: Options,
        point: Checkpoint | None,
        nodes: Sequence[str],
        unreachable: Mapping[str, Sequence[str]],
    ) -> list[str]:
        """The store for each of a run's volumes."""
        if point and len(point.volumes) > 1 and options.layout != "per-node":
            raise Refused(
                f"the checkpoint has a volume for each of {len(point.volumes)} nodes: add --checkpoint-layout=per-node"
            )
        owners = nodes if options.layout == "per-node" else nodes[:1]
        outlook = self._state.outlook(options.pool)
        if any(load.paused for load in outlook.loads.values()):
            raise Unavailable(f"an administrator has paused pool {options.pool}")
        choices = stores.origins(outlook, point, len(owners))
        newcomer = series is None or series.run is None
        far = [unreachable.get(node, ()) for node in owners]
        return stores.place(outlook, choices, options.size, newcomer, far, self._state.name)

    async def begin(self, call: Begin) -> Series:
        claim, options = call.claim, call.options
        async with self._state.locks((claim.uid, options.name or claim.identity)):
            series = await self._existing(claim, options, call.series) or await self._create(call)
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
                return series

    async def _create(self, call: Begin) -> Series:
        claim, options = call.claim, call.options
        series = Series(
            key=secrets.token_hex(6),
            claim=claim,
            options=options,
            created=time.time(),
            size=options.size,
            home=self._state.name,
        )
        parent, source = await _briefly(self._source(claim, options)) if options.source else (None, None)
        self._place(None, options, source, call.nodes, {})
        if parent is None or source is None:
            return self._catalogue.put(series)
        # The series keeps a clone of its source, which retention may remove before this job has run.
        outlook = self._state.outlook(series.pool)
        holders = [
            outlook.source(each, self._state.name) for each in stores.origins(outlook, source, len(source.volumes))
        ]
        seed = Checkpoint(
            series=series.key,
            number=SEED,
            epoch=0,
            time=source.time,
            volumes=volume_names(series, "from", len(holders)),
            stores=tuple((each,) for each in holders),
            ranked=source.ranked,
            reason="from",
            state="good",
            origin=source.ref(parent),
            size=source.size,
            files=source.files,
            changed=0,
            verified=source.verified,
            verify_seconds=source.verify_seconds,
        )
        with self._checks.kept(parent, source):
            origins = list(zip(holders, source.volumes, strict=True))
            async with capturing(self._state, series, seed.volumes, origins, live=False) as take:
                await take(seed)
                with self._catalogue.together():
                    self._catalogue.put(series)
                    self._catalogue.add(seed)
        return series

    def _plan(self, series: Series, call: Begin, point: Checkpoint | None) -> tuple[Run, list[tuple[str, Clone]]]:
        holders = self._place(series, call.options, point, call.nodes, call.unreachable)
        names = volume_names(series, f"run{series.epoch + 1}", len(holders))
        origins = point.volumes if point else ()
        peers = []
        if point and call.options.layout == "per-node":
            outlook, far = (
                self._state.outlook(series.pool),
                [each for node in call.unreachable.values() for each in node],
            )
            chosen = stores.place(outlook, stores.origins(outlook, point, len(origins)), 0, False, [far] * len(origins))
            stem = f"job{series.claim.label}-peer"
            peers = [Volume(drawn(f"{stem}{rank}"), str(uuid.uuid4()), "", store) for rank, store in enumerate(chosen)]
        run = Run(
            epoch=series.epoch + 1,
            job=call.claim.label,
            restarts=call.restarts,
            partition=call.partition,
            nodes=call.nodes,
            volumes=tuple(
                Volume(name, str(uuid.uuid4()), call.nodes[rank], holders[rank]) for rank, name in enumerate(names)
            ),
            peers=tuple(peers),
            started=time.time(),
            launched=call.launched,
            term=series.term,
            restored=point.number if point else None,
            restored_ref=point.origin or point.ref(series) if point else "",
            restored_time=point.time if point else 0,
        )
        clones = []
        for rank, each in enumerate(run.volumes):
            origin, labels = next(iter(origins[rank:]), None), tags.of_run(series, run, rank)
            clone = Clone(
                name=each.name, origin=origin, size=series.size, uuid=each.uuid, nodes=(each.node,), tags=labels
            )
            clones.append((each.store, clone))
        for origin, each in zip(origins, peers, strict=False):
            clones.append((each.store, Clone(name=each.name, origin=origin, size=0, uuid=each.uuid, nodes=call.nodes)))
        return run, clones

    async def _next_run(self, series: Series, call: Begin) -> Series:
        point = await _briefly(self._resume_point(series))
        takeover: dict[str, object] = {}
        if series.claim.identity != call.claim.identity:
            takeover = {"detour": Detour(), "progress": Progress(), "fruitful_epoch": series.epoch}
        size = call.options.size if takeover and call.options.size_fixed else max(series.size, call.options.size)
        series = replace(series, claim=call.claim, options=call.options, size=size)
        run, clones = self._plan(series, call, point)
        with ExitStack() as leases:
            try:
                if point:
                    leases.enter_context(self._checks.kept(series, point))
            except Gone:
                raise Unavailable("the checkpoint to resume from was removed just now") from None
            async with provided(self._state, series, clones, newcomer=series.run is None) as sizes:
                with self._catalogue.together():
                    series = self._catalogue.change(
                        series.key,
                        claim=call.claim,
                        options=call.options,
                        size=max(sizes[each.name] for each in run.volumes),
                        run=run,
                        deputy=stores.deputy(self._state.outlook(series.pool), series),
                        **Endings.REOPENED,
                        **takeover,
                    )
                    self._announce(series, run)
                await self._dossiers.spread(series.key, {store for store, _ in clones})
        return series

    def _announce(self, series: Series, run: Run) -> None:
        outlook = self._state.outlook(series.pool)
        for each in self._catalogue.checkpoints(series.key):
            # From here on the job's work descends from an older one, so this must never be resumed from.
            if (
                run.restored is not None
                and each.number > run.restored
                and each.state in ("good", "checking")
                and not each.deleted
            ):
                self._checks.turn_down(
                    each,
                    outlook.stranded(each) or "it was out of reach",
                    never_whole=True,
                    audience="owner",
                    overtaken=True,
                )
        origin = f"from {run.restored_ref}" if run.restored_ref else "with an empty volume"
        where = run.node + (f" and {len(run.nodes) - 1} more" if len(run.nodes) > 1 else "")
        self._catalogue.note(
            series, "started", f"run {run.epoch} of job {run.job} starts on {where} in {run.partition}, {origin}"
        )

    async def prepare(self, call: Prepare) -> str:
        series = self._catalogue.at_epoch(call.series, call.epoch)
        point = await self._resume_point(series)
        return point.ref(series) if point else ""
