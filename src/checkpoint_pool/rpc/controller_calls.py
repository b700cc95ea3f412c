"""What hooks and agents ask of the controller."""

from typing import ClassVar

from checkpoint_pool.model.series import Claim
from checkpoint_pool.rpc.wire import Call


class Start(Call[None], frozen=True):
    oldest: ClassVar[int] = 1
    environment: dict[str, str]


class Wake(Call[None], frozen=True):
    oldest: ClassVar[int] = 1


class Bounce(Call[str], frozen=True):
    """A node cannot give a job its volume, or the job turned it down. Gives the cause to show to the job."""

    claim: Claim
    node: str
    cause: str
    guarded: bool = True
    """The node's shim will refuse the job's tasks."""


class Stranded(Call[None], frozen=True):
    """A node has had no path to its volume for the pool's `lost_after`."""

    claim: Claim
    restarts: int
    cause: str


class HookKilled(Call[bool], frozen=True):
    """Gives whether nothing is left to undo."""

    node: str
    hook: str
    job: int
    age: float
    """The seconds since the hook began."""


class Attend(Call[None], frozen=True):
    """An agent's standing connection, which becomes a `Link`."""

    node: str
