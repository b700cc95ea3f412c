"""What a series' runs, checkpoints and events add up to."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from checkpoint_pool.model.reports import Recovery, Summary
from checkpoint_pool.model.series import Event, Run


def recoveries(runs: Sequence[Run], events: Sequence[Event]) -> list[Recovery]:
    """One for each restart of a job."""
    found = []
    for before, after in pairwise(runs):
        if before.job != after.job:
            continue
        marks = {event.kind: event.time for event in reversed(events) if event.epoch == before.epoch}
        ended = before.ended or after.started
        kept = max(before.attached or ended, after.restored_time)
        found.append(
            Recovery(
                epoch=after.epoch,
                detected=marks.get("detected", ended),
                fenced=marks.get("fenced"),
                validated=marks.get("validated"),
                queued=marks.get("queued"),
                started=after.attached,
                restored=after.restored_ref,
                work_lost=max(ended - kept, 0.0),
            )
        )
    return found


def summary(runs: Sequence[Run], restarts: Sequence[Recovery], costs: Sequence[float], now: float) -> Summary:
    worked = sum((run.ended or now) - run.attached for run in runs if run.attached)
    # The time between two jobs of one name is nobody's loss.
    jobs = {run.job: [each for each in runs if each.job == run.job] for run in runs}
    elapsed = sum((each[-1].ended or now) - each[0].started for each in jobs.values())
    lost = sum(each.work_lost for each in restarts)
    failures = sum(run.failed for run in runs)
    cost = median(costs) if costs else None
    between = worked / failures if failures else None
    return Summary(
        work_lost=lost,
        useful_share=max(worked - lost - sum(costs), 0.0) / elapsed if elapsed > 0 else None,
        failures=failures,
        checkpoint_cost=cost,
        time_between_failures=between,
        # Young's first-order optimum.
        suggested_interval=math.sqrt(2 * cost * between) if cost and between else None,
    )
