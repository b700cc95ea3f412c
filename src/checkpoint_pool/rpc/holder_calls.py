"""What stores ask of each other, and of themselves. A series' home keeps its records; a holder has its volumes."""

from typing import ClassVar, Literal

from msgspec import Struct

from checkpoint_pool.model.load import Load
from checkpoint_pool.model.probe import Export
from checkpoint_pool.model.series import Checkpoint, Dossier
from checkpoint_pool.rpc.wire import Call

# Volumes


class InPool[R](Call[R], frozen=True):
    pool: str


class Order(Struct, frozen=True):
    """On whose behalf a volume is made. It is removed unless that home comes to want it."""

    home: str
    series: str


class Clone(Struct, frozen=True, kw_only=True):
    name: str
    origin: str | None
    """None for an empty file system."""
    size: int
    uuid: str
    nodes: tuple[str, ...]
    tags: set[str] = set()
    """Only the volumes of runs have any."""


class Provide(InPool[list[int]], frozen=True):
    """Makes and exports clones. The holder sends their sizes, and keeps them at least until the caller hangs up."""

    limit: ClassVar[float | None] = 170
    order: Order
    clones: list[Clone]
    newcomer: bool = False
    """The series is new, so it must fit within the headroom and the overcommit limit."""


class HandOut(InPool[list[Export]], frozen=True):
    volumes: dict[str, str | None]
    """Each export, and the snapshot of which it should hold a sample."""
    nodes: tuple[str, ...]


class Capture(InPool[None], frozen=True):
    """A conversation. The holder says when it has its turn at LVM, and is sent the tags of each snapshot.

    It says when they exist, and keeps them at least until the caller hangs up.
    """

    limit: ClassVar[float | None] = 150
    order: Order
    origins: dict[str, str]
    """By the snapshot's name."""
    live: bool


class Withdraw(InPool[None], frozen=True):
    volumes: list[str]


class Stretch(InPool[None], frozen=True):
    limit: ClassVar[float | None] = 150
    volume: str
    size: int


class Finding(Struct, frozen=True, kw_only=True):
    damage: str = ""
    """Only what may be held against the volume itself."""
    cut: str = ""
    """A file is truncated, by its format."""
    size: int = 0
    files: int = 0
    changed: int = 0


class Seal(InPool[Finding], frozen=True):
    """Fences a run's volume and replays its log. It is `changed` unless it is known to equal `earlier`."""

    limit: ClassVar[float | None] = None
    volume: str
    earlier: str | None


class Describe(InPool[Finding], frozen=True):
    """Makes a volume's manifest and checks its files' formats."""

    limit: ClassVar[float | None] = None
    volume: str
    earlier: str | None
    ignore: tuple[str, ...]
    owner: int = 0


class Examine(InPool[Finding], frozen=True):
    """Reads all of a volume again."""

    limit: ClassVar[float | None] = None
    volume: str
    owner: int = 0


class Read(InPool[None], frozen=True):
    """The holder sends the manifest below `path` as a blob. The caller hangs up, or goes on as with `Fetch`."""

    volume: str
    path: bytes


class Measure(InPool[int], frozen=True):
    """The bytes that these volumes take together. Each descends from the one before it."""

    limit: ClassVar[float | None] = None
    volumes: list[str]
    last_is_live: bool


# Copies

Check = Literal["none", "new", "all"]
"""Which files are read on arrival."""


class Receive(InPool[None], frozen=True):
    """A conversation. The holder sends a `Resumption`, and gets the manifest, then `Batch`es up to a null."""

    order: Order
    volume: str
    size: int
    bases: list[str]
    """Snapshots that both stores have, the nearest first."""
    check: Check


class Resumption(Struct, frozen=True):
    base: str | None
    offset: int


class Batch(Struct, frozen=True):
    """Followed by a blob with the bytes of its `data` extents."""

    extents: list[tuple[int, int, Literal["data", "zeros", "unused"]]]
    digest: bytes


class Send(InPool[int], frozen=True):
    """Has a holder copy a volume to another. Gives the bytes sent, and is Refused if the copy fails its checks."""

    limit: ClassVar[float | None] = None
    order: Order
    volume: str
    to: str
    bases: list[str]
    check: Check


# Records


class Presence(Struct, frozen=True):
    incarnation: str
    """Drawn each time that the service starts."""
    loads: dict[str, Load]
    broken: dict[str, tuple[str, str, bool]]
    """The volumes of runs that it cannot go on serving: the series, why, and whether it is for lack of room."""
    owing: set[str]
    """The stores that it has records to send to."""
    overdue: bool = False
    """The store that asks has missed the first checkpoint of a series."""


class Ping(Call[Presence], frozen=True):
    limit: ClassVar[float | None] = 8
    store: str = ""
    """The one that asks, if it is a store."""


class Synced(Struct, frozen=True):
    newer: list[Dossier]
    missing: dict[str, list[str]]
    """By series, the volumes that the records place on the store, and that it does not have."""
    straying: set[str]
    """The series of which it has checkpoints to return."""
    forgotten: dict[str, int] = {}
    """Those that it has removed since it took them over, each with the term in which it went."""


class Sync(Call[Synced], frozen=True):
    limit: ClassVar[float | None] = 30
    dossiers: list[Dossier]
    forgotten: dict[str, int]
    """Each series that is gone, with the term in which it went."""
    heeds: bool = False
    """The caller reads the reply's `forgotten`. Any other would think that its records were accepted."""


class Return(Call[None], frozen=True):
    """Checkpoints that a store has, and that their series' new home never heard of."""

    series: str
    checkpoints: list[Checkpoint]


class Wanted(InPool[list[str]], frozen=True):
    """Gives those of the volumes that the holder must keep for now."""

    limit: ClassVar[float | None] = 10
    holder: str
    volumes: dict[str, str]
    """Each with its series."""
