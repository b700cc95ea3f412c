"""The blocks that arrive from a store, each checked against its checksum."""

from collections.abc import Callable
from typing import BinaryIO

from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.model.manifest import BLOCK, Entry, shown
from checkpoint_pool.trees.blocks import digest


class Incoming:
    def __init__(self, stream: BinaryIO, total: int, progress: Callable[[int], None]) -> None:
        self._stream = stream
        self._remaining = total
        self._progress = progress
        self._unreported = 0

    def block(self, entry: Entry, number: int, expected: bytes) -> bytes:
        size = entry.block_size(number)
        data = self._read(entry, size)
        if digest(data) != expected:
            raise Failure(
                f"{shown(entry.path)} does not match its checksum at {number * BLOCK >> 20} MiB, so it was "
                "not copied. Check the checkpoint with sckpt verify, or get an older one"
            )
        self._remaining -= size
        self._unreported += size
        if self._unreported >= BLOCK or not self._remaining:
            self._progress(self._unreported)
            self._unreported = 0
        return data

    def _read(self, entry: Entry, size: int) -> bytes:
        pieces = []
        while size:
            try:
                piece = self._stream.read(size)
            except OSError as error:
                raise _interrupted(entry, error.strerror or str(error)) from error
            if not piece:
                raise _interrupted(entry, "the store stopped sending")
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)


def _interrupted(entry: Entry, cause: str) -> Unavailable:
    return Unavailable(
        f"the copy was interrupted in {shown(entry.path)}: {cause}. Run the same command again to continue"
    )
