"""`sckpt pool`"""

import click

from checkpoint_pool.cli.services import require_root


@click.group()
def pool() -> None:
    """Manage the thin pools of this storage server."""


@pool.command()
@click.argument("name")
@click.argument("devices", nargs=-1, required=True)
def create(name: str, devices: tuple[str, ...]) -> None:
    """Make the thin pool for NAME on empty DEVICES."""
    import asyncio

    from checkpoint_pool import config
    from checkpoint_pool.store import pools

    require_root()
    config.load().pool(name)
    click.echo(asyncio.run(pools.create(name, devices)))
