"""Which state a job resumes from."""

from collections.abc import Callable, Sequence

from checkpoint_pool.errors import Refused, Unavailable
from checkpoint_pool.model.series import SEED, Checkpoint, Series
from checkpoint_pool.model.units import DAY, show_time
from checkpoint_pool.rules.jobs import sequel

QUICK = 10
"""A verification of up to this many seconds is repeated at each start."""
JUST_NOW = 15


def candidate(
    series: Series, checkpoints: Sequence[Checkpoint], stranded: Callable[[Checkpoint], str] = lambda _: ""
) -> Checkpoint | None:
    """The newest checkpoint that has failed no check. None means that the series never completed one.

    `stranded` says why one is not worth waiting for.
    """
    present = [each for each in checkpoints if each.deleted is None]
    sound = [each for each in reversed(present) if each.state in ("good", "checking")]
    for each in sound:
        if not stranded(each):
            return each
    if sound:
        raise Unavailable(
            f"{sound[0].ref(series)} is out of reach, and no older checkpoint can stand in: {stranded(sound[0])}"
        )
    bad = [each for each in present if each.state == "bad"]
    if bad:
        newest = bad[-1].ref(series)
        raise Refused(
            f"no checkpoint of {series.title} passes its checks ({newest}: {bad[-1].detail}). "
            f"`sckpt verify {newest}` checks it again, and `sckpt rm` of each one lets the job start empty"
        )
    return None


def is_verified(checkpoint: Checkpoint, since: float, now: float) -> bool:
    """Whether the last reading of all checksums still counts. `since` is when the last run ended."""
    if checkpoint.verified is None or checkpoint.verified < since:
        return False
    return 0 <= now - checkpoint.verified < (DAY if checkpoint.verify_seconds > QUICK else JUST_NOW)


def greeting(series: Series, checkpoints: Sequence[Checkpoint]) -> list[str]:
    """What a run is told on its stderr when it starts."""
    assert series.run
    run, title = series.run, series.title
    restored = next((each for each in checkpoints if each.number == run.restored), None)
    if restored:
        lines = [f"resumed from {run.restored_ref}, taken {show_time(run.started - restored.time)} ago"]
    elif run.epoch > 1:
        lines = [f"{title} never completed a checkpoint, so $CHECKPOINT_DIR starts empty"]
    else:
        lines = [f"$CHECKPOINT_DIR is a new, empty volume in pool {series.pool}"]
    newer = [
        each
        for each in checkpoints
        if each.number > (run.restored or SEED) and each.deleted is None and each.epoch < run.epoch
    ]
    for each in newer[-3:]:
        ref = each.ref(series)
        lines.append(f"passed over {ref}: {each.detail}. To fetch it: sckpt get {ref} DEST")
    if series.behind:
        lines.append(f"{series.behind} is lost, and may have newer checkpoints that were not copied")
    lines.append(
        f"checkpoints expire {show_time(series.options.expire)} after the job ends. "
        f"To fetch the newest: sckpt get {title} DEST. To continue in another job: {sequel(series)}"
    )
    return lines
