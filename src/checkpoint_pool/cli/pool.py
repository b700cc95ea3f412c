"""`sckpt pool`"""

import time
from typing import TYPE_CHECKING

import click

from checkpoint_pool.cli import output
from checkpoint_pool.cli.arguments import json_option
from checkpoint_pool.cli.services import name_option, require_root
from checkpoint_pool.model.units import parse_size

if TYPE_CHECKING:
    from checkpoint_pool.admin.pools import Controls
    from checkpoint_pool.config import Config


def _settings() -> Config:
    from checkpoint_pool import config

    require_root()
    return config.load()


def _controls(name: str) -> Controls:
    from checkpoint_pool.admin.pools import Controls

    return Controls(_settings(), name)


@click.group()
def pool() -> None:
    """Make, pause, drain and repair pools."""


@pool.command()
@click.argument("name")
@click.argument("devices", nargs=-1, required=True)
@click.option("--metadata", metavar="DEVICE", help="Keep the thin pool's metadata on this device.")
@click.option("--size", metavar="SIZE", help="Start with this much, and grow into the rest as needed.")
def create(name: str, devices: tuple[str, ...], metadata: str | None, size: str | None) -> None:
    """Make this store's thin pool for NAME on empty DEVICES."""
    import asyncio

    from checkpoint_pool.store import pools

    click.echo(asyncio.run(pools.create(_settings(), name, devices, metadata, parse_size(size) if size else None)))


@pool.command()
@click.argument("name")
def adopt(name: str) -> None:
    """Use the existing thin pool that NAME's `thin_pool` key names.

    It is set to zero new blocks, and to fail writes at once when it is full. Its other volumes are left alone.
    """
    import asyncio

    from checkpoint_pool.store import pools

    click.echo(asyncio.run(pools.adopt(_settings(), name)))


@pool.command()
@click.argument("name")
def pause(name: str) -> None:
    """Start no more runs in pool NAME. Running jobs go on, and others wait in the queue."""
    import asyncio

    asyncio.run(_controls(name).pause(True))
    click.echo(f"pool {name} is paused. To undo that: sckpt pool resume {name}")


@pool.command()
@click.argument("name")
@click.argument("store", required=False)
def resume(name: str, store: str | None) -> None:
    """Undo the pause of pool NAME, or with STORE, that store's drain."""
    import asyncio

    controls = _controls(name)
    if store:
        asyncio.run(controls.drain(store, False))
    else:
        asyncio.run(controls.pause(False))
    click.echo(f"{store} takes volumes of pool {name} again" if store else f"pool {name} starts runs again")


@pool.command()
@click.argument("name")
@click.argument("store")
@click.option("--requeue", is_flag=True, help="Requeue the jobs that run on it, instead of waiting for their ends.")
@click.option("--no-wait", is_flag=True, help="Print what is left, and return. The drain goes on.")
@json_option
def drain(name: str, store: str, requeue: bool, no_wait: bool, as_json: bool) -> None:
    """Move all of pool NAME off STORE, and wait until it is empty.

    The drain goes on if this command is interrupted, until `sckpt pool resume NAME STORE`.
    """
    import asyncio

    controls = _controls(name)
    if caution := controls.caution(store):
        click.echo(f"sckpt: {caution}", err=True)
    said = ""
    while True:
        left = asyncio.run(controls.drain(store, True, requeue))
        requeue, empty = False, not (left.volumes or left.series)
        running = f", and serves the running jobs {', '.join(left.running)}" if left.running else ""
        text = (
            f"{store} holds nothing of pool {name}"
            if empty
            else f"{store} has {left.volumes} volumes of {left.series} series{running}"
        )
        if empty or no_wait:
            return output.print_json(left) if as_json else click.echo(text)
        if text != said:
            click.echo(said := text, err=True)
        time.sleep(2)


@pool.command()
@click.argument("name")
def backup(name: str) -> None:
    """Have each store of pool NAME back up its thin pool's metadata now, as it does every hour."""
    import asyncio

    for store, count in asyncio.run(_controls(name).back_up()).items():
        click.echo(f"{store} has backed up the metadata of {count} checkpoint volumes")


@pool.command()
@click.argument("pool_name", metavar="NAME")
@click.option("--from-backup", is_flag=True, help="Go back to the last backup. Newer checkpoints are removed.")
@click.option("--yes", is_flag=True, help="With --from-backup: do it, and do not just say what would be lost.")
@name_option
def repair(pool_name: str, from_backup: bool, yes: bool, name: str) -> None:
    """Repair the metadata of this store's thin pool for NAME. Stop sckpt-store first.

    The jobs that run on it are requeued. The damaged metadata is kept.
    """
    import asyncio

    from checkpoint_pool.store import repair

    said = asyncio.run(repair.repair(_settings(), name, pool_name, from_backup, yes))
    click.echo(f"{said}. Now run: systemctl start sckpt-store")
