"""What the parts of a store share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from checkpoint_pool.adapters import tasks
from checkpoint_pool.config import Config
from checkpoint_pool.errors import Refused
from checkpoint_pool.model.series import Series
from checkpoint_pool.store.catalogue import Catalogue
from checkpoint_pool.store.exports import Exports
from checkpoint_pool.store.volumes import Volumes


@dataclass(frozen=True)
class State:
    name: str
    boot: str
    config: Config
    catalogue: Catalogue
    exports: Exports
    pools: dict[str, Volumes]
    wake: Callable[[], None]
    """Starts a sweep soon."""
    locks: tasks.Locks = field(default_factory=tasks.Locks)

    def pool(self, name: str) -> Volumes:
        if name not in self.pools:
            raise Refused(f"the configuration on {self.name} gives it no pool {name!r}: make it the same everywhere")
        return self.pools[name]

    def volumes(self, series: Series) -> Volumes:
        return self.pool(series.pool)


def stem(series: Series, what: str) -> str:
    """How a series' volumes are named, for someone who reads `lvs`."""
    return f"job{series.claim.label}-{what}"
