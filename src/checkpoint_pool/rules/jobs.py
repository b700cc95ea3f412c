"""What Slurm's word on a job means for its series."""

import re
from collections.abc import Sequence
from typing import Literal

from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.model.series import Series
from checkpoint_pool.model.slurm import Job
from checkpoint_pool.model.text import printable

_STAMP = re.compile(r" ?(?<!\S)checkpoint-pool=(\S+)")
_HOLD = re.compile(r" ?\[checkpoint-pool hold: ([^\]]*)\]")
_CLOCK_SLACK = 2

LONGEST_COMMENT = 1024
VERIFYING = "the store is verifying the checkpoint to resume from"
BY_HAND = "then run: scontrol release"
"""The cause of a hold is all that the controller keeps of it. One with these words is never lifted for the owner."""

Fate = Literal["running", "completing", "requeued", "ended"]
Requeue = Literal["failure", "continue", "retry"]


def stamp_of(job: Job) -> str | None:
    match = _STAMP.search(_HOLD.sub("", job.admin_comment))
    return match[1] if match else None


def with_stamp(comment: str, key: str) -> str:
    return f"{_STAMP.sub('', comment)} checkpoint-pool={key}".strip()


def hold_cause(job: Job) -> str | None:
    match = _HOLD.search(job.admin_comment)
    return match[1] if match else None


def waiting_for(problem: object) -> str:
    return f"{problem}. The job starts by itself when that changes"


def cause_of(failure: Failure) -> str:
    return waiting_for(failure) if isinstance(failure, Unavailable) else str(failure)


def cause_as_written(cause: str) -> str:
    return printable(cause).replace("[", "(").replace("]", ")").replace('"', "'")[:600]


def with_hold(comment: str, cause: str | None, longest: int | None = None) -> str:
    """The comment with our cause, or without any. What others wrote in it stays."""
    rest = _HOLD.sub("", comment)
    room = (longest or 1 << 20) - len(f"{rest} [checkpoint-pool hold: ]".encode())
    fitting = cause_as_written(cause or "").encode()[: max(room, 0)].decode(errors="ignore")
    return (f"{rest} [checkpoint-pool hold: {fitting}]" if fitting else rest).strip()


def held_by_us(job: Job) -> bool:
    """We place holds of the owner's kind, so that an administrator's hold on top of ours shows."""
    return job.held and hold_cause(job) is not None and job.reason != "JobHeldAdmin"


def is_past_our_hold(job: Job) -> bool:
    """Somebody released it, or it started just before the hold, which a requeue would make an administrator's."""
    return hold_cause(job) is not None and not job.finished and (not job.held or job.state == "RUNNING")


def is_settled(job: Job) -> bool:
    """Whether it waits in the queue, with nothing left of its last start."""
    return job.pending and job.reason != "Cleaning"


def is_ours_to_move(job: Job) -> bool:
    return not job.held or held_by_us(job)


def has_requeue_delay(job: Job, delay: int) -> bool:
    """Any other start time is the owner's choice, or cron's."""
    return job.eligible is not None and abs(job.eligible - job.submitted - delay) <= _CLOCK_SLACK


def owns(job: Job, series: Series, now: float) -> bool:
    """Job ids are reused, but a job that took over the id was submitted after the series' run began."""
    if (job.label, job.uid) != (series.claim.label, series.claim.uid):
        return False
    began = series.run.launched if series.run else series.created
    if stamp_of(job) == series.key or job.submitted <= began + _CLOCK_SLACK:
        return True
    # Before the stamp comes, a requeue may reset the time of submission, or the clock may step back behind it.
    requeued = job.restarts > (series.run.restarts if series.run else 0)
    return stamp_of(job) is None and (requeued or job.submitted > now + _CLOCK_SLACK)


def has_run(series: Series) -> bool:
    """Whether a job is known to have written to it."""
    return bool(series.numbered or (series.run and series.run.hosts))


def is_used(series: Series) -> bool:
    """Whether it may hold anything that a job wrote."""
    return has_run(series) or bool(series.behind)


def duplicates(listed: Sequence[Series]) -> set[str]:
    """The keys of those that a late or forgotten start made for a job that runs on another series."""
    used = {each.claim.identity for each in listed if has_run(each)}
    return {each.key for each in listed if each.claim.identity in used and not is_used(each)}


def without_duplicates(found: Sequence[Series]) -> list[Series]:
    """Until such a one is removed, it must not hide the used series of that job or that name."""

    def marks(series: Series) -> set[object]:
        return {series.claim.identity, *([(series.claim.uid, series.options.name)] if series.options.name else [])}

    taken = {mark for each in found if is_used(each) and each.state != "deleted" for mark in marks(each)}
    return [each for each in found if is_used(each) or not marks(each) & taken]


def fate(job: Job | None) -> Fate:
    """What has become of the series' latest run."""
    if job is None or job.finished:
        return "ended"
    if job.state == "COMPLETING":
        return "completing"
    return "requeued" if job.pending else "running"


def reason_to_requeue(series: Series, job: Job, broke: bool) -> Requeue | None:
    """For a finished job. `broke`: its node or its store failed around its exit."""
    run, options, progress = series.run, series.options, series.progress
    if run is None or not (job.batch and job.requeue) or job.restarts != run.restarts:
        return None
    counted = progress.requeued_epoch == run.epoch
    # A run that was never attached, or whose restore was turned down, failed before its script began.
    if job.state in ("FAILED", "NODE_FAIL") and (broke or run.attached is None):
        return "failure"
    fruitful = run.last_checkpoint or (run.verdict and run.verdict.kind == "checkpoint")
    if job.state == "TIMEOUT" and fruitful and progress.continued - counted < options.continues:
        return "continue"
    if job.state in ("FAILED", "OUT_OF_MEMORY") and progress.retried - counted < options.retries:
        return "retry"
    return None


def sequel(series: Series) -> str:
    """The option with which another job goes on from this series."""
    layout = " --checkpoint-layout=per-node" if series.options.layout == "per-node" else ""
    return f"--checkpoint-{'name' if series.options.name else 'from'}={series.title}{layout}"


def barren_runs(series: Series) -> int:
    """Runs in a row without a new checkpoint, since the owner last released the job."""
    return series.epoch - max(series.fruitful_epoch, series.progress.stopped_epoch)


def reason_to_stop(series: Series, max_restarts: int) -> str | None:
    """Why the job's owner must look at it before it runs again."""
    if series.run and series.run.stopped and series.progress.stopped_epoch < series.epoch:
        return f"it was stopped because {series.run.stopped}"
    if barren_runs(series) > max_restarts:
        return f"it ran {barren_runs(series)} times without a new checkpoint"
    return None


def signal_due(series: Series, job: Job, now: float, early: float) -> str | None:
    """Names the occasion for the job's --checkpoint-signal. Each is used once. `early` is the polling period."""
    run, options = series.run, series.options
    if not (run and run.attached and options.signal and job.state == "RUNNING"):
        return None
    occasions = []
    if job.preempted:
        occasions.append("preemption")
    elif job.ends and now >= job.ends - options.signal.lead - early:
        occasions.append(f"time limit {job.ends}")
    elif options.every and now - run.launched >= options.every:
        occasions.append(f"schedule {int((now - run.launched) // options.every)}")
    return next((each for each in occasions if each not in run.signalled), None)
