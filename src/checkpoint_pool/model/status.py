"""How the cluster stands. `sckpt status --json` prints a `Status` as it is."""

from msgspec import Struct

from checkpoint_pool.model.load import Load

BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class Timing(Struct):
    operation: str
    pool: str
    total: float
    counts: list[int]
    """For each of `BUCKETS`, and then for all that took longer."""


class Paths(Struct, kw_only=True):
    """To one store on one fabric. Each volume on each node has one."""

    store: str
    fabric: str
    live: int = 0
    down: int = 0
    losses: int = 0
    retried: int = 0
    """Requests that were in flight on a path when it was last seen alive."""
    recent_losses: int = 0
    """In the last ten minutes, on the node that had the most."""


class Link(Struct, frozen=True, kw_only=True):
    """A store's interface on one fabric, in bytes."""

    store: str
    fabric: str
    received: int
    sent: int
    speed: int | None
    load: float | None = None
    """For each second, in the busier direction."""


class Share(Struct, frozen=True, kw_only=True):
    """One store's part of a pool. While the store is away, the figures are its last."""

    store: str
    load: Load
    lost: bool
    growth: float | None
    """Bytes for each second, over the last hour."""


class PoolStatus(Struct, frozen=True, kw_only=True):
    name: str
    shares: list[Share]
    running: int
    waiting: int
    checkpoint_age: float
    """The longest that a running job has gone without a checkpoint."""
    uncopied: int
    copy_lag: float
    """The age of the oldest checkpoint that lacks a copy."""
    recoveries: int
    """After failures, since the controller started."""


class JobStatus(Struct, frozen=True, kw_only=True):
    job: str
    uid: int
    pool: str
    series: str
    running: bool
    nodes: tuple[str, ...]
    checkpoint_age: float | None
    paths_down: tuple[str, ...]


class Alert(Struct, frozen=True):
    name: str
    severity: str
    labels: dict[str, str]
    summary: str


class Status(Struct, frozen=True, kw_only=True):
    time: float
    agents: int
    silent_agents: int
    pools: list[PoolStatus]
    paths: list[Paths]
    links: list[Link]
    timings: list[Timing]
    alerts: list[Alert] = []
    jobs: list[JobStatus] = []
    """The caller's own, or everyone's for root."""
