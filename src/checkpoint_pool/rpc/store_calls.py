"""What the controller and the agents ask of a store."""

from typing import ClassVar

from msgspec import Struct

from checkpoint_pool.model.load import Load
from checkpoint_pool.model.options import Options
from checkpoint_pool.model.probe import Export, Probe
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.model.series import Audience, Checkpoint, Claim, Detour, Event, Progress, Series, Shape, Verdict
from checkpoint_pool.rpc.wire import Call


class OfRun[R](Call[R], frozen=True):
    """A change to a series. The store refuses it when the epoch is not the latest."""

    series: str
    epoch: int


class Notice(Struct, frozen=True):
    event: Event
    claim: Claim


class Inventory(Struct, frozen=True):
    series: list[Series]
    """Those that are active, have just ended, or have a copy due."""
    notices: list[Notice]
    loads: dict[str, Load]
    footprints: dict[str, list[tuple[int, str, int]]]
    """For each pool with quotas: a uid, an account, and the bytes of their series."""
    token: str
    receipt: str = ""
    """Drawn for each answer. The next survey gives it back, so that the store knows that it was heard."""


class Survey(Call[Inventory], frozen=True):
    limit: ClassVar[float | None] = 15
    token: str = ""
    """The store's last, if the controller has had no other store take over from it since."""
    receipt: str = ""


class Active(Call[list[Series]], frozen=True):
    limit: ClassVar[float | None] = 15


class Succeed(Call[None], frozen=True):
    """The store becomes the home of each series whose deputy it is, and whose home is lost."""

    pool: str
    lost: dict[str, float]
    """Each with the seconds since the controller last heard it."""


class Told(Call[None], frozen=True):
    events: list[int]


class Found(Struct, frozen=True):
    """As one store has them, which need not be their home."""

    series: Series | None
    source: Series | None
    have_run: list[str] = []
    """The keys of all that a job has written to: the job's own, even if deleted, and those of the name."""


class Find(Call[Found], frozen=True):
    """The series that a job would go on with, or else start from."""

    limit: ClassVar[float | None] = 15
    claim: Claim
    name: str
    source: Ref | None


class Admit(Call[None], frozen=True):
    """Fails unless the job could begin now."""

    claim: Claim
    options: Options
    series: str | None
    nodes: tuple[str, ...]


class Begin(Call[Series], frozen=True):
    """Starts a run. Refused while the run before it is not fenced."""

    limit: ClassVar[float | None] = 180
    claim: Claim
    options: Options
    series: str | None
    """The key, if any store knows of one."""
    nodes: tuple[str, ...]
    partition: str
    restarts: int
    launched: float
    unreachable: dict[str, list[str]]
    """By node, the stores to which it has no path."""


class Stop(OfRun[None], frozen=True):
    """Ends a run for lack of room."""

    why: str


class Fence(OfRun[Series], frozen=True):
    failed: bool = False
    ago: float = 0
    """Since the node was last heard."""


class Prepare(OfRun[str], frozen=True):
    """Finds the resume point and verifies it. Gives its REF."""

    limit: ClassVar[float | None] = None


class OpenProbe(OfRun[None], frozen=True):
    """The store sends `Export`s of clones of the resume point, and removes them when the caller hangs up."""

    nodes: tuple[str, ...]
    unreachable: dict[str, list[str]]


class End(OfRun[None], frozen=True):
    limit: ClassVar[float | None] = None
    outcome: str
    advice: str = ""
    duplicate: bool = False
    """Its job has another series, so this one goes for good, unless it has been used meanwhile."""


class Amend(OfRun[Series], frozen=True):
    """Keeps the controller's own notes. It has no disk of its own."""

    detour: Detour | None = None
    progress: Progress | None = None
    signalled: str | None = None
    copied: bool = False
    reopen: bool = False


class Note(OfRun[None], frozen=True):
    kind: str
    text: str
    audience: Audience = "story"
    probe: Probe | None = None


class Silence(Call[dict[str, float]], frozen=True):
    """For each of these fabric addresses that is heard at all, the seconds since it last sent anything."""

    limit: ClassVar[float | None] = 8
    addresses: tuple[str, ...]
    port: int
    """At which a host that is alive answers, if only to refuse."""


class Grant(Struct, frozen=True):
    series: Series
    export: Export | None
    """None for a node that uses the first node's volume."""
    peers: list[Export]
    greeting: list[str]
    shape: Shape


class Collect(Call[Grant | None], frozen=True):
    """None if this store has no run for the job."""

    identity: str
    node: str
    restarts: int
    """A home that was taken over from may still hold an earlier run to be live."""


class Attached(OfRun[None], frozen=True):
    node: str
    addresses: tuple[str, ...]


class Frozen(Struct, frozen=True):
    shape: Shape
    cost: float


class Snapshot(OfRun[Checkpoint], frozen=True):
    """A conversation, so that the volume is frozen only for the snapshot itself.

    The store says when it has its turn at LVM. The agent freezes and sends `Frozen`, or hangs up.
    The store says when the snapshot exists. The agent thaws and says whether the freeze held throughout.
    """

    limit: ClassVar[float | None] = 150
    reason: str
    label: str = ""


class Checked(Call[None], frozen=True):
    """Waits for a checkpoint's checksums, format checks and second copy, and is refused if it fails them."""

    limit: ClassVar[float | None] = None
    series: str
    number: int


class Grow(OfRun[int], frozen=True):
    used: int


class Judge(OfRun[None], frozen=True):
    """The result of the application's own check of what the run was given."""

    probe: Probe


class IsLive(OfRun[bool], frozen=True):
    limit: ClassVar[float | None] = 10


class Release(OfRun[None], frozen=True):
    """The run's nodes have unmounted its volumes."""

    verdict: Verdict
    ago: float = 0


# For administrators


class Pause(Call[None], frozen=True):
    pool: str
    paused: bool


class Remainder(Struct, frozen=True):
    volumes: int
    series: int
    running: list[str]
    """The jobs that the store still serves."""


class Drain(Call[Remainder], frozen=True):
    pool: str
    draining: bool
