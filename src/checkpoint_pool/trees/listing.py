"""The names and metadata of a tree, without reading any file."""

import os
import stat
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from checkpoint_pool.errors import Refused
from checkpoint_pool.model.limits import LONGEST_PATH, MOST_NAMES, MOST_PATH_BYTES
from checkpoint_pool.model.manifest import Entry, Kind, shown
from checkpoint_pool.trees.tree import Tree
from checkpoint_pool.trees.unreadable import Unreadable

KINDS: dict[int, Kind] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "symlink",
    stat.S_IFIFO: "fifo",
}


def open_checkpoint(root: Path) -> Tree:
    try:
        return Tree(root)
    except OSError as error:
        raise Unreadable(b"", error) from error


class _Allowance:
    """What is left of the limits on one tree."""

    def __init__(self) -> None:
        self._names, self._bytes = MOST_NAMES, MOST_PATH_BYTES

    def spend(self, names: int, path_bytes: int) -> None:
        self._names -= names
        self._bytes -= path_bytes
        if self._names < 0 or self._bytes < 0:
            raise Refused(
                f"the directory exceeds the limit of {MOST_NAMES:,} names or {MOST_PATH_BYTES >> 20} MiB "
                "of paths. Pack small files into archives"
            )


def walk(tree: Tree) -> Iterator[Entry]:
    """Entries without checksums, in a fixed order: all of one directory, then each directory in it."""
    allowance = _Allowance()
    pending = [b""]
    while pending:
        parent = pending.pop()
        prefix = parent + b"/" if parent else b""
        directories = []
        for name in _names(tree, parent, allowance):
            path = prefix + name
            if len(path) > LONGEST_PATH:
                raise Refused(
                    f"a path that starts with {shown(path[:60])} is longer than the limit of "
                    f"{LONGEST_PATH} bytes. Nest the directories less deeply"
                )
            try:
                entry = _entry(tree.directory(parent), name, path)
            except OSError as error:
                raise Unreadable(path, error) from error
            if entry is not None:
                if entry.kind == "directory":
                    directories.append(path)
                elif entry.target:
                    allowance.spend(0, len(entry.target))
                yield entry
        pending.extend(reversed(directories))


def _names(tree: Tree, path: bytes, allowance: _Allowance) -> list[bytes]:
    """A directory that is over the limits is refused before anything in it is looked at."""
    names: list[bytes] = []
    prefix, encoding = len(path) + bool(path), sys.getfilesystemencoding()
    try:
        descriptor = os.open(".", os.O_RDONLY, dir_fd=tree.directory(path))
        try:
            with os.scandir(descriptor) as listing:
                while batch := [item.name.encode(encoding, "surrogateescape") for item in islice(listing, 1000)]:
                    allowance.spend(len(batch), prefix * len(batch) + sum(map(len, batch)))
                    names += batch
        finally:
            os.close(descriptor)
    except OSError as error:
        raise Unreadable(path, error) from error
    return sorted(names)


def _entry(directory: int, name: bytes, path: bytes) -> Entry | None:
    status = os.lstat(name, dir_fd=directory)
    kind = KINDS.get(stat.S_IFMT(status.st_mode))
    if kind is None:
        return None
    size = status.st_size if kind == "file" else 0
    return Entry(
        path=path,
        kind=kind,
        mode=stat.S_IMODE(status.st_mode),
        size=size,
        mtime_ns=status.st_mtime_ns,
        target=os.readlink(name, dir_fd=directory) if kind == "symlink" else b"",
        linked=kind != "directory" and status.st_nlink > 1,
        inode=status.st_ino,
        ctime_ns=status.st_ctime_ns,
        sparse=status.st_blocks * 512 < size,
    )
