"""What hooks and agents ask of the controller."""

from msgspec import Struct

from checkpoint_pool.model.series import Claim
from checkpoint_pool.rpc.wire import Call

HEARTBEAT = 2
LINK_LIMIT = 20
"""Either end gives up a standing connection that has been silent for so long."""


class Start(Call[None], frozen=True):
    environment: dict[str, str]


class Wake(Call[None], frozen=True):
    pass


class Bounce(Call[str], frozen=True):
    """A node cannot give a job its volume, or the job turned it down. Gives the cause to show to the job."""

    claim: Claim
    node: str
    cause: str


class Attend(Call[None], frozen=True):
    """An agent's standing connection. `Message`s follow in both directions."""

    node: str


class Message(Struct, frozen=True):
    """An order with its call, the reply with the same id, or, with id 0, a heartbeat."""

    id: int = 0
    line: bytes = b""
