"""Series, runs and checkpoints. The store's catalogue holds these records, so their fields are a stored format."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from checkpoint_pool.model.options import Options, When
from checkpoint_pool.model.probe import Probe

SEED = 0
"""The number under which a series keeps its clone of the --checkpoint-from source."""


class Claim(Struct, frozen=True, kw_only=True):
    """The Slurm job that uses a series."""

    token: str
    """Drawn at submission, since Slurm reuses job ids."""
    job: int
    label: str
    """The job as users write it: `812`, or `812_7` for an array task."""
    uid: int
    gid: int

    @property
    def identity(self) -> str:
        return f"{self.uid}.{self.job}.{self.token}"


class Files(Struct, frozen=True, array_like=True):
    """The files of one checkpoint whose names differ only in their digits."""

    count: int
    size: int


Shape = dict[str, Files]


class Verdict(Struct, frozen=True):
    """What the agent makes of a run's last state."""

    kind: Literal["checkpoint", "minor", "passed-over"]
    """`minor` is sound, but differs from the last checkpoint only in logs and deletions."""
    detail: str = ""
    shape: Shape = {}
    io_failed: bool = False
    """The volume, or another node of the job, was out of reach around the job's exit."""
    idle: bool = False
    """Nothing but logs was written since the last checkpoint."""


class Volume(Struct, frozen=True):
    """One member of a run's group of volumes."""

    name: str
    uuid: str
    node: str
    store: str


class Run(Struct, frozen=True, kw_only=True):
    epoch: int
    job: str
    restarts: int
    """Slurm's count of restarts when this run began."""
    partition: str
    nodes: tuple[str, ...]
    """The first leads: it takes the checkpoints and reports the last state."""
    volumes: tuple[Volume, ...]
    peers: tuple[Volume, ...] = ()
    """Throwaway clones of each rank's restored volume, which every node mounts read-only."""
    started: float
    launched: float = 0
    """The same moment on Slurm's clock."""
    term: int = 0
    """The series' term at that moment."""
    state: Literal["live", "lost", "fenced", "closed"] = "live"
    restored: int | None = None
    restored_ref: str = ""
    restored_time: float = 0
    attached: float | None = None
    hosts: dict[str, tuple[str, ...]] = {}
    """Each node's own addresses on the fabrics."""
    ended: float | None = None
    failed: bool = False
    """The run ended because a node or a store failed."""
    stopped: str = ""
    """Why it was stopped for lack of room. What it had not saved is dropped."""
    verdict: Verdict | None = None
    last_checkpoint: float | None = None
    signalled: tuple[str, ...] = ()

    @property
    def node(self) -> str:
        return self.nodes[0]


class Terms(Struct, frozen=True):
    """What a job asks of Slurm that may have to differ on an alternate partition."""

    qos: str | None = None
    gres: str | None = None
    constraint: str | None = None
    minutes: int | None = None
    """0 is no limit, and None leaves it to the partition."""
    reservation: str | None = None


class Detour(Struct, frozen=True):
    """What recovery has changed in a job, so that the owner's own choices can be told from it."""

    partitions: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    home: tuple[str, ...] = ()
    """The job's own partitions."""
    terms: Terms | None = None
    """The job's own terms, while it has those of an alternate."""
    boost: int = 0


class Progress(Struct, frozen=True):
    """The controller's counts for the job that holds a series."""

    continued: int = 0
    retried: int = 0
    requeued_epoch: int = 0
    """The run for which a requeue was last counted."""
    stopped_epoch: int = 0
    """The run after which the job was last held for making no progress."""


class Succession(Struct, frozen=True, array_like=True):
    term: int
    known: int
    """The highest number among the checkpoints that the new home knew of."""
    numbered: int
    """The highest that it knew to be given out."""


