"""Gathers the cluster's status. It asks nothing of Slurm, nor of an agent whose node has had no recent run."""

import asyncio
import time
from collections import deque

from msgspec.structs import replace

from checkpoint_pool.controller.alerts import Alerts
from checkpoint_pool.controller.metrics import Exporter
from checkpoint_pool.controller.starts import Starts
from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.model.load import Load
from checkpoint_pool.model.series import Series
from checkpoint_pool.model.status import JobStatus, Link, Paths, PoolStatus, Share, Status
from checkpoint_pool.model.units import HOUR, MINUTE
from checkpoint_pool.rpc.client import outcomes
from checkpoint_pool.rpc.health_calls import NodePulse, Overview, StorePulse, StoreVitals
from checkpoint_pool.rules import metrics, paths
from checkpoint_pool.rules.tally import Tally

PERIOD = 10
WARM_UP = 2
"""The first survey of the stores, and most agents, arrive within this time."""
AT_ONCE = 500


class Health:
    def __init__(self, world: World, starts: Starts) -> None:
        self._world, self._starts, config = world, starts, world.config
        self._alerts, self._exporter, self._tally = Alerts(config), Exporter(config), Tally(config.pools)
        self._paths = [
            Paths(store=name, fabric=each) for name in config.serving_stores for each in config.stores[name].fabrics
        ]
        self._down: dict[str, list[str]] = {}
        self._vitals: dict[str, StoreVitals] = {}
        self._usage: dict[tuple[str, str], deque[tuple[float, int]]] = {}
        self._status: Status | None = None

    def series_of(self, job: str) -> str | None:
        return next((each.key for each in self._active() if each.claim.label == job), None)

    async def overview(self, call: Overview) -> Status:
        if self._status is None:
            raise Unavailable("the controller has only just started: try again in a few seconds")
        jobs = [self._job(each) for each in self._active() if call.uid in (0, each.claim.uid)]
        # However many users ask, it is worked out once a second.
        if not 0 <= time.time() - self._status.time < 1:
            self._status = replace(self._describe(), alerts=self._status.alerts)
        return replace(self._status, jobs=jobs)

    async def step(self) -> float:
        if self._status is None:
            await asyncio.sleep(WARM_UP)
            self._status = self._describe()
        await asyncio.gather(self._ask_stores(), self._ask_nodes())
        self._note_usage()
        status = self._describe()
        samples = list(metrics.samples(status, self._world.config))
        self._status = replace(status, alerts=self._alerts.review(samples))
        self._exporter.publish(samples, status.timings)
        return PERIOD

    async def _ask_stores(self) -> None:
        stores = self._world.cluster.stores
        found = await outcomes(
            {name: stores[name].ask(StorePulse()) for name in stores.keys() - self._world.sightings.problems.keys()}
        )
        for name, vitals in found.items():
            if not isinstance(vitals, Failure):
                self._tally.add(vitals.timings)
                links = [_with_load(each, vitals.time, self._vitals.get(name)) for each in vitals.links]
                self._vitals[name] = replace(vitals, links=links)

    async def _ask_nodes(self) -> None:
        agents, reports, down = self._world.agents, list[Paths](), dict[str, list[str]]()
        runs = (each.run for listed in self._world.series.values() for each in listed if each.run)
        nodes = sorted({node for run in runs for node in run.nodes} & set(agents.connected()))
        for at in range(0, len(nodes), AT_ONCE):
            found = await outcomes({node: agents.ask(node, NodePulse()) for node in nodes[at : at + AT_ONCE]})
            for node, vitals in found.items():
                if not isinstance(vitals, Failure):
                    self._tally.add(vitals.timings)
                    reports += vitals.paths
                    for series, names in vitals.down.items():
                        down.setdefault(series, []).extend(f"{node}>{name}" for name in names)
        self._paths, self._down = paths.summed(self._paths, reports), down

    def _note_usage(self) -> None:
        for pool in self._world.config.pools:
            for store, load in self._world.outlook(pool).loads.items():
                if not load.problem:
                    usage = self._usage.setdefault((pool, store), deque(maxlen=HOUR // PERIOD))
                    usage.append((time.monotonic(), load.used))

    def _share(self, pool: str, store: str, load: Load, lost: bool) -> Share:
        usage = self._usage.get((pool, store)) or deque([(0.0, 0)])
        (began, before), (ended, after) = usage[0], usage[-1]
        growth = (after - before) / (ended - began) if ended - began >= MINUTE else None
        return Share(store=store, load=load, lost=lost, growth=growth)

    def _active(self) -> list[Series]:
        return [each for listed in self._world.series.values() for each in listed if each.state == "active"]

    def _job(self, series: Series) -> JobStatus:
        run = series.run if series.run and series.run.state == "live" else None
        return JobStatus(
            job=series.claim.label,
            uid=series.claim.uid,
            pool=series.pool,
            series=series.key,
            running=run is not None,
            nodes=run.nodes if run else (),
            checkpoint_age=max(time.time() - (run.last_checkpoint or run.started), 0) if run else None,
            paths_down=tuple(self._down.get(series.key, ())),
        )

    def _pool(self, name: str, jobs: list[JobStatus]) -> PoolStatus:
        outlook, running = self._world.outlook(name), {each.job for each in jobs if each.running}
        waiting = {each.job for each in jobs} | {
            job for job, each in self._starts.waiting.items() if each.hook.options.get("pool", "").strip() == name
        }
        # A lost store's deputy counts its series now.
        homes = [self._vitals[store] for store in outlook.loads if store in self._vitals and store not in outlook.lost]
        uncopied = [each.uncopied[name] for each in homes if name in each.uncopied]
        return PoolStatus(
            name=name,
            shares=[self._share(name, store, load, store in outlook.lost) for store, load in outlook.loads.items()],
            running=len(running),
            waiting=len(waiting - running),
            checkpoint_age=max((each.checkpoint_age or 0 for each in jobs), default=0),
            uncopied=sum(count for count, _ in uncopied),
            copy_lag=max((lag for _, lag in uncopied), default=0),
            recoveries=sum(self._tally.of("recovery", name).counts),
        )

    def _describe(self) -> Status:
        world, jobs = self._world, [self._job(each) for each in self._active()]
        connected = len(world.agents.connected())
        return Status(
            time=time.time(),
            agents=connected,
            silent_agents=len(world.agents.silences()) - connected,
            pools=[self._pool(name, [each for each in jobs if each.pool == name]) for name in world.config.pools],
            paths=self._paths,
            links=[
                link
                for name, vitals in self._vitals.items()
                for link in vitals.links
                if name not in world.sightings.problems and link.fabric in world.config.stores[name].fabrics
            ],
            timings=self._tally.read(),
        )


def _with_load(link: Link, now: float, before: StoreVitals | None) -> Link:
    for old in before.links if before and now > before.time else ():
        if before and old.fabric == link.fabric:
            return replace(link, load=max(link.received - old.received, link.sent - old.sent, 0) / (now - before.time))
    return link
