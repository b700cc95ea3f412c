"""`sckpt list` and `sckpt pools`"""

import os

import click

from checkpoint_pool.cli import output
from checkpoint_pool.cli.arguments import complete_ref, json_option
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.ref import parse_ref
from checkpoint_pool.model.reports import PoolReport, SeriesReport
from checkpoint_pool.model.units import show_time
from checkpoint_pool.rpc import local
from checkpoint_pool.rpc.user_calls import ListAll, ListCheckpoints, Pools


@click.command("list")
@click.argument("ref", required=False, shell_complete=complete_ref)
@click.option("--deleted", is_flag=True, help="Include what `undelete` can still bring back.")
@json_option
def list_(ref: str | None, deleted: bool, as_json: bool) -> None:
    """List your series, or the checkpoints of one, oldest first."""
    if ref is not None:
        checkpoints = local.ask(ListCheckpoints(parse_ref(ref), deleted))
        return output.print_json(checkpoints) if as_json else output.print_checkpoints(checkpoints)
    listing = local.ask(ListAll(deleted))
    if listing.series or not listing.gaps:
        (output.print_json if as_json else _print_series)(listing.series)
    if listing.gaps:
        raise Unavailable(f"the list may be incomplete: {'; '.join(listing.gaps)}")


def _print_series(found: list[SeriesReport]) -> None:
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
        ("POOL", "CAPACITY", "USED", "VOLUME", "LARGEST", "KEEP", "EXPIRE", "ALTERNATES", "COPIES", "QUOTA", "STATE"),
        (
            (
                each.name,
                *map(output.size, (each.capacity, each.used, each.size, each.max_size)),
                *(each.keep, show_time(each.expire)),
                " ".join(f"{own}>{','.join(others)}" for own, others in each.alternates.items()) or "-",
                each.copies,
                "-" if each.quota is None else f"{output.size(each.quota_used)} of {output.size(each.quota)}",
                _state(each),
            )
            for each in found
        ),
    )


def _state(pool: PoolReport) -> str:
    others = [
        f"{store} is draining" if state == "draining" else state
        for store, state in pool.stores.items()
        if state != "up"
    ]
    return f"{pool.state}, but {'; '.join(others)}" if others and pool.state in ("up", "paused") else pool.state
