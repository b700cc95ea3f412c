"""A file in a running job's volume, as the watcher sees it."""

from typing import Literal

from msgspec import Struct


class File(Struct, frozen=True):
    id: bytes
    """Stays the same through renames, and is not reused."""
    path: str
    size: int
    ctime: float
    kind: Literal["file", "directory", "other"] = "file"


class OpenFile(Struct, frozen=True):
    """A file that some process can write to now."""

    file: File
    mode: Literal["write", "append", "mmap"]
