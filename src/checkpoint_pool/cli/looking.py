"""`sckpt list` and `sckpt pools`"""

import os

import click

from checkpoint_pool.cli import output
from checkpoint_pool.cli.arguments import complete_ref, json_option
from checkpoint_pool.model.ref import parse_ref
from checkpoint_pool.model.units import show_time
from checkpoint_pool.rpc import local
from checkpoint_pool.rpc.user_calls import ListCheckpoints, ListSeries, Pools


@click.command("list")
@click.argument("ref", required=False, shell_complete=complete_ref)
@click.option("--deleted", is_flag=True, help="Include what `undelete` can still bring back.")
@json_option
def list_(ref: str | None, deleted: bool, as_json: bool) -> None:
    """List your series, or the checkpoints of one, oldest first."""
    if ref is not None:
        checkpoints = local.ask(ListCheckpoints(parse_ref(ref), deleted))
        return output.print_json(checkpoints) if as_json else output.print_checkpoints(checkpoints)
    found = local.ask(ListSeries(deleted))
    if as_json:
        return output.print_json(found)
    columns = 8 if os.geteuid() == 0 else 7
    return output.print_table(
        ("SERIES", "POOL", "STATE", "CHECKPOINTS", "NEWEST", "SIZE", "EXPIRES", "UID")[:columns],
        (
            (
                *(each.ref, each.pool, each.state, each.checkpoints),
                output.moment(each.newest.time if each.newest else None),
                output.size(each.newest.size if each.newest else None),
                *(output.moment(each.expires), each.uid),
            )[:columns]
            for each in found
        ),
    )


@click.command()
@json_option
def pools(as_json: bool) -> None:
    """List the pools, with their room and their defaults."""
    found = local.ask(Pools())
    if as_json:
        return output.print_json(found)
    return output.print_table(
        ("POOL", "CAPACITY", "USED", "VOLUME", "LARGEST", "KEEP", "EXPIRE", "ALTERNATES", "STATE"),
        (
            (
                each.name,
                *map(output.size, (each.capacity, each.used, each.size, each.max_size)),
                *(each.keep, show_time(each.expire)),
                " ".join(f"{own}>{','.join(others)}" for own, others in each.alternates.items()) or "-",
                each.state,
            )
            for each in found
        ),
    )
