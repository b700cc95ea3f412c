"""What the destination of a download already holds. Nothing here changes it."""

import os
import stat
from dataclasses import dataclass, field

from checkpoint_pool.errors import Failure
from checkpoint_pool.model.manifest import Entry
from checkpoint_pool.trees.blocks import Hasher
from checkpoint_pool.trees.layout import Layout
from checkpoint_pool.trees.listing import KINDS
from checkpoint_pool.trees.tree import Tree


@dataclass
class Survey:
    """Places by what is there. Those in no collection are free.

    `crowded` are the conflicts that are directories with something in them. `resumable` gives the number
    of leading blocks that an earlier attempt left in a file's partial copy.
    """

    identical: set[bytes] = field(default_factory=set)
    conflicts: list[bytes] = field(default_factory=list)
    crowded: list[bytes] = field(default_factory=list)
    resumable: dict[bytes, int] = field(default_factory=dict)


def survey(layout: Layout) -> Survey:
    found = Survey()
    if not os.path.isdir(layout.base):
        if os.path.lexists(layout.base):
            found.conflicts.append(b"")
        return found
    place = b""
    try:
        with Tree(layout.base) as tree, Hasher() as hasher:
            for place, entry in layout.places.items():
                status = tree.status(place)
                if status and _is_identical(tree, hasher, place, entry, status):
                    found.identical.add(place)
                    continue
                if status:
                    found.conflicts.append(place)
                    if stat.S_ISDIR(status.st_mode) and _has_content(tree, place):
                        found.crowded.append(place)
                if entry.block_count and (count := _blocks_kept(tree, hasher, layout.partial(place), entry)):
                    found.resumable[place] = count
    except OSError as error:
        raise Failure(
            f"cannot look at {layout.shown(place)}: {error.strerror}. Mend that, or choose another destination"
        ) from error
    return found


def _is_identical(tree: Tree, hasher: Hasher, place: bytes, entry: Entry, status: os.stat_result) -> bool:
    if KINDS.get(stat.S_IFMT(status.st_mode)) != entry.kind:
        return False
    if entry.kind == "symlink":
        directory, name = tree.locate(place)
        return os.readlink(name, dir_fd=directory) == entry.target
    if entry.kind != "file":
        return True
    try:
        return status.st_size == entry.size and hasher.blocks(tree, place, entry.size) == list(entry.blocks())
    except PermissionError:
        return False


def _has_content(tree: Tree, place: bytes) -> bool:
    descriptor = os.open(".", os.O_RDONLY, dir_fd=tree.directory(place))
    try:
        return bool(os.listdir(descriptor))
    finally:
        os.close(descriptor)


def _blocks_kept(tree: Tree, hasher: Hasher, partial: bytes, entry: Entry) -> int:
    status = tree.status(partial)
    # In a shared directory, someone else could have planted the file in order to read or change it later.
    if status is None or status.st_uid != os.geteuid() or status.st_nlink != 1:
        return 0
    if not stat.S_ISREG(status.st_mode) or status.st_mode & 0o600 != 0o600:
        return 0
    kept = 0
    blocks = hasher.blocks(tree, partial, min(status.st_size, entry.size))
    for actual, expected in zip(blocks, entry.blocks(), strict=False):
        if actual != expected:
            break
        kept += 1
    return kept
