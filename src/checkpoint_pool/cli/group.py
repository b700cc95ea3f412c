"""The table of commands. Each command's module is imported only when that command is used."""

from importlib import import_module

import click

from checkpoint_pool.errors import Failure
from checkpoint_pool.model.text import printable

_MODULES = {
    "save": "saving",
    "list": "looking",
    "show": "story",
    "ls": "files",
    "get": "files",
    "verify": "editing",
    "pin": "editing",
    "unpin": "editing",
    "extend": "editing",
    "resize": "editing",
    "rm": "editing",
    "undelete": "editing",
    "pools": "looking",
    "install": "install",
    "uninstall": "install",
    "pool": "pool",
    "key": "key",
    "check-config": "services",
    "doctor": "doctor",
    "drill": "drill",
    "status": "status",
    "store": "services",
    "agent": "services",
    "controller": "services",
    "lab": "lab",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        members = vars(import_module(f"checkpoint_pool.cli.{_MODULES[cmd_name]}")).values()
        return next(each for each in members if isinstance(each, click.Command) and each.name == cmd_name)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except Failure as failure:
            for line in f"sckpt: {failure}".split("\n"):
                click.echo(printable(line), err=True)
            ctx.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="slurm-checkpoint-pool")
def sckpt() -> None:
    """Checkpoint volumes for Slurm jobs.

    A REF is JOB, NAME, JOB@N or NAME@N. Without @N it means the newest good checkpoint.
    """
