"""`sckpt lab`: a real cluster in QEMU guests on this machine."""

import dataclasses
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, BinaryIO

import click

if TYPE_CHECKING:
    from checkpoint_pool.lab import Lab


def _lab() -> Lab:
    from checkpoint_pool.lab import Lab, prerequisites

    prerequisites.become_root()
    return Lab(progress=lambda line: click.echo(line, err=True))


def _standard_input() -> Iterator[bytes]:
    # Unbuffered, since a thread that waits inside sys.stdin would hold its lock when Python exits.
    while sys.stdin is not None and (data := os.read(0, 1 << 16)):
        yield data


def _writer(stream: BinaryIO) -> Callable[[bytes], None]:
    def write(data: bytes) -> None:
        stream.write(data)
        stream.flush()

    return write


@click.group("lab")
def lab() -> None:
    """Run a real cluster in QEMU guests on this machine. Needs root or sudo.

    The hosts are head, store1, store2 and n1 to n4. The networks are mgmt, a and b.
    """


@lab.command()
def up() -> None:
    """Start the lab, or bring it up to date and mend it."""
    _lab().up()
    click.echo("The lab is up. Try: sckpt lab run --user user1 head -- sinfo", err=True)


@lab.command()
def demo() -> None:
    """Start the lab, and show a job that survives the loss of its node."""
    from checkpoint_pool.lab.demo import play

    play(_lab(), click.echo)


@lab.command(context_settings={"allow_interspersed_args": False})
@click.option("--user", metavar="NAME", help="Run as this account instead of root.")
@click.argument("host")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(user: str | None, host: str, command: tuple[str, ...]) -> None:
    """Run a command on a host, with its input, output and exit status.

    For example: sckpt lab run --user user1 head -- sinfo -N
    """
    words = command[1:] if command[0] == "--" else command
    if not words or words[0].startswith("-"):
        raise click.UsageError("expected: sckpt lab run [--user NAME] HOST -- COMMAND")
    stdout, stderr = _writer(sys.stdout.buffer), _writer(sys.stderr.buffer)
    try:
        status = _lab().stream(host, words, user, _standard_input(), stdout, stderr)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    sys.exit(status if status >= 0 else 128 - status)


@lab.command()
@click.argument("host")
def kill(host: str) -> None:
    """Cut a host's power."""
    _lab().kill(host)


@lab.command()
@click.argument("hosts", metavar="HOST...", nargs=-1, required=True)
def boot(hosts: tuple[str, ...]) -> None:
    """Power a host on, and wait until it is in service."""
    _lab().boot(*hosts)


@lab.command()
@click.argument("host")
@click.argument("net")
def cut(host: str, net: str) -> None:
    """Silently drop a host's traffic on mgmt, a or b."""
    _lab().cut(host, net)


@lab.command()
@click.argument("host")
@click.argument("net")
def mend(host: str, net: str) -> None:
    """Undo a cut."""
    _lab().mend(host, net)


@lab.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def status(as_json: bool) -> None:
    """Show which hosts are on and which links are cut."""
    hosts = _lab().status()
    if as_json:
        click.echo(json.dumps([dataclasses.asdict(host) for host in hosts], indent=2))
        return
    click.echo("HOST    POWER  CUT")
    for host in hosts:
        click.echo(f"{host.host:8}{'on' if host.on else 'off':7}{','.join(host.cut) or '-'}")


@lab.command()
def down() -> None:
    """Remove the lab and all its data."""
    _lab().down()
