"""What a checkpoint holds: every name, its metadata, and the checksums of its blocks."""

import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Literal

import msgspec

from checkpoint_pool.errors import Failure, Refused

VERSION = 1
BLOCK = 1 << 20
DIGEST_SIZE = 16
_FIRST_BLOCK = ((0, 1),)

Kind = Literal["file", "directory", "symlink", "fifo"]


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One name in a tree. The order of the fields is part of the stored format.

    Entries that are `linked` and have the same `inode` are hard links to each other. Only files have a size.
    `runs` holds (first block, count) of the blocks that are not all zeros, and `digests` their BLAKE3
    digests, end to end.
    """

    path: bytes
    kind: Kind
    mode: int
    size: int = 0
    mtime_ns: int = 0
    target: bytes = b""
    linked: bool = False
    inode: int = 0
    ctime_ns: int = 0
    sparse: bool = False
    runs: tuple[tuple[int, int], ...] = ()
    digests: bytes = b""

    @property
    def block_count(self) -> int:
        return len(self.digests) // DIGEST_SIZE

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """The number and digest of each block that holds data, in order."""
        # Most files of a large tree are small, and for those a generator is slow.
        return iter([(0, self.digests)]) if self.runs == _FIRST_BLOCK else self._blocks()

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        position = 0
        for first, count in self.runs:
            for number in range(first, first + count):
                yield number, self.digests[position : position + DIGEST_SIZE]
                position += DIGEST_SIZE

    def block_size(self, number: int) -> int:
        return min(BLOCK, self.size - number * BLOCK)


class _Versioned(msgspec.Struct, frozen=True):
    version: int


class _Stored(_Versioned, frozen=True):
    crc32: int
    entries: bytes


class Manifest(msgspec.Struct, frozen=True):
    """The entries of a tree, parents before children. The root itself is not an entry."""

    entries: tuple[Entry, ...] = ()
    version: int = VERSION

    def encode(self) -> bytes:
        # A large file with many names would otherwise store its digests once for each.
        seen: set[int] = set()
        entries = []
        for entry in self.entries:
            if entry.linked:
                if entry.inode in seen:
                    entry = msgspec.structs.replace(entry, runs=(), digests=b"")
                seen.add(entry.inode)
            entries.append(entry)
        body = msgspec.msgpack.encode(entries)
        return msgspec.msgpack.encode(_Stored(self.version, zlib.crc32(body), body))

    @classmethod
    def decode(cls, data: bytes) -> Manifest:
        try:
            version = msgspec.msgpack.decode(data, type=_Versioned).version
            if version != VERSION:
                raise Failure(
                    f"the checkpoint's manifest has version {version}, and this sckpt reads version "
                    f"{VERSION}. Upgrade sckpt on this host"
                )
            stored = msgspec.msgpack.decode(data, type=_Stored)
            if zlib.crc32(stored.entries) != stored.crc32:
                raise ValueError("it does not match its own checksum")
            entries = msgspec.msgpack.decode(stored.entries, type=list[Entry])
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise Failure(f"the checkpoint's manifest is damaged: {error}. Use another checkpoint") from error
        first_names: dict[int, Entry] = {}
        for index, entry in enumerate(entries):
            if entry.linked:
                first = first_names.setdefault(entry.inode, entry)
                entries[index] = msgspec.structs.replace(entry, runs=first.runs, digests=first.digests)
        return cls(tuple(entries))

    def distinct_files(self) -> Iterator[Entry]:
        """Each regular file once, under its first name."""
        seen: set[int] = set()
        for entry in self.entries:
            if entry.kind != "file" or (entry.linked and entry.inode in seen):
                continue
            if entry.linked:
                seen.add(entry.inode)
            yield entry

    @property
    def size(self) -> int:
        """The apparent bytes of the files, counting hard links once."""
        return sum(entry.size for entry in self.distinct_files())

    @property
    def files(self) -> int:
        """The number of names of regular files."""
        return sum(entry.kind == "file" for entry in self.entries)

    def changed_bytes(self, earlier: Manifest | None) -> int:
        """The bytes in blocks of data that are new or different. A copy is new; a renamed file is not."""
        unclaimed = Counter(block for entry in (earlier or Manifest()).distinct_files() for block in entry.blocks())
        changed = 0
        for entry in self.distinct_files():
            for block in entry.blocks():
                if unclaimed.get(block):
                    unclaimed[block] -= 1
                else:
                    changed += entry.block_size(block[0])
        return changed

    def below(self, path: bytes) -> Manifest:
        """The entry at `path` and all under it, with their paths unchanged."""
        path = normalised(path)
        if not path:
            return self
        prefix = path + b"/"
        entries = tuple(e for e in self.entries if e.path == path or e.path.startswith(prefix))
        if not entries:
            nearest = ", ".join(shown(near) for near in self._nearest(path))
            advice = f"The nearest paths are: {nearest}" if nearest else "It is empty"
            raise Refused(f"the checkpoint has no {shown(path)}. {advice}")
        return Manifest(entries)

    def children(self, path: bytes) -> list[Entry]:
        """What `ls` lists: the content of a directory, or anything else by itself."""
        path = normalised(path)
        entries = self.below(path).entries
        if path and entries[0].kind != "directory":
            return [entries[0]]
        return [entry for entry in entries if entry.path.rpartition(b"/")[0] == path]

    def _nearest(self, path: bytes) -> list[bytes]:
        from difflib import SequenceMatcher

        paths = [entry.path for entry in self.entries]
        name = path.rpartition(b"/")[2]
        parents = {near.rpartition(b"/")[0] for near in paths}
        parent = max((p for p in parents if path.startswith(p + b"/")), key=len, default=b"")
        namesakes = [near for near in paths if near.rpartition(b"/")[2] == name]
        siblings = [near for near in paths if near.rpartition(b"/")[0] == parent]
        # Comparing is slow, so of a huge directory only the names that sort close by are compared.
        place = sum(near < path for near in siblings)
        siblings = sorted(siblings)[max(0, place - 250) : place + 250]
        siblings.sort(key=lambda near: -SequenceMatcher(None, near[-100:], path[-100:]).ratio())
        return list(dict.fromkeys(namesakes[:2] + siblings))[:3]


def normalised(path: bytes) -> bytes:
    """A path as a manifest spells it: `/a/`, `./a` and `a` are the same, and the root is empty."""
    return b"/".join(name for name in path.split(b"/") if name not in (b"", b"."))


def shown(path: bytes) -> str:
    """A path as text that is safe for a terminal."""
    text = path.replace(b"\\", b"\\\\").decode(errors="backslashreplace")
    if text.isprintable():
        return text or "."
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
