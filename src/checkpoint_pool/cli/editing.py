"""`sckpt verify`, `pin`, `unpin`, `extend`, `resize`, `rm` and `undelete`"""

import click

from checkpoint_pool.cli import output
from checkpoint_pool.cli.arguments import json_option, ref_argument
from checkpoint_pool.model.ref import parse_ref
from checkpoint_pool.model.units import parse_size, parse_time, show_size
from checkpoint_pool.rpc import local
from checkpoint_pool.rpc.user_calls import Extend, Pin, Remove, Resize, Undelete, Verify


def _report(as_json: bool, value: object, text: str) -> None:
    if as_json:
        output.print_json(value)
    else:
        click.echo(text)


@click.command()
@ref_argument
@json_option
def verify(ref: str, as_json: bool) -> None:
    """Have the store read a checkpoint again and compare its checksums.

    A bad checkpoint that passes now becomes good again.
    """
    checkpoint = local.ask(Verify(parse_ref(ref)))
    _report(as_json, checkpoint, f"{checkpoint.ref} matches its checksums")


@click.command()
@ref_argument
@json_option
def pin(ref: str, as_json: bool) -> None:
    """Keep a checkpoint from retention and expiry."""
    checkpoint = local.ask(Pin(parse_ref(ref), True))
    _report(as_json, checkpoint, f"{checkpoint.ref} is pinned")


@click.command()
@ref_argument
@json_option
def unpin(ref: str, as_json: bool) -> None:
    """Let retention and expiry apply to a checkpoint again."""
    checkpoint = local.ask(Pin(parse_ref(ref), False))
    _report(as_json, checkpoint, f"{checkpoint.ref} is not pinned")


@click.command()
@ref_argument
@click.argument("time", required=False)
@json_option
def extend(ref: str, time: str | None, as_json: bool) -> None:
    """Keep a series for TIME from now, such as 60d. The default is its --checkpoint-expire."""
    series = local.ask(Extend(parse_ref(ref), parse_time(time) if time else None))
    until = f"until {output.moment(series.expires)}" if series.expires else "for that long after its job ends"
    _report(as_json, series, f"{series.ref} stays {until}")


@click.command()
@ref_argument
@click.argument("size")
@json_option
def resize(ref: str, size: str, as_json: bool) -> None:
    """Grow a series' volume, also while its job runs."""
    series = local.ask(Resize(parse_ref(ref), parse_size(size)))
    _report(as_json, series, f"the volume of {series.ref} holds {show_size(series.volume_size)}")


@click.command()
@ref_argument
@click.option("--now", is_flag=True, help="Free the space at once. This cannot be undone.")
@json_option
def rm(ref: str, now: bool, as_json: bool) -> None:
    """Remove one checkpoint (REF@N), or a whole series."""
    message = local.ask(Remove(parse_ref(ref), now))
    _report(as_json, {"ref": ref, "message": message}, message)


@click.command()
@ref_argument
@json_option
def undelete(ref: str, as_json: bool) -> None:
    """Bring back what has expired or was removed."""
    message = local.ask(Undelete(parse_ref(ref)))
    _report(as_json, {"ref": ref, "message": message}, message)
