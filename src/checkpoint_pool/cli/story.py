"""`sckpt show`"""

import click

from checkpoint_pool.cli import output
from checkpoint_pool.cli.arguments import json_option, ref_argument
from checkpoint_pool.model.ref import parse_ref
from checkpoint_pool.model.reports import Story, Summary
from checkpoint_pool.model.units import show_size, show_time
from checkpoint_pool.rpc import local
from checkpoint_pool.rpc.user_calls import Show


@click.command()
@ref_argument
@json_option
def show(ref: str, as_json: bool) -> None:
    """Tell a series' story: checkpoints, runs, failures, probes and decisions."""
    story = local.ask(Show(parse_ref(ref)))
    if as_json:
        return output.print_json(story)
    series = story.series
    state = f"{series.state} ({series.outcome})" if series.outcome else series.state
    click.echo(f"Series {series.ref} of job {series.job}: {state}")
    click.echo(f"Pool {series.pool} on {series.store}, {show_size(series.volume_size)} volume, keep {series.keep}")
    if series.expires:
        click.echo(f"{'Purged' if series.state == 'deleted' else 'Expires'} at {output.moment(series.expires)}")
    click.echo()
    output.print_checkpoints(story.checkpoints)
    click.echo()
    output.print_table(("TIME", "RUN", "EVENT"), ((output.moment(e.time), e.run, e.text) for e in story.events))
    if story.recoveries:
        click.echo()
        _print_recoveries(story)
    click.echo()
    return click.echo(_summary(story.summary))


def _print_recoveries(story: Story) -> None:
    output.print_table(
        ("RUN", "DETECTED", "FENCED", "VALIDATED", "QUEUED", "STARTED", "FROM", "WORK LOST"),
        (
            (
                *(each.epoch, output.moment(each.detected)),
                *(
                    f"+{show_time(max(step - each.detected, 0))}" if step else "-"
                    for step in (each.fenced, each.validated, each.queued, each.started)
                ),
                *(each.restored or "empty", show_time(each.work_lost)),
            )
            for each in story.recoveries
        ),
    )


def _summary(summary: Summary) -> str:
    text = f"Useful work: {summary.useful_share or 0:.0%} of the time. Work lost: {show_time(summary.work_lost)}."
    if summary.suggested_interval and summary.checkpoint_cost and summary.time_between_failures:
        text += (
            f"\nA checkpoint costs {show_time(summary.checkpoint_cost)}, and a failure came every "
            f"{show_time(summary.time_between_failures)} ({summary.failures} so far). "
            f"That suggests a checkpoint every {show_time(summary.suggested_interval)}."
        )
    return text
