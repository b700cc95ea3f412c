"""The names and metadata of a tree, without reading any file."""

import os
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from checkpoint_pool.errors import Refused
from checkpoint_pool.model.manifest import Entry, Kind, shown
from checkpoint_pool.trees.tree import Tree
from checkpoint_pool.trees.unreadable import Unreadable

# These bound the memory that one user's tree can take from a store.
LONGEST_PATH = 4096
MOST_NAMES = 2_000_000
MOST_PATH_BYTES = 256 << 20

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


def walk(tree: Tree) -> Iterator[Entry]:
    """Entries without checksums, in a fixed order: all of one directory, then each directory in it."""
    names_seen = path_bytes = 0
    pending = [b""]
    while pending:
        parent = pending.pop()
        directories = []
        for name in _names(tree, parent):
            path = parent + b"/" + name if parent else name
            names_seen += 1
            path_bytes += len(path)
            if len(path) > LONGEST_PATH:
                raise Refused(
                    f"a path that starts with {shown(path[:60])} is longer than the limit of "
                    f"{LONGEST_PATH} bytes. Nest the directories less deeply"
                )
            if names_seen > MOST_NAMES or path_bytes > MOST_PATH_BYTES:
                raise Refused(
                    f"the directory exceeds the limit of {MOST_NAMES:,} names or {MOST_PATH_BYTES >> 20} MiB "
                    "of paths. Pack small files into archives"
                )
            try:
                entry = _entry(tree.directory(parent), name, path)
            except OSError as error:
                raise Unreadable(path, error) from error
            if entry is not None:
                if entry.kind == "directory":
                    directories.append(path)
                yield entry
        pending.extend(reversed(directories))


def _names(tree: Tree, path: bytes) -> list[bytes]:
    try:
        descriptor = os.open(".", os.O_RDONLY, dir_fd=tree.directory(path))
        try:
            with os.scandir(descriptor) as listing:
                return sorted(os.fsencode(item.name) for item in islice(listing, MOST_NAMES + 1))
        finally:
            os.close(descriptor)
    except OSError as error:
        raise Unreadable(path, error) from error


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
