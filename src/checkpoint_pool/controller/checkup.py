"""Has every host examined for `sckpt doctor`."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from checkpoint_pool.adapters import tasks
from checkpoint_pool.adapters.slurm import Slurm
from checkpoint_pool.config import Config
from checkpoint_pool.controller import leaks, trials
from checkpoint_pool.controller.agents import Agents
from checkpoint_pool.errors import Failure
from checkpoint_pool.examination.host import Examiner
from checkpoint_pool.model.checkup import Brief, Checkup, Facts, Finding, Role
from checkpoint_pool.model.load import Load
from checkpoint_pool.model.slurm import Node
from checkpoint_pool.rpc.client import Cluster, outcomes
from checkpoint_pool.rpc.health_calls import CheckAll, Clock, Inspect
from checkpoint_pool.rpc.holder_calls import Ping
from checkpoint_pool.rpc.tls import ClusterKey
from checkpoint_pool.rpc.wire import Call
from checkpoint_pool.rules import cluster_findings, host_findings

AT_ONCE = 64
_SETTINGS = {
    *("prolog", "epilog", "prologslurmctld", "epilogslurmctld", "prologflags"),
    *("plugstackconfig", "slurm_conf", "unkillablesteptimeout", "jobrequeue"),
}

Ask = Callable[[Call[Any]], Awaitable[Any]]


class Checkups:
    def __init__(self, host: str, config: Config, key: ClusterKey, agents: Agents) -> None:
        self._round = partial(Round, host, "controller", config, key, agents)
        self._running: tasks.Shared[Checkup] = tasks.Shared()

    async def check_all(self, call: CheckAll) -> Checkup:
        return await self._running.result("checkup", lambda: self._round().run())


class Round:
    """Without `agents`, it examines what a host can by itself: its own state, Slurm and the stores."""

    def __init__(self, host: str, role: Role, config: Config, key: ClusterKey, agents: Agents | None) -> None:
        self._host, self._role, self._config, self._agents = host, role, config, agents
        self._cluster, self._examiner = Cluster(config, key), Examiner(host, config, key)
        self._findings: list[Finding] = []
        self._facts: list[Facts] = []
        self._settings: dict[str, list[str]] = {}
        self._turns = asyncio.Semaphore(AT_ONCE)

    async def run(self) -> Checkup:
        config = self._config
        nodes, loads = await asyncio.gather(self._read_slurm(), self._read_stores())
        wanted = {node.name: cluster_findings.pools_of(node, config) for node in nodes}

        def stores_of(pools: list[str]) -> tuple[str, ...]:
            return tuple(store for store in loads if any(store in config.pools[each].stores for each in pools))

        role = "node" if self._role == "login" and wanted.get(self._host) else self._role
        reached = stores_of(wanted.get(self._host) or list(config.pools)) if role == "node" else ()
        own = await self._examiner.inspect(Inspect(Brief(role, self._settings, reached)))
        visits = []
        for store in loads:
            partners = stores_of([name for name, pool in config.pools.items() if store in pool.stores])
            brief = Brief("store", stores=tuple(each for each in partners if each != store))
            visits.append(self._visit(store, "store", self._cluster.store(store).ask, brief))
        if agents := self._agents:
            expected = {node.name for node in nodes if wanted[node.name] and cluster_findings.is_expected(node)}
            for name in expected.union(agents.connected()):
                pools = wanted.get(name, [])
                brief = Brief("node" if pools else "login", self._settings, stores_of(pools))
                visits.append(self._visit(name, "agent", partial(agents.ask, name), brief))
        await asyncio.gather(*visits)
        for facts in (own, *self._facts):
            self._findings += host_findings.of_host(facts, own, config)
        if self._agents:
            self._findings += await leaks.find(self._cluster, self._agents)
            self._findings += await trials.run(config, self._cluster, self._agents, loads, self._facts)
        hosts = sorted({each.host for each in (own, *self._facts)})
        return Checkup(hosts, cluster_findings.merged(self._findings))

    async def _read_slurm(self) -> list[Node]:
        if self._role == "store":
            return []
        slurm = Slurm()  # The service's own remembers the settings for minutes.
        try:
            shown, partitions, nodes = await slurm.settings(), await slurm.partitions(), await slurm.nodes()
        except Failure as failure:
            problem = f"Slurm does not answer, so its settings and the nodes' paths are unchecked: {failure}"
            self._findings.append(Finding("slurm", problem, "See: systemctl status slurmctld munge", (self._host,)))
            return []
        for name, value in shown.items():
            if (key := name.partition("[")[0].lower()) in _SETTINGS and value.strip() not in ("", "(null)"):
                self._settings.setdefault(key, []).append(value.strip())
        self._findings += cluster_findings.of_slurm(self._settings, partitions, self._config)
        return list(nodes.values())

    async def _read_stores(self) -> dict[str, dict[str, Load]]:
        """Of those that answer."""
        loads = {}
        for store, reply in (
            await outcomes({name: each.ask(Ping()) for name, each in self._cluster.stores.items()})
        ).items():
            if isinstance(reply, Failure):
                self._findings.append(unanswered(store, "store", reply))
                continue
            loads[store] = {name: load for name, load in reply.loads.items() if name in self._config.pools}
            for name, load in loads[store].items():
                self._findings += cluster_findings.of_share(name, store, load, self._config)
        return loads

    async def _visit(self, host: str, service: str, ask: Ask, brief: Brief) -> None:
        async with self._turns:
            try:
                sent, theirs, received = time.time(), await ask(Clock()), time.time()
                self._facts.append(await ask(Inspect(brief)))
            except Failure as failure:
                return self._findings.append(unanswered(host, service, failure))
        limit = self._config.acceptance.clock_skew
        self._findings += cluster_findings.of_clock(host, self._host, sent, theirs, received, limit)


def unanswered(host: str, service: str, failure: Failure) -> Finding:
    """It leaves the host's name out of the text, so that many are reported as one."""
    problem = str(failure).replace(f"sckpt-agent on {host}", "sckpt-agent")
    role = "node" if service == "agent" else service
    fix = f"Run `sckpt doctor` there, or `sckpt install {role}` if it has no sckpt-{service}"
    return Finding(service, problem, fix, (host,))
