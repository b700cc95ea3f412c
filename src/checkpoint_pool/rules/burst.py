"""All that a job wrote since its last snapshot, apart from logs and ignored files.

Tallies are kept up as files change, since they are read while the volume is frozen.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice

from checkpoint_pool.model.files import File
from checkpoint_pool.model.series import Files, Shape
from checkpoint_pool.model.text import printable
from checkpoint_pool.model.units import MIB
from checkpoint_pool.rules.globs import Globs

MOST_KINDS = 64

_DIGITS = re.compile(r"[0-9]+")
_HASH_IN_KIND = re.compile(r"[a-f]*#[#a-f]*")


def kind_of(path: str) -> str:
    """Files whose paths differ only in their digits are of one kind."""
    return _DIGITS.sub("#", path if path.isprintable() else printable(path))


def _without_hashes(shape: Shape) -> Shape:
    """Kinds that differ only in a hash, added up."""
    merged: Shape = {}
    for kind, files in shape.items():
        name = _HASH_IN_KIND.sub("#", kind)
        known = merged.get(name, Files(0, 0))
        merged[name] = Files(known.count + files.count, known.size + files.size)
    return merged


class _Tally:
    __slots__ = ("_newest", "files", "size")

    def __init__(self) -> None:
        self.files: dict[bytes, File] = {}
        self.size = 0
        self._newest: float | None = 0.0

    def put(self, file: File) -> None:
        known = self.files.pop(file.id, None)
        self.files[file.id] = file
        self.size += _size(file) - (_size(known) if known else 0)
        if self._newest is not None:
            self._newest = max(self._newest, file.ctime)

    def drop(self, id_: bytes) -> None:
        if file := self.files.pop(id_, None):
            self.size -= _size(file)
            if file.ctime == self._newest:
                self._newest = None

    @property
    def newest(self) -> float:
        if self._newest is None:
            self._newest = max((file.ctime for file in self.files.values()), default=0.0)
        return self._newest


class Burst:
    def __init__(self, globs: Iterable[Globs]) -> None:
        """`globs` are all those that will be asked about."""
        self._all = _Tally()
        self._matches = {each: _Tally() for each in globs}
        self._kinds: dict[str, _Tally] = {}
        self._directories: dict[str, _Tally] = {}
        self._paths: dict[str, File] = {}

    def __len__(self) -> int:
        return len(self._all.files)

    def __iter__(self) -> Iterator[File]:
        return iter(self._all.files.values())

    def __reversed__(self) -> Iterator[File]:
        return reversed(self._all.files.values())

    def get(self, id_: bytes) -> File | None:
        return self._all.files.get(id_)

    def at(self, path: str) -> File | None:
        return self._paths.get(path)

    def below(self, directory: str) -> list[File]:
        return list(self._directories[directory].files.values()) if directory in self._directories else []

    def put(self, file: File) -> None:
        if (replaced := self.at(file.path)) and replaced.id != file.id:
            self.drop(replaced.id)
        is_new = file.path not in self._paths
        if is_new:
            self.drop(file.id)
        self._paths[file.path] = file
        self._all.put(file)
        for globs, tally in self._matches.items():
            if globs.names(file.path) if is_new else file.id in tally.files:
                tally.put(file)
        for table, key in self._places(file):
            table.setdefault(key, _Tally()).put(file)

    def drop(self, id_: bytes) -> None:
        if file := self.get(id_):
            del self._paths[file.path]
            for tally in (self._all, *self._matches.values()):
                tally.drop(id_)
            for table, key in self._places(file):
                table[key].drop(id_)
                if not table[key].files:
                    del table[key]

    def _places(self, file: File) -> Iterator[tuple[dict[str, _Tally], str]]:
        yield self._kinds, kind_of(file.path)
        for directory in accumulate(file.path.split("/")[:-1], "{}/{}".format):
            yield self._directories, directory

    def matching(self, globs: Globs) -> Iterable[File]:
        return self._matches[globs].files.values()

    def newest(self, globs: Globs | None = None) -> float:
        """The latest ctime, or 0."""
        return (self._matches[globs] if globs else self._all).newest

    def ends_with(self, globs: Globs) -> bool:
        return bool(self._matches[globs].files) and self.newest(globs) >= self.newest()

    def has_kind(self, kind: str) -> bool:
        return kind in self._kinds

    def since(self, ctime: float) -> Burst:
        later = Burst(())
        for file in self:
            if file.ctime >= ctime:
                later.put(file)
        return later

    @property
    def size(self) -> int:
        return self._all.size

    def files_of(self, kind: str) -> Files:
        tally = self._kinds.get(kind) or _Tally()
        return Files(len(tally.files), tally.size)

    def shape(self) -> Shape:
        return {kind: self.files_of(kind) for kind in islice(self._kinds, MOST_KINDS)}

    def is_part_of(self, shape: Shape, until: float) -> bool:
        """It has kinds of file that the shape has, but less than the shape.

        New kinds may stand in for any missing ones, but those written after `until` only for their namesakes with
        another hash.
        """
        shared = sum(map(self.has_kind, shape))
        kinds = self._kinds if self.newest() > until else {}
        late = [tally for kind, tally in kinds.items() if kind not in shape and tally.newest > until]
        count = sum(each.count for each in shape.values()) + sum(len(each.files) for each in late)
        size = 0.9 * sum(each.size for each in shape.values()) + sum(each.size for each in late)
        if not shared or (shared + len(late) < len(self._kinds) and len(self) >= count and self.size >= size):
            return False
        # A surplus from before `until` makes up for nothing. A later one may come of two hashes that are of one kind.
        weighed = {
            kind: before
            for kind, before in shape.items()
            if _is_less(self.files_of(kind), before) or self._is_all_after(kind, until)
        }
        new = (kind for kind in kinds if kind not in shape)
        now = _without_hashes({kind: self.files_of(kind) for kind in (*weighed, *new)})
        return any(_is_less(now[kind], before) for kind, before in _without_hashes(weighed).items())

    def _is_all_after(self, kind: str, ctime: float) -> bool:
        return all(file.ctime > ctime for file in self._kinds[kind].files.values())


def _is_less(now: Files, before: Files) -> bool:
    return now.count < before.count or MIB <= before.size > now.size / 0.9


def _size(file: File) -> int:
    return file.size if file.kind == "file" else 0
