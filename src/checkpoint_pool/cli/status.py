"""`sckpt status`"""

import click

from checkpoint_pool.cli import output
from checkpoint_pool.cli.arguments import json_option
from checkpoint_pool.model.status import JobStatus, Link, Paths, Share, Status
from checkpoint_pool.model.text import printable
from checkpoint_pool.model.units import HOUR, show_size, show_time
from checkpoint_pool.rpc import local
from checkpoint_pool.rpc.health_calls import Overview

_MOST_JOBS = 5


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show alerts, pools, paths and your jobs on one screen. Root sees everyone's jobs."""
    found = local.ask(Overview())
    (output.print_json if as_json else show)(found)


def show(found: Status) -> None:
    click.echo(f"Agents: {found.agents} connected, {found.silent_agents} silent. Alerts: {len(found.alerts) or 'none'}")
    for alert in found.alerts:
        click.echo(printable(f"  {alert.severity}: {alert.summary} ({alert.name})"))
    click.echo()
    output.print_table(
        ("POOL", "STORE", "SIZE", "DATA", "PER HOUR", "METADATA", "OVERCOMMIT", "CAN GROW", "STATE"),
        ((pool.name, share.store, *_figures(share), _state(share)) for pool in found.pools for share in pool.shares),
    )
    click.echo()
    output.print_table(
        ("POOL", "RUNNING", "WAITING", "LONGEST UNSAVED", "UNCOPIED", "COPY LAG", "RECOVERIES"),
        (
            (
                *(each.name, each.running, each.waiting, _time(each.checkpoint_age)),
                *(each.uncopied, _time(each.copy_lag), each.recoveries),
            )
            for each in found.pools
        ),
    )
    click.echo()
    output.print_table(
        ("STORE", "FABRIC", "PATHS", "DOWN", "LOSSES", "RETRIED", "LOAD"),
        (
            (
                each.store,
                each.fabric,
                each.live + each.down,
                each.down,
                each.losses,
                each.retried,
                _load(each, found.links),
            )
            for each in found.paths
        ),
    )
    if found.jobs:
        click.echo()
        _show_jobs(found.jobs)


def _show_jobs(jobs: list[JobStatus]) -> None:
    """Those that may need attention come first."""
    jobs = sorted(jobs, key=lambda each: (not each.paths_down, each.running, -(each.checkpoint_age or 0)))
    output.print_table(
        ("JOB", "UID", "POOL", "NODES", "UNSAVED", "PATHS DOWN"),
        (
            (
                *(each.job, each.uid, each.pool, _few(each.nodes) or "waiting"),
                *(_time(each.checkpoint_age), _few(each.paths_down) or "-"),
            )
            for each in jobs[:_MOST_JOBS]
        ),
    )
    if len(jobs) > _MOST_JOBS:
        click.echo(f"and {len(jobs) - _MOST_JOBS} more, which --json lists")


def _few(names: tuple[str, ...]) -> str:
    return ",".join(names[:2]) + (f",+{len(names) - 2}" if len(names) > 2 else "")


def _time(seconds: float | None) -> str:
    return show_time(round(seconds)) if seconds else "-"


def _figures(share: Share) -> list[str]:
    load, growth = share.load, share.growth
    if not load.capacity:
        return ["-"] * 6
    trend = "-" if growth is None else f"{'-' if growth < 0 else '+'}{show_size(abs(growth) * HOUR)}"
    return [
        *(show_size(load.capacity), f"{load.data:.0%}", trend),
        *(f"{load.metadata:.0%}", f"{load.overcommit:.1f}x", show_size(load.spare)),
    ]


def _state(share: Share) -> str:
    if share.load.problem:
        return f"{'lost' if share.lost else 'down'}: {share.load.problem}"
    return ", ".join(filter(None, ["paused" * share.load.paused, "draining" * share.load.draining])) or "up"


def _load(paths: Paths, links: list[Link]) -> str:
    for each in links:
        if (each.store, each.fabric) == (paths.store, paths.fabric) and each.load is not None:
            return f"{show_size(each.load)}/s" + (f" ({each.load / each.speed:.0%})" if each.speed else "")
    return "-"
