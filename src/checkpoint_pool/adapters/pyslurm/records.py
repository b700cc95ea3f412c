"""Turns pyslurm's objects into the records that `squeue` and `sinfo` give."""

import time
from collections.abc import Collection, Iterator
from typing import Any

from checkpoint_pool.model.slurm import Job, Node

_PLACEHOLDERS = ("(null)", "N/A", "*", "n/a")
# `sinfo` shows the first that applies.
_SUFFIXES = {
    "MAINTENANCE": "$",
    "REBOOT_ISSUED": "^",
    "REBOOT_REQUESTED": "@",
    "POWERING_UP": "#",
    "POWERING_DOWN": "%",
    "POWERED_DOWN": "~",
    "POWER_DOWN": "!",
    "NOT_RESPONDING": "*",
}


def _text(record: Any, field: str) -> str:
    try:
        text: str = (getattr(record, field) or "").strip()
    except UnicodeDecodeError as error:
        # One owner's comment must not hide every job.
        text = error.object.decode(errors="replace").strip()
    return "" if text in _PLACEHOLDERS else text


def task_ids(ranges: str) -> Iterator[int]:
    """Of a text such as `0,4-6` or `1-9:2`."""
    for each in ranges.split(","):
        span, _, step = each.partition(":")
        first, _, last = span.partition("-")
        yield from range(int(first), int(last or first) + 1, int(step or 1))


def _labels(job: Any) -> list[str]:
    """An array's waiting tasks share one record."""
    if job.array_id:
        waiting = job.array_tasks_waiting
        # pyslurm gives task 0 as None.
        return [f"{job.array_id}_{task}" for task in (task_ids(waiting) if waiting else [job.array_task_id or 0])]
    if job.heterogeneous_id:
        return [f"{job.heterogeneous_id}+{job.heterogeneous_offset or 0}"]
    return [str(job.id)]


def is_unclear(job: Any) -> bool:
    """Tasks that were cancelled while they waited leave a record with no task id, which looks like task 0."""
    alike = job.array_id == job.id and not job.array_tasks_waiting and job.array_task_id is None
    return alike and _job(job, "").finished


def jobs(job: Any, wanted: Collection[str] | None) -> list[Job]:
    whole = wanted is None or any(str(id_) in wanted for id_ in (job.id, job.array_id, job.heterogeneous_id) if id_)
    return [_job(job, label) for label in _labels(job) if whole or label in (wanted or ())]


def _job(job: Any, label: str) -> Job:
    # Slurm gives a job without a time limit an end a year away.
    endless = job.time_limit is None and (job.end_time or 0) > time.time()
    return Job(
        label=label,
        uid=job.user_id,
        state=job.state,
        submitted=job.submit_time or 0,
        restarts=job.requeue_count,
        reason=_text(job, "state_reason") or "None",
        priority=job.priority,
        nice=job.nice or 0,
        batch=job.is_batch_job,
        requeue=job.is_requeueable,
        partitions=tuple(_text(job, "partition").split(",")),
        eligible=job.eligible_time,
        ends=None if endless else job.end_time,
        preempted=job.preempt_time is not None,
        admin_comment=_text(job, "admin_comment"),
        comment=_text(job, "comment"),
    )


def node_state(complete: str) -> str:
    """The one word of `sinfo` for a state such as `IDLE+DRAIN+NOT_RESPONDING`."""
    base, *flags = complete.split("+")
    busy, silent = base in ("ALLOCATED", "MIXED"), "*" * ("NOT_RESPONDING" in flags)
    suffix = next((mark for flag, mark in _SUFFIXES.items() if flag in flags), "")
    if "INVALID_REG" in flags:
        return "inval"
    if "MAINTENANCE" in flags and not (busy or base == "DOWN" or "DRAIN" in flags):
        return "maint" + silent
    if not busy and ("REBOOT_ISSUED" in flags or "REBOOT_REQUESTED" in flags):
        return "reboot" + ("^" if "REBOOT_ISSUED" in flags else silent)
    if "DRAIN" in flags:
        return ("draining" if busy or "COMPLETING" in flags else "drained") + suffix
    if "FAIL" in flags:
        return ("failing" if base == "ALLOCATED" or "COMPLETING" in flags else "fail") + silent
    if "COMPLETING" in flags and base != "DOWN":
        return "allocated" + (suffix or "+") if base == "ALLOCATED" else "completing" + suffix
    if base == "IDLE" and not suffix:
        return next((flag.lower() for flag in ("RESERVED", "BLOCKED", "PLANNED") if flag in flags), "idle")
    return base.lower() + (suffix or "-" * (base == "MIXED" and "PLANNED" in flags))


def node(node: Any) -> Node:
    out_of_service = {"DOWN", "DRAIN"} & set(node.state.split("+"))
    return Node(
        name=node.name,
        partitions=tuple(node.partitions),
        state=node_state(node.state),
        address=node.address or node.name,
        port=node.slurmd_port,
        idle_cpus=0 if out_of_service else node.total_cpus - node.allocated_cpus,
        cpus=node.total_cpus,
    )
