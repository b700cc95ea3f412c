"""What the parts of a store share."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from checkpoint_pool.adapters import tasks
from checkpoint_pool.config import Config
from checkpoint_pool.errors import Refused
from checkpoint_pool.model.load import Load
from checkpoint_pool.model.series import Series
from checkpoint_pool.rpc.client import Cluster, Itself, Peer
from checkpoint_pool.rpc.holder_calls import Order
from checkpoint_pool.rules.outlook import Outlook, Sightings
from checkpoint_pool.rules.trust import Trust
from checkpoint_pool.store.catalogue import Catalogue
from checkpoint_pool.store.exports import Exports
from checkpoint_pool.store.volumes import Volumes, drawn


@dataclass(frozen=True)
class State:
    name: str
    config: Config
    catalogue: Catalogue
    exports: Exports
    pools: dict[str, Volumes]
    cluster: Cluster
    itself: Itself
    sightings: Sightings
    trust: Trust
    wake: Callable[[], None]
    """Starts a sweep soon."""
    locks: tasks.Locks = field(default_factory=tasks.Locks)
    caught_up: set[str] = field(default_factory=set)
    """The stores that have sent all that they owed, since they last came within reach."""
    switches: dict[str, str] = field(default_factory=dict)
    """Which pools are `paused/` or `draining/`."""

    def pool(self, name: str) -> Volumes:
        if name not in self.pools:
            raise Refused(f"the configuration on {self.name} gives it no pool {name!r}: make it the same everywhere")
        return self.pools[name]

    def volumes(self, series: Series) -> Volumes:
        return self.pool(series.pool)

    def store(self, name: str) -> Peer:
        return self.itself if name == self.name else self.cluster.store(name)

    def order(self, series: Series) -> Order:
        return Order(self.name, series.key)

    def is_heard(self, store: str) -> bool:
        return store in self.cluster.stores and store not in self.sightings.problems

    def is_behind(self, series: Series) -> bool:
        """Whether a lost home may yet return with what these records lack. Until then, time removes nothing."""
        return series.pool in self.config.pools and series.behind in self.config.pools[series.pool].stores

    def load(self, pool: str) -> Load:
        running, promised = self.exports.running[pool], self.exports.promised[pool]
        switches = {name: f"{name}/{pool}" in self.switches for name in ("paused", "draining")}
        return replace(self.pool(pool).load, volumes=running, promised=promised, **switches)

    def loads(self) -> dict[str, Load]:
        return {pool: self.load(pool) for pool in self.pools}

    def outlook(self, pool: str) -> Outlook:
        self.sightings.heard(self.name, self.loads(), time.monotonic())
        return self.sightings.outlook(pool, time.monotonic())


def volume_names(series: Series, what: str, ranks: int) -> tuple[str, ...]:
    """They tell something to whoever reads `lvs`."""
    stem = f"job{series.claim.label}-{what}"
    return tuple(drawn(f"{stem}-r{rank}" if ranks > 1 else stem) for rank in range(ranks))
