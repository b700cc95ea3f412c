"""What Slurm's word on a job means for its series."""

import re
from typing import Literal

from checkpoint_pool.model.series import Series
from checkpoint_pool.model.slurm import Job
from checkpoint_pool.model.text import printable

_STAMP = re.compile(r" ?\bcheckpoint-pool=(\S+)")
_HOLD = re.compile(r" ?\[checkpoint-pool hold: ([^\]]*)\]")
_CLOCK_SLACK = 2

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


def cause_as_written(cause: str) -> str:
    return printable(cause).replace("[", "(").replace("]", ")").replace('"', "'")[:600]


def with_hold(comment: str, cause: str | None) -> str:
    """The comment with our cause, or without any. What others wrote in it stays."""
    rest = _HOLD.sub("", comment)
    return (f"{rest} [checkpoint-pool hold: {cause_as_written(cause)}]" if cause else rest).strip()


def held_by_us(job: Job) -> bool:
    """We place holds of the owner's kind, so that an administrator's hold on top of ours shows."""
    return job.held and hold_cause(job) is not None and job.reason != "JobHeldAdmin"


def has_requeue_delay(job: Job, delay: int) -> bool:
    """Any other start time is the owner's choice, or cron's."""
    return job.eligible is not None and abs(job.eligible - job.submitted - delay) <= _CLOCK_SLACK


def owns(job: Job, series: Series) -> bool:
    """Job ids are reused, but a job that took over the id was submitted after the series' run began."""
    if (job.label, job.uid) != (series.claim.label, series.claim.uid):
        return False
    began = series.run.launched if series.run else series.created
    if stamp_of(job) is not None:
        return stamp_of(job) == series.key
    # A requeue resets the time of submission, and may come before the stamp does.
    return job.submitted <= began + _CLOCK_SLACK or job.restarts > (series.run.restarts if series.run else 0)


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
    if job.state in ("FAILED", "NODE_FAIL") and broke:
        return "failure"
    if job.state == "TIMEOUT" and run.last_checkpoint and progress.continued - counted < options.continues:
        return "continue"
    if job.state in ("FAILED", "OUT_OF_MEMORY") and progress.retried - counted < options.retries:
        return "retry"
    return None


def sequel(series: Series) -> str:
    """The option with which another job goes on from this series."""
    return f"--checkpoint-{'name' if series.options.name else 'from'}={series.title}"


def barren_runs(series: Series) -> int:
    """Runs in a row without a new checkpoint, since the owner last released the job."""
    return series.epoch - max(series.fruitful_epoch, series.progress.stopped_epoch)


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
