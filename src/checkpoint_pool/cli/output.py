"""Tables and JSON."""

import time
from collections.abc import Iterable, Sequence

import click
import msgspec

from checkpoint_pool.model.reports import CheckpointReport
from checkpoint_pool.model.text import printable
from checkpoint_pool.model.units import show_size


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns, as `squeue` has, so that nothing is cut off and `grep` and `awk` work."""
    lines = [list(headings), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        text = "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        click.secho(text, bold=line is lines[0])


def moment(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)) if seconds else "-"


def size(count: int | None) -> str:
    return "-" if count is None else show_size(count)


def print_checkpoints(checkpoints: Sequence[CheckpointReport]) -> None:
    print_table(
        ("REF", "TIME", "STATE", "REASON", "SIZE", "CHANGED", "STORES", "NOTES"),
        (
            (
                *(each.ref, moment(each.time), each.state, each.reason, size(each.size), size(each.changed)),
                ",".join(each.stores),
                "; ".join(
                    filter(
                        None,
                        ("pinned" * each.pinned, f"{each.ranks} ranks" if each.ranks else "", each.label, each.detail),
                    )
                ),
            )
            for each in checkpoints
        ),
    )
