"""What `sckpt doctor` learns of each host, and what it reports."""

from typing import Literal

from msgspec import Struct

Role = Literal["controller", "store", "node", "login"]


class Finding(Struct, frozen=True):
    check: str
    problem: str
    fix: str
    hosts: tuple[str, ...] = ()


class Checkup(Struct, frozen=True):
    hosts: list[str]
    """Those that were examined."""
    findings: list[Finding]


class Brief(Struct, frozen=True):
    """What a host is to look at."""

    role: Role
    settings: dict[str, list[str]] = {}
    """slurmctld's, by their names in lower case. Empty if it did not answer."""
    stores: tuple[str, ...] = ()
    """Those that the host must reach on every fabric."""


class Hook(Struct, frozen=True):
    """One line of slurm.conf, as it works out on one host."""

    key: str
    value: str
    exists: bool
    runs_ours: bool


class Way(Struct, frozen=True, kw_only=True):
    """From a host to a store, on one fabric."""

    store: str
    fabric: str
    address: str
    fault: Literal["", "route", "rdma", "silent", "filtered", "frames"] = ""
    detail: str = ""
    mtu: int = 0
    far_mtu: int = 0


class Nfs(Struct, frozen=True):
    versions: tuple[str, ...] = ()
    """Of the server that runs, such as `+3` and `-4.0`."""
    roots: tuple[str, ...] = ()
    """What is exported with fsid=0."""


class Facts(Struct, frozen=True, kw_only=True):
    host: str
    role: Role
    release: str
    replaced: bool = False
    """The package has changed since the service started."""
    running: str
    written: str
    """Digests of the configuration in force and of the one in the file."""
    unreadable: str = ""
    missing_modules: tuple[str, ...] = ()
    missing_programs: tuple[str, ...] = ()
    multipath_off: bool = False
    shim: str = ""
    """What is wrong with it."""
    plugstack: str | None = None
    """`optional`, `required`, or empty if the shim is not listed."""
    hooks: tuple[Hook, ...] = ()
    nfs: Nfs = Nfs()
    ways: tuple[Way, ...] = ()
    unassigned: tuple[str, ...] = ()
    """A store's fabric addresses that it does not have."""
    without_rdma: tuple[str, ...] = ()
