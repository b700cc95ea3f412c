"""`sckpt store`, `sckpt agent` and `sckpt controller`"""

import os
import socket
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import click

from checkpoint_pool.errors import Refused
from checkpoint_pool.model import places


def require_root() -> None:
    if os.geteuid() != 0:
        raise Refused("this command needs root: run it with sudo")


def _run(service: str, serve: Callable[..., Coroutine[Any, Any, None]], name: str) -> None:
    from checkpoint_pool import config
    from checkpoint_pool.adapters import systemd
    from checkpoint_pool.rpc.tls import ClusterKey

    require_root()

    def settings() -> tuple[config.Config, ClusterKey]:
        found = config.load()
        if service == "store" and name not in found.stores:
            raise Refused(f"{places.CONFIG} has no store {name!r}: add it, or give this host's entry with --name")
        return found, ClusterKey(places.KEY)

    systemd.run_service(service, serve(*settings(), name), settings)


name_option = click.option(
    "--name",
    default=lambda: socket.gethostname().partition(".")[0],
    envvar="SCKPT_NAME",
    help="This host's name in slurm.conf or under `stores`, if it is not the short host name.",
)


@click.command()
@name_option
def store(name: str) -> None:
    """The service on a storage server."""
    from checkpoint_pool.store.service import serve

    _run("store", serve, name)


@click.command()
@name_option
def agent(name: str) -> None:
    """The service on compute and login nodes."""
    from checkpoint_pool.agent.service import serve

    _run("agent", serve, name)


@click.command("check-config")
@click.argument("file", default=places.CONFIG, type=click.Path(path_type=Path))
def check_config(file: Path) -> None:
    """Report the first mistake in the configuration FILE, or in the one that is installed."""
    from checkpoint_pool import config

    click.echo(f"{file} is in order. Its pools are {', '.join(config.load(file).pools) or 'none'}")


@click.command()
@name_option
def controller(name: str) -> None:
    """The service beside slurmctld."""
    from checkpoint_pool.controller.service import serve

    _run("controller", serve, name)
