"""What a change of home means for a series' records."""

from collections.abc import Sequence

from msgspec.structs import replace

from checkpoint_pool.model.series import Checkpoint, Dossier, Series, Succession
from checkpoint_pool.rules.stores import held_for_run

REBUILT = -1
"""The term of records that were rebuilt from tags. Any others are better."""
MOST_REMEMBERED = 32
PARTIAL = "a part of it is on no store"


def succeeded(dossier: Dossier, home: str) -> Series:
    """The term follows from the revision, so that of two successors the better informed wins."""
    series, known = dossier.series, max((each.number for each in dossier.checkpoints), default=-1)
    term = max(dossier.revision, series.term) + 1
    run = series.run
    return replace(
        series,
        home=home,
        deputy=series.home if series.deputy == home else series.deputy,
        term=term,
        successions=(*series.successions, Succession(term, known, series.numbered))[-MOST_REMEMBERED:],
        run=replace(run, state="lost") if run and run.state == "live" else run,
    )


def is_unknown(checkpoint: Checkpoint, checkpoints: Sequence[Checkpoint], store: str) -> bool:
    """Whether they lack one of its volumes on `store`, or know it only as a run that was cut off."""
    sound = checkpoint.state in ("good", "checking")
    named = {volume for each in checkpoints if not (sound and each.cut_off) for volume in each.held_by(store)}
    return bool(checkpoint.held_by(store) - named)


def stand_in(checkpoints: Sequence[Checkpoint], stray: Checkpoint) -> Checkpoint | None:
    """What a new home made of a run's volumes, not knowing that the run had ended well."""
    sound = stray.state in ("good", "checking")
    return next((each for each in checkpoints if sound and each.cut_off and each.volumes == stray.volumes), None)


def strays(own: Dossier, better: Dossier, store: str) -> list[Checkpoint]:
    """The checkpoints with volumes on `store` of which the better records know nothing. The rest were removed."""
    if own.series.authority == better.series.authority:
        return []
    later = next((each for each in better.series.successions if each.term > own.series.term), None)
    known = later.known if later and own.series.term != REBUILT else -1
    # The successor may have gone by another store's older records, which lack a copy that was made here since.
    still_kept = {each.volumes for each in better.checkpoints} if later and own.revision >= later.term else set()
    running = held_for_run(better.series.run, store)
    return [
        replace(each, stores=tuple((store,) if store in stores else () for stores in each.stores))
        for each in own.checkpoints
        if (each.number > known or each.volumes in still_kept)
        and is_unknown(each, better.checkpoints, store)
        # Its other ranks are dropped by now, so it could never be read.
        and not (each.unsealed and each.held_by(store) != set(each.volumes))
        and not (each.unsealed and own.series.term == REBUILT and running & set(each.volumes))
    ]


def welcomed(series: Series, checkpoints: Sequence[Checkpoint], stray: Checkpoint) -> Checkpoint:
    """A stray as its series' home records it. It cannot overrule a run that has begun since."""
    for each in checkpoints:
        same = (each.epoch, int(each.time), each.reason) == (stray.epoch, int(stray.time), stray.reason)
        # Rebuilt records know only their own ranks' names. Two saves in one second differ in all of them.
        same &= not any(ours and theirs for ours, theirs in zip(each.volumes, stray.volumes, strict=False))
        if len(each.volumes) == len(stray.volumes) and (same or (set(each.volumes) & set(stray.volumes)) - {""}):
            return replace(
                each,
                volumes=tuple(ours or theirs for ours, theirs in zip(each.volumes, stray.volumes, strict=True)),
                stores=tuple(
                    tuple(dict.fromkeys(ours + theirs)) for ours, theirs in zip(each.stores, stray.stores, strict=True)
                ),
            )
    taken = any(each.number == stray.number for each in checkpoints)
    if series.term == REBUILT and not taken:
        return stray
    unused = stray.number > series.numbered or any(
        each.known < stray.number <= each.numbered for each in series.successions
    )
    number = stray.number if unused and not taken else series.numbered + 1
    if stray.state not in ("good", "checking"):
        return replace(stray, number=number)
    # Its number may have gone to the run that was cut off. A new one must not put it ahead of a newer checkpoint.
    # A clock may have stepped back, and a detail marks a number that no longer shows the order.
    newer = any(
        each.time > stray.time or (each.number > stray.number and not each.detail)
        for each in checkpoints
        if each.state in ("good", "checking")
    )
    if not (_has_gone_on(series, stray) or (newer and number != stray.number)):
        return replace(stray, number=number, detail=f"it was saved as {stray.ref(series)}" * (number != stray.number))
    was = "" if number == stray.number else f", as {stray.ref(series)},"
    return replace(
        stray,
        number=number,
        state="passed-over",
        overtaken=True,
        detail=f"it was saved{was} on a store that was then lost",
    )


def outdates(stray: Checkpoint, series: Series, undelete: int) -> bool:
    """Whether it shows that the series was used after the end, or the removal, that its new home knows of."""
    if not series.behind or stray.deleted or series.state == "active":
        return False
    since = series.expires - undelete if series.state == "deleted" and series.expires else series.ended
    return stray.time > (since or 0)


def _has_gone_on(series: Series, stray: Checkpoint) -> bool:
    """Two homes may each have given out an epoch, and their clocks may differ, so the term is the surest sign."""
    run = series.run
    return run is not None and (run.term == series.term > 0 or run.epoch > stray.epoch or run.started > stray.time)
