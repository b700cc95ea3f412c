"""What `sckpt doctor`, `sckpt status` and the metrics ask."""

from typing import ClassVar

from msgspec import Struct

from checkpoint_pool.model.checkup import Brief, Checkup, Facts
from checkpoint_pool.model.leaks import Held
from checkpoint_pool.model.status import Link, Paths, Status, Timing
from checkpoint_pool.rpc.user_calls import OfUser
from checkpoint_pool.rpc.wire import Call


class CheckAll(Call[Checkup], frozen=True):
    limit: ClassVar[float | None] = None


class Inspect(Call[Facts], frozen=True):
    brief: Brief


class Stocktake(Call[Held], frozen=True):
    limit: ClassVar[float | None] = 180


class BackUp(Call[int], frozen=True):
    """The store backs up the pool's thin metadata now, and gives the number of checkpoint volumes in it."""

    limit: ClassVar[float | None] = None
    pool: str


class Clock(Call[float], frozen=True):
    limit: ClassVar[float | None] = 10


class Echo(Call[int], frozen=True):
    """The store gives its MTU towards `source`, and then sends each blob back, up to an empty one."""

    source: str


class Overview(OfUser[Status], frozen=True):
    limit: ClassVar[float | None] = 20


class NodeVitals(Struct, frozen=True):
    """Losses, retries and timings are those since the last answer."""

    paths: list[Paths]
    down: dict[str, list[str]]
    """By series."""
    timings: list[Timing]


class NodePulse(Call[NodeVitals], frozen=True):
    limit: ClassVar[float | None] = 5


class StoreVitals(Struct, frozen=True):
    time: float
    links: list[Link]
    uncopied: dict[str, tuple[int, float]]
    """By pool: how many checkpoints lack a copy, and the age of the oldest."""
    timings: list[Timing]
    """Since the last answer."""


class StorePulse(Call[StoreVitals], frozen=True):
    limit: ClassVar[float | None] = 8
