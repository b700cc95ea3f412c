"""What the controller and the agents ask of a store."""

from typing import ClassVar

from msgspec import Struct

from checkpoint_pool.model.options import Options
from checkpoint_pool.model.probe import Export, Probe
from checkpoint_pool.model.series import Audience, Checkpoint, Claim, Detour, Event, Progress, Series, Shape, Verdict
from checkpoint_pool.rpc.wire import Call, R


class OfRun(Call[R], frozen=True):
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


class Survey(Call[Inventory], frozen=True):
    limit: ClassVar[float | None] = 15


class Told(Call[None], frozen=True):
    events: list[int]


class Admit(Call[Series | None], frozen=True):
    """Gives the series that the job would go on with. With `thorough`, fails unless it could begin now."""

    claim: Claim
    options: Options
    thorough: bool = False


class Begin(Call[Series], frozen=True):
    """Starts a run. Refused while the run before it is not fenced."""

    limit: ClassVar[float | None] = 180
    claim: Claim
    options: Options
    node: str
    partition: str
    restarts: int
    launched: float


class Fence(OfRun[Series], frozen=True):
    failed: bool = False
    ago: float = 0
    """Since the node was last heard."""


class Prepare(OfRun[str], frozen=True):
    """Finds the resume point and verifies it. Gives its REF."""

    limit: ClassVar[float | None] = None


class OpenProbe(OfRun[None], frozen=True):
    """The store sends an `Export` of a clone of the resume point, and removes it when the caller hangs up."""

    nodes: tuple[str, ...]


class End(OfRun[None], frozen=True):
    limit: ClassVar[float | None] = None
    outcome: str
    advice: str = ""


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
    """For each fabric address with a connection, the seconds since it last sent anything."""

    limit: ClassVar[float | None] = 5


class Grant(Struct, frozen=True):
    series: Series
    export: Export
    greeting: list[str]
    shape: Shape


class Collect(Call[Grant], frozen=True):
    identity: str
    node: str


class Attached(OfRun[None], frozen=True):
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
    """Waits for a checkpoint's checksums and format checks, and is refused if it fails them."""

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
    """The node has unmounted the volume."""

    verdict: Verdict
    ago: float = 0
