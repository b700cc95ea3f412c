"""Where each entry of a download goes. The manifest comes from another host, so it is checked here."""

import os
from dataclasses import dataclass
from pathlib import Path

from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model.manifest import BLOCK, DIGEST_SIZE, Entry, Manifest, normalised, shown
from checkpoint_pool.trees.blocks import digest


@dataclass(frozen=True)
class Layout:
    """`places` maps paths relative to the directory `base` to their entries, parents first.

    `base_entry` is the directory in the checkpoint that `base` stands for, unless that is the root.
    """

    base: bytes
    base_entry: Entry | None
    places: dict[bytes, Entry]

    def shown(self, place: bytes) -> str:
        return shown(os.path.join(self.base, place) if place else self.base)

    def partial(self, place: bytes) -> bytes:
        """Where an entry is assembled: beside its place, and the same in every attempt."""
        parent, slash, name = place.rpartition(b"/")
        while True:
            name = b".sckpt-" + digest(name)[:8].hex().encode() + b".part"
            # The checkpoint may itself hold the remains of an interrupted download.
            if (partial := parent + slash + name) not in self.places:
                return partial


def lay_out(manifest: Manifest, path: bytes, destination: str | Path) -> Layout:
    path = normalised(path)
    target = os.fsencode(destination)
    if not target:
        raise Refused("the destination is empty. Name a directory, such as . for the current one")
    _check(manifest, path)
    if not path:
        return Layout(_stripped(target), None, {entry.path: entry for entry in manifest.entries})
    top, *others = manifest.entries
    if top.kind == "directory":
        return Layout(_stripped(target), top, {e.path[len(path) + 1 :]: e for e in others})
    base, name = os.path.split(target)
    if name in (b"", b".", b"..") or os.path.isdir(target):
        base, name = _stripped(target), os.path.basename(path)
    return Layout(base or b".", None, {name: top})


def _stripped(directory: bytes) -> bytes:
    return os.fsencode(Path(os.fsdecode(directory)))


def _check(manifest: Manifest, top: bytes) -> None:
    if top and (not manifest.entries or manifest.entries[0].path != top):
        raise _unsafe(top)
    directories = set() if top else {b""}
    seen = set()
    for entry in manifest.entries:
        parent, slash, name = entry.path.rpartition(b"/")
        if (
            name in (b"", b".", b"..")
            or (slash and not parent)
            or (parent not in directories and entry.path != top)
            or entry.path in seen
            or b"\0" in entry.path + entry.target
            or not _is_consistent(entry)
        ):
            raise _unsafe(entry.path)
        seen.add(entry.path)
        if entry.kind == "directory":
            directories.add(entry.path)


def _is_consistent(entry: Entry) -> bool:
    end = blocks = 0
    for first, count in entry.runs:
        if first < end or count < 1:
            return False
        end = first + count
        blocks += count
    return (
        0 <= entry.mode <= 0o7777
        and 0 <= entry.size < 1 << 63
        and (end - 1) * BLOCK < entry.size
        and blocks * DIGEST_SIZE == len(entry.digests)
        and (entry.kind == "file" or not blocks)
    )


def _unsafe(path: bytes) -> Failure:
    return Failure(
        f"the checkpoint's manifest has an unsafe or impossible entry for {shown(path)}, so nothing was "
        "copied. Use another checkpoint, and tell the administrator"
    )
