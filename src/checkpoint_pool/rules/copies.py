"""Where each checkpoint's copies belong."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from checkpoint_pool.config import Pool
from checkpoint_pool.model.series import Checkpoint, Series
from checkpoint_pool.rules.outlook import Outlook
from checkpoint_pool.rules.stores import held_for_run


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
