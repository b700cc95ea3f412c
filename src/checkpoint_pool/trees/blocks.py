"""Reading and hashing the blocks of one file."""

import errno
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import Self

from blake3 import blake3

from checkpoint_pool.model.manifest import BLOCK, DIGEST_SIZE
from checkpoint_pool.trees.tree import Tree

_THREADS = 4
_LONGEST_SPAN = 32
_SPANS_AT_ONCE = 64
_ZEROS = bytes(BLOCK)


def digest(data: bytes) -> bytes:
    return blake3(data).digest(DIGEST_SIZE)


def all_zeros(data: bytes) -> bool:
    return _ZEROS.startswith(data)


def read_at(descriptor: int, offset: int, length: int) -> bytes:
    """Gives less than `length` only at the end of the file."""
    data = os.pread(descriptor, length, offset)
    # The kernel returns the pages before a bad one, and reports the error only to the next read.
    while len(data) < length and (more := os.pread(descriptor, length - len(data), offset + len(data))):
        data += more
    return data


class Hasher:
    """Hashes files one after another, sharing out the blocks of a large one among threads."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="hasher")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown()

    def blocks(self, tree: Tree, path: bytes, size: int) -> list[tuple[int, bytes]]:
        """The number and digest of each block that is not all zeros, of a file just seen to be regular."""
        if size == 0:
            return []
        descriptor = tree.open_known(path)
        try:
            if size <= BLOCK:
                data = read_at(descriptor, 0, size)
                return [] if all_zeros(data) else [(0, digest(data))]
            found: list[tuple[int, bytes]] = []
            spans = _data_spans(descriptor, size)
            while batch := list(islice(spans, _SPANS_AT_ONCE)):
                tasks = [self._threads.submit(_hash_span, descriptor, size, span) for span in batch]
                # Even after an error, no thread may still be reading when the descriptor is closed.
                for task in tasks:
                    task.exception()
                found.extend(chain.from_iterable(task.result() for task in tasks))
            return found
        finally:
            os.close(descriptor)


def _data_spans(descriptor: int, size: int) -> Iterator[range]:
    """The numbers of the blocks that are not wholly in a hole, in pieces for one thread each."""
    step = max(1, min(_LONGEST_SPAN, size // BLOCK // _THREADS))
    end = 0
    while end * BLOCK < size:
        try:
            start = os.lseek(descriptor, end * BLOCK, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        hole = min(size, os.lseek(descriptor, start, os.SEEK_HOLE))
        end = -(-hole // BLOCK)
        for first in range(start // BLOCK, end, step):
            yield range(first, min(first + step, end))


def _hash_span(descriptor: int, size: int, span: range) -> list[tuple[int, bytes]]:
    found = []
    for number in span:
        data = read_at(descriptor, number * BLOCK, min(BLOCK, size - number * BLOCK))
        if not all_zeros(data):
            found.append((number, digest(data)))
    return found
