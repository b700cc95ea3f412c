"""`sckpt install` and `sckpt uninstall`"""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from checkpoint_pool.cli.services import require_root
from checkpoint_pool.errors import Refused

if TYPE_CHECKING:
    from checkpoint_pool.install.plan import Plan

_dry_run = click.option("--dry-run", is_flag=True, help="Print what would change, and change nothing.")
_root = click.option(
    "--root",
    "image",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Work on the system image in this folder. No key is made, and no service is started or stopped.",
)
_slurm_conf = click.option(
    "--slurm-conf",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Read the site's hooks from this copy of slurm.conf, for a host or an image that has none.",
)


def _run(fill: Callable[[Plan], Awaitable[list[str]]], image: Path | None, dry_run: bool) -> None:
    import asyncio

    from checkpoint_pool.install.plan import Plan
    from checkpoint_pool.install.root import Root

    async def work() -> list[str]:
        try:
            plan = Plan(Root.of(image))
            lines = await fill(plan)
        except OSError as error:
            raise Refused(f"cannot read {error.filename}: {error.strerror}. Mend that, or use sudo") from None
        await plan.carry_out(lambda step: click.echo(step, err=True), dry_run)
        return lines

    if image is None:
        require_root()
    for line in asyncio.run(work()):
        click.echo(line)


@click.command()
@click.argument("roles", nargs=-1, required=True, type=click.Choice(["controller", "login", "node", "store"]))
@_dry_run
@click.option("--canary", is_flag=True, help="Use lines for slurm.conf that are safe on nodes that are not installed.")
@_root
@click.option("--python", metavar="PATH", help="With --root: the image's Python that has this package.")
@_slurm_conf
@click.pass_context
def install(
    context: click.Context,
    roles: tuple[str, ...],
    dry_run: bool,
    canary: bool,
    image: Path | None,
    python: str | None,
    slurm_conf: Path | None,
) -> None:
    """Set this host up for its roles, and print the lines for slurm.conf.

    The lines keep the site's own hooks. They alone go to standard output, and slurm.conf is never edited.

    It can be repeated, and must be after an upgrade of Slurm or of this package.
    Services are restarted when the package, the key or the configuration has changed.
    """
    from checkpoint_pool.install import roles as installation

    if python and not (image and python.startswith("/")):
        raise click.UsageError("--python needs --root, and an absolute path as the image sees it")
    request = installation.Request(set(roles), Path(python or sys.executable), canary, slurm_conf)
    _run(lambda plan: installation.install(plan, request, context.find_root().command), image, dry_run)


@click.command()
@_dry_run
@_root
@_slurm_conf
def uninstall(dry_run: bool, image: Path | None, slurm_conf: Path | None) -> None:
    """Remove what install placed, and keep all data.

    It refuses while jobs have volumes on this host. Hooks that slurm.conf still names stay, and do nothing:
    run it again when slurm.conf has changed.
    """
    from checkpoint_pool.install import removal

    _run(lambda plan: removal.uninstall(plan, slurm_conf), image, dry_run)
