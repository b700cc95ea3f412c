"""The alerts. The controller judges by this table, and etc/prometheus/alerts.yaml is made from it."""

import operator
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from checkpoint_pool.model.status import Alert
from checkpoint_pool.rules.metrics import PREFIX, Sample

_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt}


class Condition(NamedTuple):
    metric: str
    comparison: str
    number: float
    times: str = ""
    """A metric with the same labels, by which the number is multiplied."""

    def holds(self, values: Mapping[str, float]) -> bool:
        if self.metric not in values or (self.times and self.times not in values):
            return False
        return bool(_COMPARISONS[self.comparison](values[self.metric], self.number * values.get(self.times, 1)))

    def __str__(self) -> str:
        factor = "" if self.number == 1 else f"{self.number:g} * "
        bound = f"{factor}{PREFIX}{self.times}" if self.times else f"{self.number:g}"
        return f"{PREFIX}{self.metric} {self.comparison} {bound}"


class Rule(NamedTuple):
    name: str
    severity: str
    lasting: int
    summary: str
    conditions: tuple[Condition, ...]


def _rule(name: str, severity: str, lasting: int, summary: str, *conditions: Condition) -> Rule:
    return Rule(f"Sckpt{name}", severity, lasting, summary, conditions)


def _filled(what: str, percent: int, severity: str, lasting: int) -> Rule:
    summary = f"the {what} of pool {{pool}} on {{store}} is {percent}% full or more"
    return _rule(
        f"{what.title()}{percent}", severity, lasting, summary, Condition(f"pool_{what}_ratio", ">=", percent / 100)
    )


RULES = (
    # A pool that can grow does so at 70%, which is no news.
    _filled("data", 70, "info", 120),
    _filled("data", 80, "warning", 60),
    _filled("data", 90, "critical", 0),
    _filled("metadata", 70, "warning", 120),
    _filled("metadata", 85, "critical", 0),
    _rule(
        *("Overcommit", "warning", 60, "pool {pool} on {store} is within a tenth of its overcommit limit"),
        Condition("pool_overcommit_ratio", ">=", 0.9, "pool_overcommit_limit_ratio"),
    ),
    _rule(
        *("GroupFull", "warning", 120, "pool {pool} on {store} is filling, and its volume group has little room left"),
        Condition("pool_group_free_bytes", "<", 0.1, "pool_size_bytes"),
        Condition("pool_data_ratio", ">=", 0.6),
    ),
    _rule("StoreDown", "critical", 60, "{store} does not serve pool {pool}", Condition("store_up", "<", 1)),
    _rule("StoreLost", "critical", 0, "{store} is lost to pool {pool}", Condition("store_lost", ">", 0)),
    _rule(
        *("CopyLag", "warning", 60, "a checkpoint in pool {pool} has long had only one copy"),
        Condition("copy_lag_seconds", ">", 1, "copy_lag_limit_seconds"),
    ),
    _rule("PathsDown", "warning", 60, "paths to {store} on fabric {fabric} are down", Condition("paths_down", ">", 0)),
    _rule(
        *("PathsFlapping", "warning", 0, "a node keeps losing its paths to {store} on fabric {fabric}"),
        Condition("path_recent_losses", ">=", 3),
    ),
    _rule(
        *("CheckpointOld", "warning", 0, "a running job in pool {pool} has long made no checkpoint"),
        Condition("checkpoint_age_seconds", ">", 1, "checkpoint_age_limit_seconds"),
    ),
)


def identity(alert: Alert) -> str:
    return " ".join([alert.name, *(f"{name}={value}" for name, value in sorted(alert.labels.items()))])


class Alarm:
    def __init__(self, firing: Iterable[Alert] = ()) -> None:
        """Those that were `firing` before a restart need not last again."""
        self._since = dict.fromkeys(map(identity, firing), float("-inf"))

    def firing(self, samples: Iterable[Sample], now: float) -> list[Alert]:
        subjects: dict[tuple[tuple[str, str], ...], dict[str, float]] = {}
        for each in samples:
            subjects.setdefault(tuple(each.labels.items()), {})[each.name] = each.value
        met = [
            (rule, Alert(rule.name, rule.severity, dict(labels), rule.summary.format_map(dict(labels))))
            for rule in RULES
            for labels, values in subjects.items()
            if all(each.holds(values) for each in rule.conditions)
        ]
        self._since = {identity(alert): self._since.get(identity(alert), now) for _, alert in met}
        return [alert for rule, alert in met if now - self._since[identity(alert)] >= rule.lasting]
