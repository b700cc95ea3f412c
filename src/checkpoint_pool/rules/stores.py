"""Which stores have a part in a series: those that get its volumes, its deputy and its heir."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.series import Checkpoint, Run, Series
from checkpoint_pool.rules import capacity
from checkpoint_pool.rules.outlook import Outlook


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
