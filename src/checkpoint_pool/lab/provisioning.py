"""Brings booted guests up to date, doing on each only the stages whose inputs changed."""

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from checkpoint_pool.lab import accounting, cache, installation, interpreter, product, slurm, state
from checkpoint_pool.lab.debian import Debian
from checkpoint_pool.lab.guest import Guest
from checkpoint_pool.lab.interpreter import Interpreter
from checkpoint_pool.lab.product import Product
from checkpoint_pool.lab.progress import Progress, step
from checkpoint_pool.lab.topology import HEAD, Host
from checkpoint_pool.lab.waiting import on_each


@dataclass(frozen=True)
class Stage:
    name: str
    doing: str
    inputs: Callable[[], str]
    apply: Callable[[Guest], object]
    kinds: tuple[str, ...] = ("head", "store", "node")
    head_first: bool = False
    # A stage whose work this one does as well.
    covers: Stage | None = None

    def is_due(self, host: Host) -> bool:
        return host.kind in self.kinds and Guest(host).note(f"{self.name}-done").read() != self.inputs().encode()

    def perform(self, host: Host) -> None:
        guest = Guest(host)
        done = guest.note(f"{self.name}-done")
        done.write(b"")
        self.apply(guest)
        guest.sync()
        if self.covers:
            guest.note(f"{self.covers.name}-done").write(self.covers.inputs().encode())
        done.write(self.inputs().encode())


def _set_identity(guest: Guest) -> None:
    identity = {
        "/etc/hostname": f"{guest.host.name}\n".encode(),
        "/etc/nvme/hostid": f"{guest.identity}\n".encode(),
        "/etc/nvme/hostnqn": f"nqn.2014-08.org.nvmexpress:uuid:{guest.identity}\n".encode(),
    }
    guest.write(identity | slurm.files() | slurm.drop_in(b""))
    if guest.host.kind in slurm.DAEMONS:
        guest.write({"/etc/munge/munge.key": state.MUNGE_KEY.read()}, mode=0o600, owner="munge")
        guest.call("systemctl", "start", "munge")


def _restart_services(guest: Guest) -> None:
    units = installation.UNITS[guest.host.kind]
    # Units that crashed on the previous code may have used up their start limit.
    guest.call("systemctl", "reset-failed", *units)
    guest.call("systemctl", "restart", *units)


def _restart_slurm(guest: Guest) -> None:
    daemon = slurm.DAEMONS[guest.host.kind]
    guest.write(slurm.files())
    guest.call("systemctl", "--root=/", "enable", "munge", daemon)
    guest.call("systemctl", "restart", daemon)


def _stages(python: Interpreter) -> list[Stage]:
    package = Product.installed()
    files = package.digest
    installed = cache.digest({package.install_digest: installation.configuration()})
    archive = functools.cache(lambda: package.archive(python))
    compiling = threading.Lock()

    def copy(guest: Guest) -> None:
        with compiling:
            data = archive()
        guest.call("sh", "-ec", product.UNPACK, "sh", interpreter.SITE_PACKAGES, stdin=data)

    restart = Stage("restart", "restarting the services on", lambda: files, _restart_services)
    return [
        Stage("identity", "giving identities and keys to", lambda: "once", _set_identity),
        Stage("accounting", "making accounts on", lambda: "once", accounting.set_up, kinds=("head",)),
        Stage("files", "copying the package to", lambda: files, copy),
        Stage(
            "install",
            "running `sckpt install` on",
            lambda: installed,
            installation.install,
            head_first=True,
            covers=restart,
        ),
        restart,
        Stage(
            "slurm",
            "starting Slurm on",
            lambda: installed + cache.digest(slurm.files()),
            _restart_slurm,
            kinds=tuple(slurm.DAEMONS),
            head_first=True,
        ),
    ]


def provision(hosts: Sequence[Host], debian: Debian, progress: Progress) -> None:
    for stage in _stages(interpreter.build(debian, product.requirements(), progress)):
        if due := [host for host in hosts if stage.is_due(host)]:
            with step(progress, f"{stage.doing} {' '.join(host.name for host in due)}"):
                if stage.head_first and HEAD in due:
                    stage.perform(HEAD)
                on_each([host for host in due if stage.is_due(host)], stage.perform)
