"""Prints etc/prometheus/alerts.yaml."""

import re

import yaml

from checkpoint_pool.rules.alerts import RULES

HEADING = "# Made from rules/alerts.py by tests/monitoring/alert_rules.py. docs/runbook.md explains each alert.\n"
SILENT = {
    "alert": "SckptControllerDown",
    "expr": "absent(sckpt_observed_timestamp_seconds) or time() - sckpt_observed_timestamp_seconds > 300",
    "for": "120s",
    "labels": {"severity": "critical"},
    "annotations": {"summary": "no controller gives fresh metrics"},
}


def text():
    rules = [
        {
            "alert": rule.name,
            "expr": " and ".join(map(str, rule.conditions)),
            "for": f"{rule.lasting}s",
            "labels": {"severity": rule.severity},
            "annotations": {"summary": re.sub(r"\{(\w+)\}", r"{{ $labels.\1 }}", rule.summary)},
        }
        for rule in RULES
    ]
    groups = [{"name": "slurm-checkpoint-pool", "rules": [*rules, SILENT]}]
    return HEADING + yaml.safe_dump({"groups": groups}, sort_keys=False, width=200)


if __name__ == "__main__":
    print(text(), end="")
