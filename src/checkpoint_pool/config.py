"""The configuration file, which is the same on every host."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated

from msgspec import Struct

from checkpoint_pool.errors import Refused
from checkpoint_pool.model import document, places
from checkpoint_pool.model.options import Keep, parse_keep
from checkpoint_pool.model.units import DAY, GIB, HOUR, TIB, parse_count, parse_size, parse_time, show_size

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


Name = Annotated[str, _parse_name]
Address = Annotated[str, _parse_address]
Port = Annotated[int, _parse_port]
Size = Annotated[int, parse_size]
Time = Annotated[int, parse_time]


class Store(Struct, frozen=True):
    fabrics: dict[Name, Address]
    host: str | None = None
    port: Port = 7471
    nvme_port: Port = 4420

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

    def __post_init__(self) -> None:
        if len(self.stores) != 1:
            raise Refused("stores: a pool has exactly one store, such as `stores: [store1]`")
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

    def __post_init__(self) -> None:
        if len(self.controllers) != 1:
            raise Refused("controllers: name the one host that runs slurmctld, such as `controllers: [head]`")
        for name, pool in self.pools.items():
            for store in set(pool.stores) - self.stores.keys():
                raise Refused(f"pools.{name}.stores: {store!r} is not under `stores`")

    def pool(self, name: str) -> Pool:
        if name not in self.pools:
            raise Refused(f"there is no pool {name!r}: the pools are {', '.join(self.pools) or 'none'}")
        return self.pools[name]

    def store_of(self, pool: str) -> str:
        return self.pool(pool).stores[0]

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
