"""What the user's commands report. With --json, these records are printed as they are. Times are Unix seconds."""

from msgspec import Struct

from checkpoint_pool.model.probe import Probe


class CheckpointReport(Struct, frozen=True, kw_only=True):
    ref: str
    number: int
    state: str
    reason: str
    detail: str
    label: str
    time: float
    run: int
    pinned: bool
    size: int | None
    files: int | None
    changed: int | None
    ranks: int | None
    """With the per-node layout."""
    stores: list[str]
    copies: int
    """In how many failure domains all of it is."""
    sent: int


class SeriesReport(Struct, frozen=True, kw_only=True):
    ref: str
    job: str
    uid: int
    pool: str
    key: str
    store: str
    """Its home."""
    term: int
    state: str
    outcome: str
    created: float
    expires: float | None
    volume_size: int
    keep: str
    checkpoints: int
    newest: CheckpointReport | None


class RunReport(Struct, frozen=True, kw_only=True):
    epoch: int
    job: str
    partition: str
    node: str
    nodes: list[str]
    started: float
    ended: float | None
    restored: str


class EventReport(Struct, frozen=True, kw_only=True):
    time: float
    run: int
    kind: str
    text: str
    probe: Probe | None


class Recovery(Struct, frozen=True, kw_only=True):
    epoch: int
    detected: float
    fenced: float | None
    validated: float | None
    queued: float | None
    started: float | None
    restored: str
    work_lost: float


class Summary(Struct, frozen=True, kw_only=True):
    work_lost: float
    useful_share: float | None
    failures: int
    checkpoint_cost: float | None
    time_between_failures: float | None
    suggested_interval: float | None


class Story(Struct, frozen=True, kw_only=True):
    series: SeriesReport
    checkpoints: list[CheckpointReport]
    runs: list[RunReport]
    events: list[EventReport]
    recoveries: list[Recovery]
    summary: Summary


class PoolReport(Struct, frozen=True, kw_only=True):
    name: str
    store: str
    """The first of `stores`."""
    stores: dict[str, str]
    """Each one's state."""
    copies: int
    state: str
    """`up`, `paused`, or why the pool cannot serve."""
    capacity: int | None
    used: int | None
    size: int
    max_size: int
    keep: str
    expire: int
    alternates: dict[str, list[str]]
    quota: int | None
    """The caller's."""
    quota_used: int | None
