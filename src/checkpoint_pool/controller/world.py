"""What the parts of the controller share."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from checkpoint_pool.adapters import tasks
from checkpoint_pool.adapters.slurm import Slurm
from checkpoint_pool.config import Config
from checkpoint_pool.controller.agents import Agents
from checkpoint_pool.model.probe import Probe
from checkpoint_pool.model.series import Audience, Series
from checkpoint_pool.model.slurm import Node
from checkpoint_pool.rpc.agent_calls import Reach
from checkpoint_pool.rpc.client import Cluster, Peer, outcomes
from checkpoint_pool.rpc.link import HEARTBEAT
from checkpoint_pool.rpc.store_calls import Note
from checkpoint_pool.rules.outlook import Outlook, Sightings


@dataclass
class World:
    config: Config
    cluster: Cluster
    slurm: Slurm
    agents: Agents
    sightings: Sightings
    wake: Callable[[], None] = lambda: None
    """Starts the next comparison of Slurm and the stores now."""
    series: dict[str, list[Series]] = field(default_factory=dict)
    """By store, as each last reported them."""
    footprints: dict[str, dict[str, list[tuple[int, str, int]]]] = field(default_factory=dict)
    """By store and pool."""
    _listing: tasks.Shared[dict[str, Node]] = field(default_factory=tasks.Shared)
    _nodes: tuple[float, dict[str, Node]] | None = None

    def store(self, series: Series) -> Peer:
        return self.cluster.store(series.home)

    def outlook(self, pool: str) -> Outlook:
        return self.sightings.outlook(pool, time.monotonic())

    async def unreachable(self, pool: str, nodes: Iterable[str]) -> dict[str, list[str]]:
        """By node, the stores to which it has no path. It matters only where there is a choice."""
        outlook = self.outlook(pool)
        call = Reach(tuple(filter(outlook.is_up, outlook.loads)))
        heard = [node for node in nodes if len(call.stores) > 1 and self.agents.silence(node) < 2 * HEARTBEAT]
        found = await outcomes({node: self.agents.ask(node, call) for node in heard})
        return {node: stores for node, stores in found.items() if isinstance(stores, list) and stores}

    async def note(
        self, series: Series, kind: str, text: str, audience: Audience = "story", probe: Probe | None = None
    ) -> None:
        await self.store(series).ask(Note(series.key, series.epoch, kind, text, audience, probe))

    async def nodes(self) -> dict[str, Node]:
        """Many recoveries at once share one listing."""
        if self._nodes is None or time.monotonic() - self._nodes[0] > 1:
            self._nodes = (time.monotonic(), await self._listing.result("sinfo", self.slurm.nodes))
        return self._nodes[1]

    def nodes_changed(self) -> None:
        self._nodes = None
