"""`sckpt install` and `sckpt pool`"""

import click

from checkpoint_pool.cli.services import require_root


@click.command()
@click.argument("roles", nargs=-1, required=True, type=click.Choice(["controller", "login", "node", "store"]))
def install(roles: tuple[str, ...]) -> None:
    """Set this host up for its roles, and print the lines for slurm.conf.

    It can be repeated, and must be after an upgrade of Slurm or of this package.
    """
    import asyncio

    from checkpoint_pool.install import roles as installation

    require_root()
    for line in asyncio.run(installation.install(set(roles), lambda step: click.echo(step, err=True))):
        click.echo(line)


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
