"""The kernel's NVMe host, through /dev/nvme-fabrics and sysfs. Other connections on the node are left alone."""

import errno
import os
import re
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from checkpoint_pool.adapters import commands
from checkpoint_pool.config import Store, Transport
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.fabric import NQN_PREFIX, host_id, host_nqn

KEEP_ALIVE = 5
MOST_QUEUES = 8

_CONTROLLERS = Path("/sys/class/nvme")
_SUBSYSTEMS = Path("/sys/class/nvme-subsystem")


class Connection(Struct, frozen=True):
    controller: str
    export: str
    address: str


def _read(attribute: Path | str) -> str:
    try:
        with open(attribute, "rb", buffering=0) as file:
            return file.read(4096).decode(errors="replace").strip()
    except OSError:  # It is being deleted.
        return ""


def _write(attribute: Path, value: str, *harmless: int) -> None:
    """The kernel may be deleting it. Asked to create one that is gone, sysfs would say that it is forbidden."""
    try:
        with open(attribute, "wb", buffering=0, opener=lambda path, _: os.open(path, os.O_WRONLY)) as file:
            file.write(value.encode())
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENODEV, *harmless):
            raise


async def load(transport: Transport) -> None:
    if not Path(f"/sys/module/nvme_{transport}").exists():
        await commands.run("modprobe", f"nvme-{transport}")
    if _read(Path("/sys/module/nvme_core/parameters/multipath")) != "Y":
        raise Unavailable("native NVMe multipath is off: boot the node with nvme_core.multipath=Y")


def connections(export: str | None = None) -> list[Connection]:
    found = []
    for controller in _CONTROLLERS.glob("nvme*"):
        nqn = _read(controller / "subsysnqn")
        if nqn.startswith(NQN_PREFIX) and export in (None, name := nqn.removeprefix(NQN_PREFIX)):
            fields = dict(re.findall(r"(\w+)=([^,]*)", _read(controller / "address")))
            found.append(Connection(controller.name, name, fields.get("traddr", "")))
    return found


def is_reachable(*exports: str) -> bool:
    """Whether each has a live path. Asked every few seconds for every volume, so it reads no more than it must."""
    wanted = {NQN_PREFIX + export for export in exports}
    with suppress(FileNotFoundError):
        for name in os.listdir(_CONTROLLERS):
            nqn = _read(f"{_CONTROLLERS}/{name}/subsysnqn")
            if nqn in wanted and _read(f"{_CONTROLLERS}/{name}/state") == "live":
                wanted.remove(nqn)
                if not wanted:
                    break
    return not wanted


def connect(export: str, address: str, store: Store, node: str, secret: str | None, queues: int) -> None:
    options = {
        "transport": store.transport,
        "traddr": address,
        "trsvcid": store.nvme_port,
        "nqn": f"{NQN_PREFIX}{export}",
        "hostnqn": host_nqn(node),
        "hostid": host_id(node),
        "nr_io_queues": min(os.cpu_count() or 1, queues),
        "keep_alive_tmo": KEEP_ALIVE,
        "reconnect_delay": 2,
        # I/O waits through any outage. The agent, not a timer, decides when to fail it.
        "ctrl_loss_tmo": -1,
    } | ({"dhchap_secret": secret} if secret else {})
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
                    _write(subsystem / "iopolicy", "round-robin")
                    return Path("/dev", namespace.name)
    return None


def bypass_schedulers(export: str) -> None:
    """The kernel gives a path with one queue a scheduler, which only delays what the store orders again."""
    for each in connections(export):
        for scheduler in (_CONTROLLERS / each.controller).glob("nvme*/queue/scheduler"):
            if "[none]" not in _read(scheduler):
                with suppress(OSError):  # It is being deleted.
                    scheduler.write_text("none")


def disconnect(connection: Connection) -> None:
    """The kernel refuses while the first connect is under way. Such a path carries no I/O, and is left as a stray."""
    controller = _CONTROLLERS / connection.controller
    # Controllers' names are reused.
    if _read(controller / "subsysnqn") == f"{NQN_PREFIX}{connection.export}":
        _write(controller / "delete_controller", "1", errno.EBUSY)


def in_flight(connection: Connection) -> int | None:
    """The requests that a path has yet to finish, or None unless it is live."""
    controller = _CONTROLLERS / connection.controller
    if _read(controller / "state") != "live":
        return None
    with suppress(OSError):  # It is being deleted.
        return sum(int(count) for each in controller.glob("nvme*/inflight") for count in _read(each).split())
    return 0
