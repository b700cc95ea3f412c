"""When the volumes of a job's nodes make one checkpoint together."""

from collections.abc import Mapping

from msgspec.structs import replace

from checkpoint_pool.model.crew import Sight
from checkpoint_pool.model.series import Verdict

STRAGGLING = 30
"""How long a rank that has never written anything is waited for."""
FOR_EVER = 1e12


def patience(has_written: bool) -> float:
    """Without its part, a checkpoint would hold one step of this rank beside a later one of the others."""
    return FOR_EVER if has_written else STRAGGLING


def obstacle(sights: Mapping[str, Sight]) -> str | None:
    for node, sight in sights.items():
        if sight.obstacle:
            return f"{sight.obstacle} on {node}" if len(sights) > 1 else sight.obstacle
    quiet = min(sight.quiet for sight in sights.values())
    if any(sight.dirty for sight in sights.values()):
        for node, sight in sights.items():
            if quiet < sight.awaited and not sight.dirty:
                return f"{node} has not written its part"
    return None


def is_ripe(sights: Mapping[str, Sight]) -> bool:
    return any(each.ripe for each in sights.values()) and all(each.ripe for each in sights.values() if each.dirty)


def last_state(own: Verdict, others: Mapping[str, Verdict | None], succeeded: bool) -> Verdict:
    """`others` has None for a node that never reported. Unless the script `succeeded`, no rank may be missing."""
    for node, verdict in others.items():
        if verdict is None:
            detail = f"{node} did not report, so a write may be cut short"
            return Verdict("passed-over", detail, io_failed=not succeeded)
    verdicts = {"": own} | {node: verdict for node, verdict in others.items() if verdict}
    broke = not succeeded and any(each.io_failed for each in verdicts.values())
    active = {node: each for node, each in verdicts.items() if not each.idle}
    for node, verdict in active.items():
        if verdict.kind == "passed-over":
            return replace(verdict, detail=f"{verdict.detail} on {node}" if node else verdict.detail, io_failed=broke)
    if not any(each.kind == "checkpoint" for each in active.values()):
        return replace(own, io_failed=broke)
    if len(active) < len(verdicts) and not succeeded:
        return Verdict(
            "passed-over", "the job ended when only some of its nodes had written their part", io_failed=broke
        )
    return Verdict("checkpoint", shape=own.shape, io_failed=broke)
