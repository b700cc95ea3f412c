"""Finding files that are provably cut short, from their own headers and trailers.

A false alarm throws away a good checkpoint, so whatever is doubtful or in an unknown format passes.
"""

import os
import struct
from collections.abc import Callable
from pathlib import Path

import msgspec

from checkpoint_pool.model.manifest import Manifest, shown
from checkpoint_pool.trees.blocks import read_at
from checkpoint_pool.trees.listing import open_checkpoint
from checkpoint_pool.trees.unreadable import Unreadable

_ZIP_MEMBER = b"PK\x03\x04"
_ZIP_END = b"PK\x05\x06"
_ZIP64_END = b"PK\x06\x06"
_ZIP64_LOCATOR = b"PK\x06\x07"
_ZIP_END_SIZE = 22
_ZIP64_END_SIZE = 56
_ZIP64_LOCATOR_SIZE = 20
_LONGEST_ZIP_COMMENT = 0xFFFF

_LONGEST_SAFETENSORS_HEADER = 100_000_000
_LONGEST_PARSED_HEADER = 16 << 20

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HDF5_SWMR_WRITING = 4
_HDF5_DRIVERS_OF_SEVERAL_FILES = (b"NCSAfami", b"NCSAmult", b"Subfilin")

_ZIP_SUFFIXES = {b".pt", b".pth", b".ckpt", b".npz", b".zip", b".keras", b".bin", b".tar"}
_HDF5_SUFFIXES = {b".h5", b".hdf5", b".ckpt", b".keras", b".nc"}
_SAFETENSORS_SUFFIX = b".safetensors"
_SUFFIXES = {*_ZIP_SUFFIXES, *_HDF5_SUFFIXES, _SAFETENSORS_SUFFIX}
_NEVER_SHORTER_THAN_MAGIC = {b".pt", b".pth", b".ckpt", b".npz", b".safetensors", b".h5", b".hdf5"}
_MOST_READS = 2500


class _Tangled(Exception):
    """The file's offsets lead on and on."""


class _File:
    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor, self.size, self._reads = descriptor, size, 0

    def read(self, offset: int, length: int) -> bytes:
        """Offsets come from the file itself, so any number must be safe."""
        self._reads += 1
        if self._reads > _MOST_READS:
            raise _Tangled
        return read_at(self._descriptor, offset, length) if 0 <= offset < self.size else b""


def truncated(root: Path, manifest: Manifest, exempt: Callable[[bytes], bool]) -> str | None:
    """A phrase for the first file that is provably cut short."""
    seen: set[tuple[int, bytes]] = set()
    with open_checkpoint(root) as tree:
        for entry in manifest.entries:
            suffix = os.path.splitext(entry.path)[1].lower()
            if entry.kind != "file" or suffix not in _SUFFIXES or exempt(entry.path):
                continue
            if entry.linked:
                if (entry.inode, suffix) in seen:
                    continue
                seen.add((entry.inode, suffix))
            try:
                descriptor = tree.open(entry.path)
                try:
                    fault = _fault(_File(descriptor, entry.size), suffix)
                except _Tangled:
                    continue
                finally:
                    os.close(descriptor)
            except OSError as error:
                raise Unreadable(entry.path, error) from error
            if fault:
                return f"{shown(entry.path)} is {fault}"
    return None


def _fault(file: _File, suffix: bytes) -> str | None:
    strict = suffix in _NEVER_SHORTER_THAN_MAGIC
    if file.size == 0:
        return "truncated: it is empty" if strict else None
    if suffix == _SAFETENSORS_SUFFIX:
        return "a truncated safetensors file" if _safetensors_is_cut(file) else None
    start = file.read(0, len(_HDF5_SIGNATURE))
    if suffix in _ZIP_SUFFIXES:
        for magic in (_ZIP_MEMBER, _ZIP_END, _ZIP64_END):
            if start.startswith(magic) or (strict and magic.startswith(start)):
                return "a truncated zip archive" if _zip_is_cut(file) else None
    if suffix in _HDF5_SUFFIXES:
        cut_in_signature = strict and _HDF5_SIGNATURE[:-1].startswith(start)
        return "a truncated HDF5 file" if cut_in_signature or _hdf5_is_cut(file) else None
    return None


