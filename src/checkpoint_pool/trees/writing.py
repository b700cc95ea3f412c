"""Creating the entries of a download. Each is made whole under another name and then renamed."""

import os
import stat
from contextlib import suppress
from itertools import count, islice
from typing import Literal

from checkpoint_pool.errors import Refused
from checkpoint_pool.model.manifest import BLOCK, Entry
from checkpoint_pool.trees.blocks import all_zeros
from checkpoint_pool.trees.incoming import Incoming
from checkpoint_pool.trees.layout import Layout
from checkpoint_pool.trees.tree import Tree

Existing = Literal["refuse", "overwrite", "backup"]

_PAGE = 4096


def make_base(layout: Layout, existing: Existing) -> bool:
    """Returns whether the directory is new."""
    if os.path.isdir(layout.base):
        return False
    _make_room(None, layout.base, existing, layout, b"", for_directory=True)
    os.makedirs(layout.base, layout.base_entry.mode | 0o700 if layout.base_entry else 0o777)
    return True


def final_mode(entry: Entry) -> int:
    return entry.mode if entry.kind == "directory" else entry.mode & ~(stat.S_ISUID | stat.S_ISGID)


class Writer:
    def __init__(self, tree: Tree, layout: Layout, existing: Existing) -> None:
        self._tree = tree
        self._layout = layout
        self._existing = existing

    def directory(self, place: bytes) -> None:
        """Leaves the directory open to its owner, until `set_metadata`."""
        status = self._tree.status(place)
        directory, name = self._tree.locate(place)
        if status is None or not stat.S_ISDIR(status.st_mode):
            _make_room(directory, name, self._existing, self._layout, place, for_directory=True)
            os.mkdir(name, 0o700, dir_fd=directory)
        elif status.st_mode & 0o700 != 0o700:
            os.chmod(name, stat.S_IMODE(status.st_mode) | 0o700, dir_fd=directory)

    def file(self, place: bytes, entry: Entry, kept: int, incoming: Incoming) -> None:
        """Leaves the file readable by its owner, so that a later attempt can recognise it."""
        directory, partial = self._tree.locate(self._layout.partial(place))
        flags = os.O_RDWR | os.O_NOFOLLOW
        descriptor = os.open(partial, flags, dir_fd=directory) if kept else _create(directory, partial)
        try:
            _fill(descriptor, entry, kept, incoming)
            os.fchmod(descriptor, final_mode(entry) | stat.S_IRUSR)
            os.utime(descriptor, ns=(entry.mtime_ns, entry.mtime_ns))
        finally:
            os.close(descriptor)
        self._publish(partial, place)

    def special(self, place: bytes, entry: Entry) -> None:
        directory, partial = self.discard_partial(place)
        if entry.kind == "symlink":
            os.symlink(entry.target, partial, dir_fd=directory)
        else:
            os.mkfifo(partial, 0o600, dir_fd=directory)
        self._publish(partial, place)
        self.set_metadata(place, entry)

    def link(self, place: bytes, sources: Tree, source: bytes, identical: bool) -> None:
        source_directory, source_name = sources.locate(source)
        directory, partial = self.discard_partial(place)
        status = self._tree.status(place)
        if status and os.path.samestat(status, os.lstat(source_name, dir_fd=source_directory)):
            return
        os.link(source_name, partial, src_dir_fd=source_directory, dst_dir_fd=directory, follow_symlinks=False)
        self._publish(partial, place, identical)

    def set_metadata(self, place: bytes, entry: Entry) -> None:
        directory, name = self._tree.locate(place or b".")
        status = os.lstat(name, dir_fd=directory)
        if status.st_mtime_ns != entry.mtime_ns:
            os.utime(name, ns=(entry.mtime_ns, entry.mtime_ns), dir_fd=directory, follow_symlinks=False)
        if not stat.S_ISLNK(status.st_mode) and stat.S_IMODE(status.st_mode) != final_mode(entry):
            os.chmod(name, final_mode(entry), dir_fd=directory)

    def discard_partial(self, place: bytes) -> tuple[int, bytes]:
        """Frees the name under which `place` is assembled, and locates it."""
        directory, partial = self._tree.locate(self._layout.partial(place))
        with suppress(FileNotFoundError):
            os.unlink(partial, dir_fd=directory)
        return directory, partial

    def _publish(self, partial: bytes, place: bytes, identical: bool = False) -> None:
        directory, name = self._tree.locate(place)
        if not identical:
            _make_room(directory, name, self._existing, self._layout, place, for_directory=False)
        os.rename(partial, name, src_dir_fd=directory, dst_dir_fd=directory)


def _make_room(
    directory: int | None, name: bytes, existing: Existing, layout: Layout, place: bytes, for_directory: bool
) -> None:
    if not _exists(directory, name):
        return
    if existing == "refuse":
        raise Refused(f"{layout.shown(place)} appeared during the copy. Add --overwrite or --backup to replace it")
    if existing == "backup":
        backups = (b"%b.~%d~" % (name, number) for number in count(1))
        parent = place.removesuffix(name)
        backup = next(b for b in backups if parent + b not in layout.places and not _exists(directory, b))
        os.rename(name, backup, src_dir_fd=directory, dst_dir_fd=directory)
    elif stat.S_ISDIR(os.lstat(name, dir_fd=directory).st_mode):
        os.rmdir(name, dir_fd=directory)
    elif for_directory:
        os.unlink(name, dir_fd=directory)


def _exists(directory: int | None, name: bytes) -> bool:
    try:
        os.lstat(name, dir_fd=directory)
    except FileNotFoundError:
        return False
    return True


def _create(directory: int, name: bytes) -> int:
    flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
    try:
        return os.open(name, flags, 0o600, dir_fd=directory)
    except FileExistsError:
        os.unlink(name, dir_fd=directory)
        return os.open(name, flags, 0o600, dir_fd=directory)


def _fill(descriptor: int, entry: Entry, kept: int, incoming: Incoming) -> None:
    blocks = entry.blocks()
    if kept:
        last, _ = next(islice(blocks, kept - 1, None))
        os.ftruncate(descriptor, last * BLOCK + entry.block_size(last))
    omits_zeros = entry.block_count * BLOCK < entry.size
    if entry.sparse or omits_zeros:
        os.ftruncate(descriptor, entry.size)
    for number, expected in blocks:
        data = incoming.block(entry, number, expected)
        (_write_around_zeros if entry.sparse else _write)(descriptor, data, number * BLOCK)
    if omits_zeros and not entry.sparse:
        os.posix_fallocate(descriptor, 0, entry.size)


def _write(descriptor: int, data: bytes, offset: int) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(descriptor, data[written:], offset + written)


def _write_around_zeros(descriptor: int, data: bytes, offset: int) -> None:
    start = 0
    for page in range(0, len(data), _PAGE):
        if all_zeros(data[page : page + _PAGE]):
            _write(descriptor, data[start:page], offset + start)
            start = page + _PAGE
    _write(descriptor, data[start:], offset + start)
