"""`sckpt install`"""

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
