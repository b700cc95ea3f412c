"""A checkpoint with a volume for each rank, shown as one tree with a directory for each."""

from collections.abc import Mapping

from msgspec.structs import replace

from checkpoint_pool.errors import Refused
from checkpoint_pool.model.manifest import Entry, Manifest, normalised, shown
from checkpoint_pool.trees.request import decode_counts, encode_request


def scope(path: bytes, ranks: int) -> dict[int, bytes]:
    """The ranks that a path reaches, each with the path inside its volume."""
    first, _, rest = normalised(path).partition(b"/")
    if not first:
        return dict.fromkeys(range(ranks), b"")
    if first not in [b"%d" % rank for rank in range(ranks)]:
        raise Refused(f"the checkpoint has no {shown(first)}. It has a directory for each rank, from 0 to {ranks - 1}")
    return {int(first): rest}


def joined(parts: Mapping[int, Manifest], whole: bool, moment: float) -> Manifest:
    """`whole`: the parts are whole volumes, and not what lies below some path in one."""
    entries = []
    for rank, part in parts.items():
        if whole:
            entries.append(Entry(b"%d" % rank, "directory", 0o700, mtime_ns=int(moment * 1e9)))
        # Hard links are told by their inodes, which recur from volume to volume.
        entries += [
            replace(each, path=b"%d/" % rank + each.path, inode=each.inode ^ rank << 56) for each in part.entries
        ]
    return Manifest(tuple(entries))


def split(request: bytes, parts: Mapping[int, Manifest]) -> dict[int, bytes]:
    sizes = [sum(1 for _ in part.distinct_files()) for part in parts.values()]
    counts = iter(decode_counts(request, sum(sizes)))
    return {rank: encode_request([next(counts) for _ in range(size)]) for rank, size in zip(parts, sizes, strict=True)}
