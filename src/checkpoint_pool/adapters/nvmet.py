"""The kernel's NVMe target, through configfs. Only the store uses this. What others exported is left alone."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from checkpoint_pool.adapters import commands
from checkpoint_pool.adapters.output import reads
from checkpoint_pool.config import Store
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.fabric import NQN_PREFIX, host_nqn

_ROOT = Path("/sys/kernel/config/nvmet")


@contextmanager
def _doing(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"nvmet cannot {what}: {error}") from None


def _subsystem(name: str) -> Path:
    return _ROOT / "subsystems" / f"{NQN_PREFIX}{name}"


def _set(attribute: Path, value: str) -> None:
    """Many attributes refuse any write once they are in use, even of the value that they have."""
    if attribute.read_text().strip() != value:
        attribute.write_text(value)


def _link(link: Path, target: Path) -> None:
    if not link.is_symlink():
        link.symlink_to(target)


class Target:
    def __init__(self, store: Store) -> None:
        self._addresses, self._port, self._transport = (
            list(store.fabrics.values()),
            str(store.nvme_port),
            store.transport,
        )

    async def load(self) -> None:
        await commands.run("modprobe", f"nvmet-{self._transport}")

    def secret_of(self, node: str) -> str:
        """The one that is in force, if the node has an export."""
        key = _ROOT / "hosts" / host_nqn(node) / "dhchap_key"
        return key.read_text().strip() if key.exists() else ""

    def exports(self) -> list[str]:
        return [path.name.removeprefix(NQN_PREFIX) for path in (_ROOT / "subsystems").glob(f"{NQN_PREFIX}*")]

    def define(self, name: str, device: Path, uuid: str, nodes: Mapping[str, str]) -> None:
        """`nodes` has the secret of each, or nothing."""
        subsystem = _subsystem(name)
        namespace = subsystem / "namespaces" / "1"
        with _doing(f"export {name}"):
            namespace.mkdir(parents=True, exist_ok=True)
            _set(subsystem / "attr_serial", uuid.replace("-", "")[:20])
            _set(namespace / "device_path", str(device))
            _set(namespace / "device_uuid", uuid)
            _set(namespace / "enable", "1")
            for node, secret in nodes.items():
                entry = _ROOT / "hosts" / host_nqn(node)
                entry.mkdir(exist_ok=True)
                if secret and not (entry / "dhchap_key").exists():
                    raise Unavailable(
                        "the store's kernel has no DH-HMAC-CHAP: upgrade it, or set `authenticate_hosts: false`"
                    )
                if secret:
                    _set(entry / "dhchap_key", secret)
                _link(subsystem / "allowed_hosts" / entry.name, entry)

    def publish(self, names: Sequence[str]) -> list[str]:
        """Gives the addresses that cannot be served yet.

        The first link opens a port, and a host that then asks for an export that is not linked is told never
        to ask again. So exports are defined first, and linked together.
        """
        missing = []
        for address in self._addresses:
            try:
                port = self._port_at(address)
                for subsystem in map(_subsystem, names):
                    _link(port / "subsystems" / subsystem.name, subsystem)
            except OSError:
                missing.append(address)
        return missing

    def close_ports(self, names: Sequence[str]) -> None:
        for name in names:
            for link in _ROOT.glob(f"ports/*/subsystems/{_subsystem(name).name}"):
                link.unlink()

    def withdraw(self, name: str) -> None:
        """When this returns, no write to the device is in flight, and none can follow."""
        subsystem = _subsystem(name)
        with _doing(f"withdraw {name}"):
            self.close_ports([name])
            for namespace in subsystem.glob("namespaces/*"):
                (namespace / "enable").write_text("0")
                namespace.rmdir()
            for host in subsystem.glob("allowed_hosts/*"):
                host.unlink()
                with suppress(OSError):  # Another export has it.
                    (_ROOT / "hosts" / host.name).rmdir()
            if subsystem.exists():
                subsystem.rmdir()

    def announce_size(self, name: str) -> None:
        with _doing(f"resize {name}"):
            (_subsystem(name) / "namespaces" / "1" / "revalidate_size").write_text("1")

    @reads("ss")
    async def silence(self) -> dict[str, float]:
        """For each connected address, the seconds since it last sent anything."""
        listing = await commands.run("ss", "-HtinO", "state", "established", f"sport = :{self._port}", limit=4)
        silent: dict[str, float] = {}
        for line in listing.splitlines():
            address = line.split()[3].rpartition(":")[0].strip("[]")
            # `ss` leaves out a time of zero.
            seconds = int(last[1]) / 1000 if (last := re.search(r"\blastrcv:([0-9]+)", line)) else 0.0
            silent[address] = min(seconds, silent.get(address, seconds))
        return silent

    def _port_at(self, address: str) -> Path:
        wanted = {
            "addr_trtype": self._transport,
            "addr_adrfam": "ipv6" if ":" in address else "ipv4",
            "addr_trsvcid": self._port,
            "addr_traddr": address,
        }
        ports = list((_ROOT / "ports").iterdir())
        for port in ports:
            if all((port / name).read_text().strip() == value for name, value in wanted.items()):
                return port
        port = _ROOT / "ports" / str(min(set(range(1, len(ports) + 2)) - {int(p.name) for p in ports}))
        port.mkdir()
        for name, value in wanted.items():
            (port / name).write_text(value)
        return port
