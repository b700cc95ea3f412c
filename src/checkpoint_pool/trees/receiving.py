"""The user's end of `get`."""

import ctypes
import os
import stat
from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model.manifest import Entry, Manifest
from checkpoint_pool.trees.incoming import Incoming
from checkpoint_pool.trees.layout import lay_out
from checkpoint_pool.trees.request import encode_request
from checkpoint_pool.trees.survey import Survey, survey
from checkpoint_pool.trees.tree import Tree
from checkpoint_pool.trees.writing import Existing, Writer, make_base


class Download:
    """Copies `manifest`, which is `full.below(path)`, to `destination`. Call `plan`, then `receive`.

    `receive` is needed even when `total`, the bytes to come, is 0: not everything in a tree has data.
    """

    def __init__(self, manifest: Manifest, path: bytes, destination: str | Path, existing: Existing) -> None:
        self._layout = lay_out(manifest, path, destination)
        self._manifest = manifest
        self._existing = existing
        self._found = Survey()
        self._link_sources: dict[tuple[str, int], bytes] = {}
        self.total = 0

    def plan(self) -> bytes:
        """Looks at the destination, changing nothing, and gives the request for `send`."""
        self._found = found = survey(self._layout)
        self._refuse_conflicts()
        places = self._layout.places
        self._link_sources = {}
        linked = [place for place, entry in places.items() if entry.linked]
        for place in sorted(linked, key=lambda place: place not in found.identical):
            self._link_sources.setdefault((places[place].kind, places[place].inode), place)
        place_of = {entry.path: place for place, entry in places.items()}
        present = []
        self.total = 0
        for entry in self._manifest.distinct_files():
            place = self._source(place_of[entry.path], entry)
            count = entry.block_count if place in found.identical else found.resumable.get(place, 0)
            present.append(count)
            for number, _ in islice(entry.blocks(), count, None):
                self.total += entry.block_size(number)
        return encode_request(present)

    def receive(self, stream: BinaryIO, progress: Callable[[int], None]) -> None:
        """Reads `total` bytes. `progress` is given the bytes since its last call, about once a MiB."""
        layout = self._layout
        incoming = Incoming(stream, self.total, progress)
        place = b""
        try:
            with ExitStack() as stack:
                base_is_new = make_base(layout, self._existing)
                # syncfs reports only the write errors that happen after its descriptor was opened.
                base = os.open(layout.base, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, base)
                writer = Writer(stack.enter_context(Tree(layout.base)), layout, self._existing)
                sources = stack.enter_context(Tree(layout.base))
                for place, entry in layout.places.items():
                    self._create(writer, sources, incoming, place, entry)
                # Children come first: a closed directory cannot be entered.
                for place, entry in reversed(layout.places.items()):
                    if entry.kind == "directory" or not entry.mode & stat.S_IRUSR:
                        writer.set_metadata(place, entry)
                place = b""
                if base_is_new and layout.base_entry:
                    writer.set_metadata(place, layout.base_entry)
                _sync_file_system(base)
        except OSError as error:
            raise Failure(
                f"cannot write {layout.shown(place)}: {error.strerror}. "
                "Mend that and run the same command again to continue, or choose another destination"
            ) from error

    def _create(self, writer: Writer, sources: Tree, incoming: Incoming, place: bytes, entry: Entry) -> None:
        identical = place in self._found.identical
        if entry.kind == "directory":
            writer.directory(place)
        elif (source := self._source(place, entry)) != place:
            writer.link(place, sources, source, identical)
        elif identical:
            writer.discard_partial(place)
            writer.set_metadata(place, entry)
        elif entry.kind == "file":
            writer.file(place, entry, self._found.resumable.get(place, 0), incoming)
        else:
            writer.special(place, entry)

    def _source(self, place: bytes, entry: Entry) -> bytes:
        """Of an entry's hard links, the one that the others are made from: one already there, if any."""
        return self._link_sources[entry.kind, entry.inode] if entry.linked else place

    def _refuse_conflicts(self) -> None:
        if self._existing == "refuse" and self._found.conflicts:
            raise Refused(
                f"something different is already at {self._some(self._found.conflicts)}, so nothing was "
                "copied. Add --overwrite to replace it, or --backup to keep it as NAME.~1~"
            )
        if self._existing == "overwrite" and self._found.crowded:
            raise Refused(
                f"a directory with files in it is in the way at {self._some(self._found.crowded)}, so "
                "nothing was copied. Remove it, or use --backup to keep it as NAME.~1~"
            )

    def _some(self, places: list[bytes]) -> str:
        named = ", ".join(self._layout.shown(place) for place in places[:3])
        return f"{named} and {len(places) - 3} more" if len(places) > 3 else named


def _sync_file_system(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).syncfs(descriptor) != 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
