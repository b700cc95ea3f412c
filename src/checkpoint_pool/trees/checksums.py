"""Making a tree's manifest, and comparing a tree with one."""

import os
from bisect import bisect_right
from collections.abc import Iterable
from functools import partial
from itertools import accumulate, groupby, islice
from pathlib import Path

from msgspec.structs import replace

from checkpoint_pool.errors import Refused
from checkpoint_pool.model.manifest import BLOCK, Entry, Manifest, shown
from checkpoint_pool.trees.blocks import Hasher, digest, read_at
from checkpoint_pool.trees.listing import open_checkpoint, walk
from checkpoint_pool.trees.tree import Tree
from checkpoint_pool.trees.unreadable import Unreadable


def scan(root: Path, earlier: Manifest | None = None) -> Manifest:
    """The manifest of a tree. Files that have not changed since `earlier` are not read."""
    known = {_version(entry): entry for entry in (earlier or Manifest()).distinct_files()}
    entries = []
    with open_checkpoint(root) as tree, Hasher() as hasher:
        for entry in walk(tree):
            if entry.kind == "file":
                if same := known.get(_version(entry)):
                    entry = replace(entry, runs=same.runs, digests=same.digests)
                else:
                    entry = _with_blocks(entry, _read_blocks(hasher, tree, entry))
                    if entry.linked:
                        known[_version(entry)] = entry
            entries.append(entry)
    return Manifest(tuple(entries))


def changed(root: Path, manifest: Manifest | None) -> bool:
    """Whether the metadata shows any change since `manifest`, apart from the times of directories."""
    recorded = {entry.path: entry for entry in (manifest or Manifest()).entries}
    with open_checkpoint(root) as tree:
        try:
            for found in walk(tree):
                entry = recorded.pop(found.path, None)
                if entry is None or _metadata_difference(entry, found):
                    return True
                if found.kind != "directory" and _version(entry) != _version(found):
                    return True
        except Refused:
            # No manifest describes a tree that is over the limits.
            return True
    return bool(recorded)


def damage(root: Path, manifest: Manifest, trusted: Manifest | None = None) -> str | None:
    """Reads the tree again, but for files that are as in `trusted`. Gives a phrase on the first fault."""
    try:
        with open_checkpoint(root) as tree, Hasher() as hasher:
            return _first_difference(tree, hasher, manifest, trusted or Manifest())
    except Unreadable as error:
        if not error.is_damage:
            raise
        return error.phrase
    except Refused as error:
        return str(error)


def sample(manifest: Manifest, blocks: int = 8) -> Manifest:
    """A manifest of files alone, with a few blocks spread evenly from the tree's first to its last."""
    files = list(manifest.distinct_files())
    ends = list(accumulate(entry.block_count for entry in files))
    total = ends[-1] if ends else 0
    picks = sorted({index * (total - 1) // max(1, blocks - 1) for index in range(blocks) if total})
    entries = []
    for at, own in groupby(picks, partial(bisect_right, ends)):
        entry, start = files[at], ends[at] - files[at].block_count
        entries.append(_with_blocks(entry, [next(islice(entry.blocks(), pick - start, None)) for pick in own]))
    return Manifest(tuple(entries))


def sample_damage(root: Path, sample: Manifest) -> str | None:
    """Reads only the sample's blocks. Gives a phrase for wrong bytes, and lets an OSError through."""
    with Tree(root) as tree:
        for entry in sample.distinct_files():
            descriptor = tree.open(entry.path)
            try:
                for number, expected in entry.blocks():
                    if digest(read_at(descriptor, number * BLOCK, entry.block_size(number))) != expected:
                        return _mismatch(entry, number)
            finally:
                os.close(descriptor)
    return None


def _first_difference(tree: Tree, hasher: Hasher, manifest: Manifest, trusted: Manifest) -> str | None:
    known = {_version(entry): entry.digests for entry in trusted.distinct_files()}
    recorded = {entry.path: entry for entry in manifest.entries}
    verified_links: set[tuple[int, int]] = set()
    for found in walk(tree):
        entry = recorded.pop(found.path, None)
        if entry is None:
            return f"{shown(found.path)} is not in the manifest"
        if difference := _metadata_difference(entry, found):
            return f"{shown(entry.path)} {difference}"
        if entry.kind != "file" or (entry.linked and (entry.inode, found.inode) in verified_links):
            continue
        if known and known.get(_version(found)) == entry.digests:
            continue
        blocks = _read_blocks(hasher, tree, entry)
        if blocks != list(entry.blocks()):
            return _mismatch(entry, min(set(blocks).symmetric_difference(entry.blocks()))[0])
        if entry.linked:
            verified_links.add((entry.inode, found.inode))
    return f"{shown(next(iter(recorded)))} is missing" if recorded else None


def _metadata_difference(entry: Entry, found: Entry) -> str | None:
    if found.kind != entry.kind:
        return f"is a {found.kind} instead of a {entry.kind}"
    if found.size != entry.size:
        return f"has {found.size} bytes instead of {entry.size}"
    if found.mode != entry.mode:
        return f"has mode {found.mode:04o} instead of {entry.mode:04o}"
    if found.target != entry.target:
        return f"points to {shown(found.target)} instead of {shown(entry.target)}"
    if found.linked != entry.linked:
        return "has a different number of hard links"
    if found.mtime_ns != entry.mtime_ns and entry.kind != "directory":
        return "has a different modification time"
    return None


def _mismatch(entry: Entry, number: int) -> str:
    return f"{shown(entry.path)} does not match its checksum at {number * BLOCK >> 20} MiB"


def _version(entry: Entry) -> tuple[int, int, int, int]:
    return entry.inode, entry.size, entry.mtime_ns, entry.ctime_ns


def _read_blocks(hasher: Hasher, tree: Tree, entry: Entry) -> list[tuple[int, bytes]]:
    try:
        return hasher.blocks(tree, entry.path, entry.size)
    except OSError as error:
        raise Unreadable(entry.path, error) from error


def _with_blocks(entry: Entry, blocks: Iterable[tuple[int, bytes]]) -> Entry:
    runs: list[tuple[int, int]] = []
    digests = []
    for number, block_digest in blocks:
        if runs and sum(runs[-1]) == number:
            runs[-1] = (runs[-1][0], runs[-1][1] + 1)
        else:
            runs.append((number, 1))
        digests.append(block_digest)
    return replace(entry, runs=tuple(runs), digests=b"".join(digests))
