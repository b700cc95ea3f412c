"""The store's end of `get`."""

import errno
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from checkpoint_pool.model.manifest import BLOCK, Entry, Manifest
from checkpoint_pool.trees.blocks import read_at
from checkpoint_pool.trees.listing import open_checkpoint
from checkpoint_pool.trees.request import decode_request
from checkpoint_pool.trees.tree import Tree
from checkpoint_pool.trees.unreadable import Unreadable


def send(root: Path, manifest: Manifest, request: bytes) -> Iterator[bytes]:
    """The requested blocks, in chunks of 1 to 2 MiB. A bad request is refused before any iteration."""
    return _chunks(root, decode_request(request, manifest))


def _chunks(root: Path, wanted: list[tuple[Entry, int]]) -> Iterator[bytes]:
    pending: list[bytes] = []
    pending_size = 0
    with open_checkpoint(root) as tree:
        for entry, skipped in wanted:
            for data in _blocks(tree, entry, skipped):
                pending.append(data)
                pending_size += len(data)
                if pending_size >= BLOCK:
                    yield b"".join(pending)
                    pending, pending_size = [], 0
    if pending:
        yield b"".join(pending)


def _blocks(tree: Tree, entry: Entry, skipped: int) -> Iterator[bytes]:
    try:
        descriptor = tree.open(entry.path)
        try:
            for number, _ in islice(entry.blocks(), skipped, None):
                size = entry.block_size(number)
                data = read_at(descriptor, number * BLOCK, size)
                if len(data) < size:
                    raise OSError(errno.EIO, "It is shorter than its manifest says")
                yield data
        finally:
            os.close(descriptor)
    except OSError as error:
        raise Unreadable(entry.path, error) from error