def _zip_is_cut(file: _File) -> bool:
    """A whole archive has an end record whose offsets count from the start of the file.

    Those of an archive that is stored inside another count from the start of that member instead.
    """
    tail_offset = max(0, file.size - _ZIP_END_SIZE - _LONGEST_ZIP_COMMENT)
    tail = file.read(tail_offset, file.size - tail_offset)
    found = len(tail)
    while (found := tail.rfind(_ZIP_END, 0, found)) >= 0:
        record = tail[found : found + _ZIP_END_SIZE]
        if len(record) < _ZIP_END_SIZE:
            continue
        disk, comment_size = struct.unpack("<4xH14xH", record)
        trailing = len(tail) - found - _ZIP_END_SIZE - comment_size
        if trailing < 0:
            continue
        start = _zip_start(file, tail_offset + found, record)
        # Some writers let the offsets wrap at 4 GiB instead of using zip64.
        if start % (1 << 32) == 0:
            return False
        last_of_a_split_archive = 0 < disk < 0xFFFF
        if trailing == 0 and (last_of_a_split_archive or _follows_whole_zips(file, start)):
            return False
    return True


def _zip_start(file: _File, offset: int, end_record: bytes) -> int:
    """Where the archive starts that has this end record at this offset."""
    locator_offset = offset - _ZIP64_LOCATOR_SIZE
    locator = file.read(locator_offset, _ZIP64_LOCATOR_SIZE)
    if locator.startswith(_ZIP64_LOCATOR):
        stated = _number(locator[8:16])
        record = file.read(stated, 12)
        if record.startswith(_ZIP64_END) and stated + 12 + _number(record[4:]) == locator_offset:
            return 0
        return locator_offset - _ZIP64_END_SIZE - stated
    return offset - _number(end_record[12:16]) - _number(end_record[16:20])


def _follows_whole_zips(file: _File, start: int) -> bool:
    """Saving twice to one open file leaves whole archives end to end."""
    while start:
        record = file.read(start - _ZIP_END_SIZE, _ZIP_END_SIZE)
        if not record.startswith(_ZIP_END):
            return False
        start = _zip_start(file, start - _ZIP_END_SIZE, record)
    return True


class _Tensor(msgspec.Struct, frozen=True, gc=False):
    # The member __metadata__ decodes as a tensor too, and may use this key for a string.
    data_offsets: tuple[int, int] | str | None = None


def _safetensors_is_cut(file: _File) -> bool:
    """The format has no magic: it starts with the size of a JSON object that locates each tensor."""
    start = file.read(0, 9)
    header_size = _number(start[:8])
    if header_size > _LONGEST_SAFETENSORS_HEADER or start[8:] not in (b"", b"{"):
        return False
    if header_size == 0 and len(start) >= 4:
        return False
    if file.size < 8 + header_size:
        return True
    if header_size > _LONGEST_PARSED_HEADER:
        return False
    try:
        tensors = msgspec.json.decode(file.read(8, header_size), type=dict[str, _Tensor | None])
    except msgspec.DecodeError, ValueError, RecursionError:
        return False
    return any(
        8 + header_size + tensor.data_offsets[1] > file.size
        for tensor in tensors.values()
        if tensor is not None and isinstance(tensor.data_offsets, tuple)
    )


def _hdf5_is_cut(file: _File) -> bool:
    """The superblock, at the start or after a user block of 512, 1024... bytes, says where the file ends."""
    offset = 0
    while file.read(offset, len(_HDF5_SIGNATURE)) != _HDF5_SIGNATURE:
        offset = max(512, offset * 2)
        if offset >= file.size:
            return False
    superblock = file.read(offset, 256)
    if len(superblock) < 14:
        return True
    version = superblock[8]
    if version > 3 or (version == 3 and superblock[11] & _HDF5_SWMR_WRITING):
        # While a single writer has readers, the library lets the stated end run ahead of the file.
        return False
    width = superblock[13 if version < 2 else 9]
    if width not in (2, 4, 8, 16, 32):
        return False
    first = (24, 28, 12, 12)[version]
    if len(superblock) < first + 4 * width:
        return True
    addresses = [_number(superblock[first + i * width :][:width]) for i in range(4)]
    base, end = addresses[0], addresses[2]
    if end == (1 << 8 * width) - 1 or file.size >= end - base + offset:
        return False
    # With some drivers the stated end is that of a whole set of files. Versions 0 and 1 name the driver in
    # a block of its own, and later ones in the superblock's extension.
    driver = file.read(offset + addresses[3 if version < 2 else 1], 1024)
    return not any(name in driver for name in _HDF5_DRIVERS_OF_SEVERAL_FILES)


def _number(little_endian: bytes) -> int:
    return int.from_bytes(little_endian, "little")
