"""What a host has heard of the stores, and what follows for a pool."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from checkpoint_pool.config import Config, Pool
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.load import Load
from checkpoint_pool.model.series import Checkpoint
from checkpoint_pool.rules import capacity


@dataclass(frozen=True)
class Outlook:
    """A pool's stores as one host sees them."""

    name: str
    pool: Pool
    loads: Mapping[str, Load]
    """Of each store. One that is out of reach has that as its problem."""
    lost: frozenset[str]
    """Those that have not served for the pool's `lost_after`."""
    domain: Callable[[str], str]

    def is_up(self, store: str) -> bool:
        return store in self.loads and not self.loads[store].problem

    def is_lost(self, store: str) -> bool:
        return store in self.lost or store not in self.loads

    def is_draining(self, store: str) -> bool:
        return store in self.loads and self.loads[store].draining

    def is_staying(self, store: str) -> bool:
        return not self.is_lost(store) and not self.is_draining(store)

    def problem(self, store: str) -> str:
        return self.loads[store].problem if store in self.loads else f"{store} is no longer in pool {self.name}"

    @property
    def open(self) -> list[str]:
        """Those that take copies, the emptiest first."""
        found = [name for name, load in self.loads.items() if not (load.problem or load.draining)]
        return sorted((name for name in found if not capacity.is_pressed(self.loads[name])), key=self.burden)

    def burden(self, store: str) -> float:
        load = self.loads[store]
        return -(load.capacity - load.used) / (1 + load.volumes)

    def copies(self, checkpoint: Checkpoint) -> int:
        """In how many failure domains all of it is."""
        return min(
            len({self.domain(each) for each in stores if not self.is_lost(each)}) for stores in checkpoint.stores
        )

    def hindrance(self) -> str:
        """Why a second copy is not worth waiting for."""
        why = {
            store: self.problem(store)
            if self.is_lost(store)
            else f"{store} is {'being drained' if load.draining else 'nearly full'}"
            for store, load in self.loads.items()
            if self.is_lost(store) or load.draining or capacity.is_pressed(load)
        }
        return "; ".join(why.values()) if len({self.domain(each) for each in self.loads.keys() - why}) < 2 else ""

    def stranded(self, checkpoint: Checkpoint) -> str:
        """Why a checkpoint is not worth waiting for. With one copy, no older one is any safer."""
        for stores in checkpoint.stores if self.pool.copies > 1 else ():
            if all(map(self.is_lost, stores)):
                return f"it was not copied before {' or '.join(stores) or 'its store'} was lost"
        return ""

    def source(self, stores: Sequence[str], first: str = "") -> str:
        """One of these from which a volume can be read."""
        for store in sorted(stores, key=lambda each: each != first):
            if self.is_up(store):
                return store
        raise Unavailable("; ".join(map(self.problem, stores)) or "a part of the checkpoint is on no store")


class Sightings:
    """What was last heard of each store. `now` is monotonic seconds."""

    def __init__(self, config: Config, now: float) -> None:
        self._config, self._began = config, now
        self._loads: dict[str, Mapping[str, Load]] = {}
        self.problems = {store: f"{store} has not answered yet" for store in config.serving_stores}
        self._served: dict[tuple[str, str], float] = {}

    def heard(self, store: str, loads: Mapping[str, Load], now: float) -> None:
        self._loads[store] = loads
        self.problems.pop(store, None)
        self._served |= {(store, pool): now for pool, load in loads.items() if not load.problem}

    def missed(self, store: str, problem: str) -> None:
        self.problems[store] = problem

    def burden(self, store: str, pool: str, size: int) -> None:
        """Until it is heard again, so that jobs that start together are spread."""
        if load := self._loads.get(store, {}).get(pool):
            heavier = replace(load, volumes=load.volumes + 1, promised=load.promised + size)
            self._loads[store] = {**self._loads[store], pool: heavier}

    def silence(self, store: str, pool: str, now: float) -> float:
        return now - self._served.get((store, pool), self._began)

    def give_up(self, store: str, pool: str) -> None:
        self._served[store, pool] = float("-inf")

    def _load(self, store: str, pool: str) -> Load:
        load = self._loads.get(store, {}).get(pool, Load(problem=f"the configuration on {store} has no pool {pool}"))
        return replace(load, problem=self.problems[store]) if store in self.problems else load

    def outlook(self, name: str, now: float) -> Outlook:
        pool = self._config.pool(name)
        loads = {store: self._load(store, name) for store in pool.stores}
        silent = {store: self.silence(store, name, now) for store in loads if loads[store].problem}
        lost = frozenset(store for store, seconds in silent.items() if seconds >= pool.lost_after)
        return Outlook(name, pool, loads, lost, self._config.domain)
