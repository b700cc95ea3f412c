"""Which checkpoints stay, and for how long."""

from collections.abc import Sequence

from checkpoint_pool.model.limits import MOST_KEPT
from checkpoint_pool.model.series import Checkpoint, Series
from checkpoint_pool.model.units import DAY

KEPT_MISFIRES = 3
"""Automatic snapshots that turned out to hold a truncated file. A broken writer makes them without end."""
AUTOMATIC = ("settled", "marker", "signal")


def surplus(series: Series, checkpoints: Sequence[Checkpoint], copies: int = 1) -> list[Checkpoint]:
    """What retention removes from `checkpoints`, which are in order of number."""
    keep = series.options.keep
    present = [each for each in checkpoints if each.deleted is None]
    good = [each for each in present if each.state == "good" and not each.minor]
    minor = [each for each in present if each.state == "good" and each.minor]
    misfires = [
        each for each in present if each.state == "passed-over" and each.reason in AUTOMATIC and not each.overtaken
    ]
    spaced: list[Checkpoint] = []
    if keep.every:
        # The first of each period is known as soon as it is taken, so the choice never changes later.
        firsts = {(each.time - series.created) // keep.every: each for each in reversed(good)}
        spaced = list(firsts.values())[:MOST_KEPT]
    # Until a newer one has its second copy, this is what survives the loss of a store.
    sound = [each for each in present if each.state == "good"]
    copied = [each for each in sound if min(map(len, each.stores)) >= copies][-1:]
    # Any that has lost a copy may be the last whole one, since parts of the newer ones may have gone with it.
    mending = [each for each in sound if each.mending and all(each.number > safe.number for safe in copied)]
    kept = {each.number for each in spaced + copied + mending}
    # One that is only partly copied, or was made on another store, may be all that survives the loss of this one.
    for store in {store for each in sound for stores in each.stores for store in stores} if copies > 1 else ():
        kept.update([each.number for each in sound if all(set(stores) - {store} for stores in each.stores)][-1:])
    old = good[: -keep.last] + minor[: -keep.last] + misfires[:-KEPT_MISFIRES]
    return [each for each in old if not each.pinned and each.number not in kept]


def next_duty(series: Series) -> float | None:
    """When the series is next announced, expired or purged. For a deleted one, `expires` is the purge."""
    if series.state == "active" or series.copy_due or series.expires is None:
        return None
    if series.state == "ended" and not series.expiry_announced:
        return series.expires - min(3 * DAY, (series.expires - (series.ended or 0)) / 2)
    return series.expires
