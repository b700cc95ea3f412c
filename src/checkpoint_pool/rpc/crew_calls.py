"""What the nodes of one run ask of each other. Agents listen on no port, so the series' home passes these on."""

from typing import ClassVar

from msgspec import Struct

from checkpoint_pool.model.crew import News, Sight
from checkpoint_pool.model.series import Checkpoint, Verdict
from checkpoint_pool.rpc.wire import Call

# Of the home


class Join(Call[None], frozen=True):
    """The store sends an `ok`, and the connection becomes a `Link`."""

    series: str
    epoch: int
    node: str


class PassOn(Call[dict[str, bytes]], frozen=True):
    """Gives each node's answering line."""

    series: str
    epoch: int
    nodes: tuple[str, ...]
    line: bytes
    seconds: float | None


# The leader asks every node


class Look(Call[Sight], frozen=True):
    limit: ClassVar[float | None] = 20
    asked_ago: float | None = None
    """Since the job was sent its signal."""


class Flush(Call[int], frozen=True):
    """Gives `Sight.written`."""

    limit: ClassVar[float | None] = None
    saving: bool


class Freeze(Call[Sight], frozen=True):
    """A watchdog thaws the volume if `Thaw` never comes."""

    limit: ClassVar[float | None] = 15
    look: bool


class Thaw(Call[bool], frozen=True):
    """Gives whether the freeze held until now."""

    limit: ClassVar[float | None] = 10


class Conclude(Call[None], frozen=True):
    """Until a node hears that the snapshot was kept, it holds its writes to be unsaved."""

    limit: ClassVar[float | None] = 5
    kept: bool


class Waits(Call[bool], frozen=True):
    """Gives whether the job still waits for that save. Once told that it has failed, the job writes on."""

    limit: ClassVar[float | None] = 10
    ticket: str


class Stay(Call[None], frozen=True):
    """Answered while the node is still with the run."""

    limit: ClassVar[float | None] = 3


# The others ask the leader


class Share(Struct, frozen=True):
    path: str
    addresses: dict[str, str]
    """By fabric."""


class Enter(Call[Share], frozen=True):
    """Has the volume exported to this node over NFS."""

    node: str
    addresses: tuple[str, ...]


class SaveAll(Call[Checkpoint], frozen=True):
    limit: ClassVar[float | None] = None
    label: str
    node: str = ""
    ticket: str = ""
    """From any node but the leader."""


class Ripe(Call[None], frozen=True):
    limit: ClassVar[float | None] = 10


class Tell(Call[None], frozen=True):
    limit: ClassVar[float | None] = 20
    node: str
    news: News


class Leave(Call[None], frozen=True):
    """The node has flushed its writes and unmounted."""

    limit: ClassVar[float | None] = 20
    node: str
    verdict: Verdict
    news: News | None
