"""Which store gets a volume, and where each checkpoint's copies belong."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from checkpoint_pool.config import Config, Pool
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.load import Load
from checkpoint_pool.model.series import Checkpoint, Run, Series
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


def origins(outlook: Outlook, point: Checkpoint | None, ranks: int) -> list[Sequence[str]]:
    """For each rank, the stores that could make its volume. One that the checkpoint lacks starts empty anywhere."""
    known = [[each for each in stores if each not in point.unverified] for stores in point.stores] if point else []
    return [*known, *[outlook.pool.stores] * ranks][:ranks]


def place(
    outlook: Outlook,
    choices: Sequence[Sequence[str]],
    size: int,
    newcomer: bool,
    unreachable: Sequence[Collection[str]],
    first: str = "",
) -> list[str]:
    """A store for each volume of a run, from its `choices`, spread as evenly as they allow.

    `unreachable` has, for each volume, a mention of a store for every node that needs it and has no path there.
    """
    chosen: list[str] = []
    taken: Counter[str] = Counter()
    for stores, far in zip(choices, unreachable, strict=True):
        why = {store: _obstacle(outlook, store, size * (taken[store] + 1), newcomer) for store in stores}
        usable = [store for store in stores if not why[store]]
        if not usable:
            raise Unavailable("; ".join(filter(None, why.values())) or "a part of the checkpoint is on no store")
        misses = Counter(far)
        chosen.append(min(usable, key=lambda each: (misses[each], taken[each], each != first, outlook.burden(each))))
        taken[chosen[-1]] += 1
    return chosen


def _obstacle(outlook: Outlook, store: str, size: int, newcomer: bool) -> str | None:
    if not outlook.is_up(store):
        return outlook.problem(store)
    if outlook.is_draining(store) and (newcomer or outlook.open):
        return f"{store} is being drained"
    if why := capacity.obstacle(outlook.loads[store], outlook.pool, size, newcomer):
        return f"pool {outlook.name} has no room{' for a new series' * newcomer} on {store}: {why}"
    return None


def deputy(outlook: Outlook, series: Series) -> str:
    """One that is lost keeps its place until there is another, since it may have taken over."""
    if outlook.pool.copies < 2:
        return ""
    present = series.deputy
    suits = present in outlook.loads and outlook.domain(present) != outlook.domain(series.home)
    if suits and outlook.is_staying(present):
        return present
    others = [each for each in outlook.open if outlook.domain(each) != outlook.domain(series.home)]
    return next(iter(others), present if suits and not outlook.is_draining(present) else "")


def heir(outlook: Outlook, series: Series, checkpoints: Sequence[Checkpoint]) -> str | None:
    """The store to which a home that is being drained can hand a series now."""
    if (series.run and series.run.state != "closed") or any(each.size is None for each in checkpoints):
        return None
    holders = involved(series, checkpoints)
    return min(outlook.open, key=lambda each: (each != series.deputy, each not in holders), default=None)


@dataclass(frozen=True)
class Move:
    checkpoint: Checkpoint
    rank: int
    store: str
    adds: bool
    """Otherwise the store's copy is dropped."""


def wanted_copies(pool: Pool, checkpoint: Checkpoint) -> int:
    return pool.copies if checkpoint.state in ("good", "checking") and not checkpoint.deleted else 1


def next_moves(
    outlook: Outlook, series: Series, checkpoints: Sequence[Checkpoint], but: Collection[int] = ()
) -> list[Move]:
    """For one checkpoint. The newest is copied first, since a job would resume from it, and dropping comes last."""
    ready = [each for each in reversed(checkpoints) if each.size is not None and each.number not in but]
    ready.sort(key=lambda each: each.state != "good")
    for plan in (_addition, removal):
        for checkpoint in ready:
            moves = [plan(outlook, series, checkpoints, checkpoint, rank) for rank in range(len(checkpoint.volumes))]
            if any(moves):
                return [move for move in moves if move]
    return []


def _addition(
    outlook: Outlook, series: Series, checkpoints: Sequence[Checkpoint], checkpoint: Checkpoint, rank: int
) -> Move | None:
    stores = checkpoint.stores[rank]
    domains = {outlook.domain(each) for each in stores if outlook.is_staying(each)}
    if len(domains) >= wanted_copies(outlook.pool, checkpoint) or not any(map(outlook.is_up, stores)):
        return None
    # Where its neighbours are, only the difference needs sending and keeping.
    kin = Counter(store for each in checkpoints for group in each.stores[rank : rank + 1] for store in group)
    targets = [each for each in outlook.open if each not in stores and outlook.domain(each) not in domains]
    targets.sort(key=lambda each: (not kin[each], each not in (series.home, series.deputy)))
    return Move(checkpoint, rank, targets[0], adds=True) if targets else None


def removal(
    outlook: Outlook, series: Series, checkpoints: Sequence[Checkpoint], checkpoint: Checkpoint, rank: int
) -> Move | None:
    stores = checkpoint.stores[rank]
    for store in sorted(filter(outlook.is_up, stores), key=lambda each: each in (series.home, series.deputy)):
        # What a run saves next is sent as its difference from this one.
        shared = [each for each in checkpoints if any(store in s and len(s) > 1 for s in each.stores[rank : rank + 1])]
        if held_for_run(series.run, store) and shared[-1:] == [checkpoint]:
            continue
        rest = {
            outlook.domain(each)
            for each in stores
            if each != store and outlook.is_up(each) and outlook.is_staying(each)
        }
        if len(rest) >= (1 if outlook.is_draining(store) else outlook.pool.copies):
            return Move(checkpoint, rank, store, adds=False)
    return None


def bases(checkpoints: Sequence[Checkpoint], move: Move, source: str) -> list[str]:
    """The same rank's volumes that both stores have, the nearest first."""
    shared = [
        each
        for each in checkpoints
        if move.rank < len(each.volumes)
        and {source, move.store} <= set(each.stores[move.rank])
        and each.state == "good"
    ]
    shared.sort(key=lambda each: abs(each.number - move.checkpoint.number))
    return [each.volumes[move.rank] for each in shared[:8]]


def held_for_run(run: Run | None, store: str) -> set[str]:
    """Once a run is closed, its volumes are garbage or have become its last state."""
    if run is None or run.state == "closed":
        return set()
    return {each.name for each in (*run.volumes, *(run.peers if run.state == "live" else ())) if each.store == store}


def involved(series: Series, checkpoints: Iterable[Checkpoint]) -> set[str]:
    """The stores that keep a series' records."""
    run = series.run
    running = {each.store for each in (*run.volumes, *run.peers)} if run and run.state != "closed" else set()
    holding = {store for each in checkpoints for stores in each.stores for store in stores}
    return {series.home, series.deputy, *running, *holding} - {""}
