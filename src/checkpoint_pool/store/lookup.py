"""Finds what a REF names, among what the caller may see."""

import difflib

from checkpoint_pool.errors import Refused
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.model.series import Checkpoint, Series
from checkpoint_pool.rules import jobs
from checkpoint_pool.store.catalogue import Catalogue
from checkpoint_pool.store.checks import Checks


def series_of(catalogue: Catalogue, uid: int, ref: Ref, deleted: bool = False) -> Series:
    """A job id may have been used twice, and root sees everyone's names: the caller's own newest wins."""
    found = catalogue.matching(uid, ref.series) if ref.series else []
    if not found:
        titles = [each.title for each in catalogue.of_user(uid) if each.state != "deleted"]
        tasks = [title for title in titles if title.startswith(f"{ref.series}_")]
        nearest = tasks[:3] or difflib.get_close_matches(ref.series, titles[-2000:], cutoff=0.3) or titles[-3:]
        advice = f"The nearest are {', '.join(nearest)}" if nearest else "You have none yet"
        waiting = f". A job gets one when it starts: see `squeue -j {ref.series} -O Reason,Comment:200`"
        raise Refused(f"you have no series {ref.series}. {advice}{waiting if ref.series[:1].isdigit() else ''}")
    best = max(
        reversed(jobs.without_duplicates(found)), key=lambda each: (each.claim.uid == uid, each.state != "deleted")
    )
    if best.claim.uid != uid and len({each.claim.uid for each in found}) > 1 and not ref.series[0].isdigit():
        labels = ", ".join(each.claim.label for each in found)
        raise Refused(f"several users have a series {ref.series}: name one by its job ({labels})")
    if best.state == "deleted" and not deleted:
        raise Refused(f"{ref.series} has expired or was removed: `sckpt undelete {ref.series}` brings it back")
    return best


def numbered(catalogue: Catalogue, series: Series, number: int, deleted: bool = False) -> Checkpoint:
    checkpoints = catalogue.checkpoints(series.key)
    ref = f"{series.title}@{number}"
    for each in checkpoints:
        if each.number == number and each.deleted and not deleted:
            raise Refused(f"{ref} was removed: `sckpt undelete {ref}` brings it back")
        if each.number == number:
            return each
    nearest = sorted((each for each in checkpoints if not each.deleted), key=lambda c: abs(c.number - number))
    advice = f"The nearest are {', '.join(each.ref(series) for each in nearest[:3])}" if nearest else "It has none"
    raise Refused(f"there is no checkpoint {ref}. {advice}")


async def checkpoint_of(catalogue: Catalogue, checks: Checks, uid: int, ref: Ref) -> tuple[Series, Checkpoint]:
    series = series_of(catalogue, uid, ref)
    if ref.number is not None:
        return series, await checks.described(numbered(catalogue, series, ref.number))
    if newest := await checks.newest_good(series):
        return series, newest
    others = [each for each in catalogue.checkpoints(series.key) if not each.deleted]
    advice = f". To use a state that was passed over, name it: {others[-1].ref(series)}" if others else ""
    raise Refused(f"{series.title} has no good checkpoint{advice}")
