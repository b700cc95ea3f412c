"""`sckpt key`"""

import click

from checkpoint_pool.cli.services import require_root
from checkpoint_pool.model import places

_SPREAD = f"Copy {places.KEY} to every host, and run `systemctl reload 'sckpt-*'` on each"


@click.group()
def key() -> None:
    """Replace the cluster key while jobs run, in three steps: add, use, prune.

    After each step, the file must reach every host, and its services must be reloaded.
    """


@key.command()
def add() -> None:
    """Make a new key, which hosts will trust but not use yet."""
    from checkpoint_pool.install import key as keys

    require_root()
    keys.add(places.KEY)
    click.echo(f"{_SPREAD}. Then: sckpt key use")


@key.command()
def use() -> None:
    """Have hosts use the new key, and still trust the old one."""
    from checkpoint_pool.install import key as keys

    require_root()
    keys.use(places.KEY)
    click.echo(f"{_SPREAD}. Then: sckpt key prune")


@key.command()
def prune() -> None:
    """Stop trusting the old key."""
    from checkpoint_pool.install import key as keys

    require_root()
    keys.prune(places.KEY)
    click.echo(_SPREAD)
