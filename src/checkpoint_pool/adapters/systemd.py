"""A service's life under systemd."""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Coroutine
from typing import Any

from filelock import FileLock, Timeout

from checkpoint_pool.adapters import commands, journal
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model import places


def run_service(name: str, service: Coroutine[Any, Any, None], check: Callable[[], object]) -> None:
    """Runs the host's only instance of a service. SIGTERM cancels it, and SIGHUP starts it anew if `check` passes."""
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[journal.handler(f"sckpt-{name}")])
    logging.getLogger("asyncio").setLevel(logging.ERROR)
    os.umask(0o022)
    places.RUN.mkdir(exist_ok=True)

    def reload() -> None:
        try:
            check()
        except Failure as failure:
            return logging.error("not reloaded, so the running configuration stays in force: %s", failure)
        logging.info("reloading")
        start_anew()

    async def until_stopped() -> None:
        task = asyncio.create_task(service)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload)
        await asyncio.wait([task])
        if task.cancelled():
            # Nothing is tidied: every service recovers from a kill, and a thread may be stuck in I/O.
            os._exit(0)
        task.result()

    try:
        with FileLock(places.RUN / f"{name}.lock", timeout=0, mode=0o600):
            asyncio.run(until_stopped())
    except Timeout:
        service.close()
        raise Refused(f"sckpt {name} is already running on this host") from None


def start_anew() -> None:
    """Every service takes up where it was after a kill, so this is all that a fresh start needs."""
    os.execv(sys.executable, sys.orig_argv)


def ready() -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
            connection.sendto(b"READY=1", address.replace("@", "\0", 1))


async def host_is_stopping() -> bool:
    try:
        await commands.run("systemctl", "is-system-running", limit=10)
    except commands.CommandFailed as failure:
        return failure.said == "stopping"
    return False
