"""The configuration file, which is the same on every host."""

import ipaddress
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Struct

from checkpoint_pool.errors import Refused
from checkpoint_pool.model import document, places
from checkpoint_pool.model.options import Keep, parse_keep
from checkpoint_pool.model.units import (
    DAY,
    GIB,
    HOUR,
    TIB,
    parse_count,
    parse_ratio,
    parse_share,
    parse_size,
    parse_time,
    show_size,
)

SMALLEST_VOLUME = GIB // 2


def _parse_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", text):
        raise Refused(f"{text!r} is not a name: use up to 63 letters, digits, `_`, `.` and `-`")
    return text


def _parse_address(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        raise Refused(f"{text!r} is not an IP address, such as 192.0.2.11") from None


def _parse_port(text: str) -> int:
    if not 0 < parse_count(text) < 65536:
        raise Refused(f"{text!r} is not a port: give a number from 1 to 65535")
    return int(text)


def _one_of(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise Refused(f"{text!r} is neither {' nor '.join(words)}")
        return text.lower()

    return parse


def _parse_rate(text: str) -> int:
    rate = parse_size(text.removesuffix("/s"))
    if rate < 64 << 10:
        raise Refused(f"{text!r} is too slow: give the bytes for each second, such as 500M")
    return rate


def _parse_latency(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) *(us|µs|ms|s)", text.lower())
    if not match or not float(match[1]):
        raise Refused(f"{text!r} is not a latency: give a number and a unit, such as 500us or 2ms")
    return float(match[1]) / {"s": 1, "ms": 1e3}.get(match[2], 1e6)


def _parse_command(text: str) -> str:
    try:
        shlex.split(text)
    except ValueError:
        raise Refused(f"{text!r} is not a command: close its quotes") from None
    return text


def _parse_thin_pool(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*/\w[\w.+-]*", text, re.ASCII):
        raise Refused(f"{text!r} names no thin pool: write it as GROUP/VOLUME, such as flash/thin")
    return text


Name = Annotated[str, _parse_name]
Address = Annotated[str, _parse_address]
Port = Annotated[int, _parse_port]
Size = Annotated[int, parse_size]
Time = Annotated[int, parse_time]
Share = Annotated[float, parse_share]
Transport = Literal["tcp", "rdma"]
FileSystem = Literal["xfs", "ext4"]


class Store(Struct, frozen=True):
    fabrics: dict[Name, Address]
    host: str | None = None
    port: Port = 7471
    nvme_port: Port = 4420
    transport: Annotated[Transport, _one_of("tcp", "rdma")] = "tcp"
    failure_domain: str | None = None

    def __post_init__(self) -> None:
        if not self.fabrics:
            raise Refused("fabrics: give at least one, such as `a: 192.0.2.11`")


class Alternate(Struct, frozen=True):
    partition: str
    qos: str | None = None
    gres_type: str | None = None
    constraint: str | None = None
    time_limit: Time | None = None
    reservation: str | None = None

    @property
    def has_terms(self) -> bool:
        return self != Alternate(self.partition)


class Quotas(Struct, frozen=True, kw_only=True):
    """By name. The entry `default` is for everyone who has none."""

    users: dict[str, Size] = {}
    accounts: dict[str, Size] = {}

    def __bool__(self) -> bool:
        return bool(self.users or self.accounts)


class Pool(Struct, frozen=True):
    stores: tuple[Name, ...]
    size: Size = TIB
    max_size: Size = 16 * TIB
    keep: Annotated[Keep, parse_keep] = Keep()
    expire: Time = 30 * DAY
    max_expire: Time = 365 * DAY
    undelete: Time = 7 * DAY
    alternates: dict[str, tuple[Alternate, ...]] = {}
    priority_boost: int = 0
    max_restarts: int = 10
    copies: int = 1
    copy_rate: Annotated[int, _parse_rate] | None = None
    lost_after: Time = 600
    scrub: Time = 7 * DAY
    file_system: Annotated[FileSystem, _one_of("xfs", "ext4")] = "xfs"
    thin_pool: Annotated[str, _parse_thin_pool] | None = None
    grow: bool = True
    headroom: Share = 0.2
    overcommit: Annotated[float, parse_ratio] = 100
    quotas: Quotas = Quotas()
    groups: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.stores or len(set(self.stores)) < len(self.stores):
            raise Refused("stores: name each of the pool's stores once, such as `stores: [store1]`")
        if self.copies not in (1, 2):
            raise Refused("copies: give 1 or 2")
        if self.lost_after < 20:
            raise Refused("lost_after: give 20s or more, or a restart of a store would count as its loss")
        if not 0.1 <= self.headroom <= 0.9:
            raise Refused("headroom: give 10% to 90%")
        if not SMALLEST_VOLUME <= self.size <= self.max_size:
            raise Refused(f"size: expected {show_size(SMALLEST_VOLUME)} to max_size ({show_size(self.max_size)})")
        if self.expire > self.max_expire:
            raise Refused("expire: it is longer than max_expire, so raise that too")


class Application(Struct, frozen=True, kw_only=True):
    """How an application shows that a checkpoint is whole. Each field holds globs."""

    complete: tuple[str, ...] = ()
    """Written last."""
    parts: tuple[str, ...] = ()
    """Once one of these is written, a `complete` file must follow."""
    unfinished: tuple[str, ...] = ()
    """Present only while a checkpoint is being written."""
    ignore: tuple[str, ...] = ()


class Contacts(Struct, frozen=True, kw_only=True):
    network: str = "the network team"
    storage: str = "the storage team"


class FastDetection(Struct, frozen=True):
    enabled: bool = False
    silence: Time = 6
    max_nodes: int = 4


class Acceptance(Struct, frozen=True, kw_only=True):
    """What `sckpt doctor` demands."""

    write: Annotated[int, _parse_rate] | None = None
    read: Annotated[int, _parse_rate] | None = None
    p50: Annotated[float, _parse_latency] | None = None
    p99: Annotated[float, _parse_latency] | None = None
    clock_skew: Time = 10


class Config(Struct, frozen=True):
    controllers: tuple[str, ...]
    stores: dict[Name, Store]
    pools: dict[Name, Pool]
    controller_port: Port = 7470
    authenticate_hosts: bool = True
    contacts: Contacts = Contacts()
    fast_detection: FastDetection = FastDetection()
    applications: dict[str, Application] = {}
    notify_command: str | None = None
    warn_after: Time = 2 * HOUR
    signal_patience: Time = 120
    metrics_port: Port | None = None
    metrics_address: Address = "127.0.0.1"
    alert_command: Annotated[str, _parse_command] | None = None
    alert_checkpoint_age: Time = 12 * HOUR
    alert_copy_lag: Time = 900
    acceptance: Acceptance = Acceptance()

    def __post_init__(self) -> None:
        if not self.controllers:
            raise Refused("controllers: name each host that runs slurmctld, such as `controllers: [head]`")
        places: dict[tuple[str, str], str] = {}
        for name, pool in self.pools.items():
            for store in set(pool.stores) - self.stores.keys():
                raise Refused(f"pools.{name}.stores: {store!r} is not under `stores`")
            if pool.copies > len({self.domain(store) for store in pool.stores}):
                raise Refused(f"pools.{name}.copies: two copies need stores in two failure domains")
            for store in pool.stores:
                group = self.thin_pool(name).partition("/")[0]
                if (other := places.setdefault((store, group), name)) != name:
                    raise Refused(f"pools.{name}.thin_pool: pool {other} has the volume group {group} on {store}")

    def pool(self, name: str) -> Pool:
        if name not in self.pools:
            raise Refused(f"there is no pool {name!r}: the pools are {', '.join(self.pools) or 'none'}")
        return self.pools[name]

    def domain(self, store: str) -> str:
        return (self.stores[store].failure_domain if store in self.stores else None) or f"store {store}"

    def thin_pool(self, pool: str) -> str:
        return self.pool(pool).thin_pool or f"sckpt-{pool}/pool"

    @property
    def serving_stores(self) -> list[str]:
        return sorted({store for pool in self.pools.values() for store in pool.stores})


def load(path: Path = places.CONFIG) -> Config:
    try:
        return document.read(path.read_bytes(), Config)
    except OSError as error:
        example = places.shipped("etc") / places.CONFIG.name
        raise Refused(f"cannot read {path}: {error.strerror}. Start from {example}") from None
    except Refused as error:
        raise Refused(f"{path}: {error}") from None
