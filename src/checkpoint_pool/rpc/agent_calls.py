"""What hooks, jobs and the controller ask of an agent."""

from typing import ClassVar

from checkpoint_pool.model.probe import Export, Probe
from checkpoint_pool.model.series import Claim
from checkpoint_pool.rpc.wire import Call


class Prolog(Call[None], frozen=True):
    oldest: ClassVar[int] = 1
    environment: dict[str, str]


class Epilog(Call[None], frozen=True):
    oldest: ClassVar[int] = 1
    job: int


class Save(Call[str], frozen=True):
    oldest: ClassVar[int] = 1
    directory: str
    label: str = ""
    wait: bool = False


class Verified(Call[None], frozen=True):
    """From the job, after it ran --checkpoint-verify."""

    oldest: ClassVar[int] = 1
    directory: str
    seconds: float
    error: str = ""


class Detach(Call[None], frozen=True):
    """Returns once the store has the node's report on that run."""

    limit: ClassVar[float | None] = 300
    series: str
    epoch: int
    dead: tuple[str, ...] = ()
    """The run's other nodes that are not worth waiting for."""
    fenced: bool = False
    """The run is lost, so its last writes are not worth waiting for either."""


class Reach(Call[list[str]], frozen=True):
    """Gives those of the stores that the node can reach on no fabric."""

    limit: ClassVar[float | None] = 6
    stores: tuple[str, ...]


class Prove(Call[Probe], frozen=True):
    limit: ClassVar[float | None] = 90
    export: Export


class Expect(Call[None], frozen=True):
    """The job is about to get its signal."""

    limit: ClassVar[float | None] = 5
    series: str
    label: str = ""


class Answer(Call[int], frozen=True):
    """Waits for the checkpoint that `Expect` announced, or, with no signal, takes one when it is safe."""

    limit: ClassVar[float | None] = None
    series: str
    signalled: bool
    label: str = ""


class CopyOut(Call[None], frozen=True):
    limit: ClassVar[float | None] = None
    claim: Claim
    ref: str
    directory: str
