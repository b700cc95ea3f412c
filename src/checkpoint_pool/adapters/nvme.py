"""The kernel's NVMe host, through /dev/nvme-fabrics and sysfs. Other connections on the node are left alone."""

import asyncio
import errno
import os
import re
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from checkpoint_pool.adapters import commands
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.fabric import NQN_PREFIX, Host

KEEP_ALIVE = 5
MOST_QUEUES = 8

_CONTROLLERS = Path("/sys/class/nvme")
_SUBSYSTEMS = Path("/sys/class/nvme-subsystem")


class Connection(Struct, frozen=True):
    controller: str
    export: str
    address: str
    source: str


def _read(attribute: Path | str) -> str:
    try:
        with open(attribute, "rb", buffering=0) as file:
            return file.read(4096).decode().strip()
    except OSError:  # It is being deleted.
        return ""


async def load() -> None:
    if not Path("/sys/module/nvme_tcp").exists():
        await commands.run("modprobe", "nvme-tcp")
    if _read(Path("/sys/module/nvme_core/parameters/multipath")) != "Y":
        raise Unavailable("native NVMe multipath is off: boot the node with nvme_core.multipath=Y")


def connections(export: str | None = None) -> list[Connection]:
    found = []
    for controller in _CONTROLLERS.glob("nvme*"):
        nqn = _read(controller / "subsysnqn")
        if nqn.startswith(NQN_PREFIX) and export in (None, name := nqn.removeprefix(NQN_PREFIX)):
            fields = dict(re.findall(r"(\w+)=([^,]*)", _read(controller / "address")))
            found.append(Connection(controller.name, name, fields.get("traddr", ""), fields.get("src_addr", "")))
    return found


def is_reachable(export: str) -> bool:
    """Asked every few seconds for every volume, so it reads no more than it must."""
    with suppress(FileNotFoundError):
        for name in os.listdir(_CONTROLLERS):
            folder = f"{_CONTROLLERS}/{name}"
            if _read(f"{folder}/subsysnqn") == NQN_PREFIX + export and _read(f"{folder}/state") == "live":
                return True
    return False


async def reach(address: str, port: int, limit: float) -> None:
    """The kernel connects one path at a time, for the whole node, and would spend minutes on a dead address."""
    async with asyncio.timeout(limit):
        _, writer = await asyncio.open_connection(address, port)
    writer.close()


def connect(export: str, address: str, port: int, host: Host) -> None:
    options = {
        "transport": "tcp",
        "traddr": address,
        "trsvcid": port,
        "nqn": f"{NQN_PREFIX}{export}",
        "hostnqn": host.nqn,
        "hostid": host.id,
        "nr_io_queues": min(os.cpu_count() or 1, MOST_QUEUES),
        "keep_alive_tmo": KEEP_ALIVE,
        "reconnect_delay": 2,
        # I/O waits through any outage. The agent, not a timer, decides when to fail it.
        "ctrl_loss_tmo": -1,
    } | ({"dhchap_secret": host.secret} if host.secret else {})
    try:
        with open("/dev/nvme-fabrics", "r+b", buffering=0) as fabrics:
            fabrics.write(",".join(f"{name}={value}" for name, value in options.items()).encode())
    except OSError as error:
        if error.errno != errno.EALREADY:
            raise


def device(export: str, uuid: str) -> Path | None:
    """The multipath device, once it has appeared. From then on it uses every path."""
    for subsystem in _SUBSYSTEMS.glob("*"):
        if _read(subsystem / "subsysnqn") == f"{NQN_PREFIX}{export}":
            for namespace in subsystem.glob("nvme*n*"):
                if _read(namespace / "uuid") == uuid and Path("/dev", namespace.name).exists():
                    (subsystem / "iopolicy").write_text("round-robin")
                    return Path("/dev", namespace.name)
    return None


def disconnect(connection: Connection) -> None:
    controller = _CONTROLLERS / connection.controller
    # Controllers' names are reused.
    if _read(controller / "subsysnqn") == f"{NQN_PREFIX}{connection.export}":
        with suppress(FileNotFoundError):
            (controller / "delete_controller").write_text("1")
