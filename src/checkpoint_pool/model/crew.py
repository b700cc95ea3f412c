"""What the nodes of one run tell each other about their writes."""

from typing import Literal

from msgspec import Struct

from checkpoint_pool.model.series import Shape


class Casualty(Struct, frozen=True):
    """A file whose writer died."""

    path: bytes
    """Empty for whichever was written last."""
    why: str
    """Empty if the file itself is not in doubt."""
    ago: float
    serial: int
    """Rises with each death, since one is told again and again."""


class News(Struct, frozen=True):
    """From a node that writes over NFS: what the server cannot see for itself."""

    open_files: list[tuple[bytes, Literal["write", "append", "mmap"]]] = []
    opened: list[tuple[bytes, bool]] = []
    """Each with whether it was to append."""
    casualties: list[Casualty] = []


class Sight(Struct, frozen=True, kw_only=True):
    """One node's view of what was written since the last checkpoint."""

    obstacle: str | None = None
    changes: int = 0
    dirty: bool = False
    """Something other than logs was written."""
    ripe: bool = False
    quiet: float = 1e9
    """The seconds since that last happened."""
    awaited: float = 0
    """For how many seconds the others' finished writes wait for this node to begin its own."""
    written: int = 0
    """Rises with every write that reaches the device."""
    shape: Shape = {}
    writing: float = 0
    news: News | None = None