class Series(Struct, frozen=True, kw_only=True):
    key: str
    claim: Claim
    options: Options
    created: float
    size: int
    home: str
    """The store that alone may change these records. Others that hold the series' volumes follow it."""
    deputy: str = ""
    """The store that takes over when the home is lost."""
    term: int = 0
    """Rises with each change of home. Records that were rebuilt from tags have -1."""
    rebuilt: float = 0
    """When that was done."""
    successions: tuple[Succession, ...] = ()
    behind: str = ""
    """The lost home from which these records may not have had the last changes."""
    witnessed: bool = False
    """The deputy has heard that there are checkpoints, or knows that it is behind."""
    state: Literal["active", "ended", "deleted"] = "active"
    run: Run | None = None
    numbered: int = 0
    """The highest checkpoint number that was ever given out."""
    fruitful_epoch: int = 0
    """The last run that made a checkpoint, or the one before the present job's first."""
    saves: bool = False
    detour: Detour = Detour()
    progress: Progress = Progress()
    outcome: str = ""
    ended: float | None = None
    expires: float | None = None
    """When an ended series is deleted, or a deleted one is purged."""
    extension: int = 0
    """What `sckpt extend` asked for while the job was still running."""
    expiry_announced: bool = False
    copy_due: bool = False
    footprint: int = 0
    """The bytes that one copy of its volumes takes. Measured only where there are quotas."""
    measured: int = 0
    """A checksum of the volumes' names at that time."""

    @property
    def authority(self) -> tuple[int, str]:
        """Of two stores' records of one series, those with the greater count."""
        return self.term, self.home

    @property
    def title(self) -> str:
        return self.options.name or self.claim.label

    @property
    def pool(self) -> str:
        return self.options.pool

    @property
    def epoch(self) -> int:
        return self.run.epoch if self.run else 0

    @property
    def when(self) -> When:
        return self.options.when or ("request" if self.saves else "settled")


class Checkpoint(Struct, frozen=True, kw_only=True):
    series: str
    number: int
    epoch: int
    time: float
    volumes: tuple[str, ...]
    """One snapshot for each volume of the run. They are kept, checked and removed together."""
    stores: tuple[tuple[str, ...], ...]
    """For each of them, the stores that have it whole, under the same name."""
    ranked: bool = False
    """It has the per-node layout."""
    reason: str
    state: Literal["checking", "good", "bad", "passed-over"] = "checking"
    """`bad` was a checkpoint and failed a check. `passed-over` never was one."""
    detail: str = ""
    label: str = ""
    origin: str = ""
    minor: bool = False
    pinned: bool = False
    deleted: float | None = None
    """When it was deleted. It can be brought back for the pool's `undelete` time."""
    shape: Shape = {}
    cost: float = 0
    """The seconds that the job spent on writing it."""
    size: int | None = None
    """None until the manifest is made."""
    files: int | None = None
    changed: int | None = None
    verified: float | None = None
    verify_seconds: float = 0
    unverified: tuple[str, ...] = ()
    """The stores that were out of reach at that time."""
    mending: bool = False
    """A copy was found damaged, so the blocks that it shared with others are in doubt too."""
    overtaken: bool = False
    """It is whole, and was passed over only because its store was away."""
    unsealed: bool = False
    """It is a run's own volume, whose log has not been replayed since its store was away."""
    cut_off: bool = False
    """It was passed over only because its store was away. A home that was lost with it may know better."""
    sent: int = 0
    """The bytes that have crossed the network to copy it."""

    def ref(self, series: Series) -> str:
        return f"{series.title}@{self.number}"

    def held_by(self, store: str) -> set[str]:
        return {volume for volume, stores in zip(self.volumes, self.stores, strict=True) if store in stores}

    def with_stores(self, rank: int, stores: Collection[str]) -> tuple[tuple[str, ...], ...]:
        return (*self.stores[:rank], tuple(dict.fromkeys(stores)), *self.stores[rank + 1 :])


Audience = Literal["story", "job", "owner"]
"""Who learns of an event: readers of `sckpt show`, also the job's stderr, or also the owner's mail."""


class Event(Struct, frozen=True, kw_only=True):
    series: str
    epoch: int
    time: float
    kind: str
    text: str
    audience: Audience = "story"
    probe: Probe | None = None
    id: int = 0


class Dossier(Struct, frozen=True, kw_only=True):
    """All the records of one series, as they pass between stores."""

    series: Series
    revision: int
    checkpoints: list[Checkpoint]
    runs: list[Run]
    events: list[Event]
    followers: list[str]

    @property
    def version(self) -> tuple[int, str, int]:
        return *self.series.authority, self.revision
