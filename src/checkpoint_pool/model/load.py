"""How one store's share of a pool stands."""

from msgspec import Struct


class Load(Struct, frozen=True, kw_only=True):
    problem: str = ""
    """Why it cannot serve."""
    capacity: int = 0
    data: float = 0
    metadata: float = 0
    """The shares that are in use."""
    spare: int = 0
    """The free bytes of the volume group, into which the thin pool can grow."""
    volumes: int = 0
    promised: int = 0
    """The number and the virtual size of the volumes of running jobs."""
    draining: bool = False
    paused: bool = False

    @property
    def used(self) -> int:
        return int(self.capacity * self.data)

    @property
    def overcommit(self) -> float:
        return self.promised / self.capacity if self.capacity else 0
