"""A backup of a thin pool's metadata: `thin_dump`'s XML in gzip, after a comment that names the checkpoints in it.

Blocks are reused once they are free, so an old mapping holds only for a volume that was read-only and still exists.
"""

import gzip
import json
import os
import re
import shutil
import subprocess
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from checkpoint_pool.adapters import commands
from checkpoint_pool.errors import Failure, Unavailable

VERSION = 1
LEFT_FREE = 512 << 20
"""The catalogue is on the same file system."""

_OPENING, _CLOSING = b"<!-- ", b" -->\n"
_LONGEST_HEADER = 16 << 20


def write(path: Path, device: str, ids: Mapping[str, int]) -> None:
    """`device` has a metadata snapshot. The earlier backup stays until this one is whole."""
    draft, words = path.with_name(f".{path.name}.new"), [commands.find("thin_dump"), "--metadata-snap", device]
    try:
        with (
            draft.open("wb") as file,
            subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as dump,
        ):
            assert dump.stdout
            with gzip.open(file, "wb", compresslevel=1) as packed:
                packed.write(_OPENING + json.dumps({"format": VERSION, "volumes": ids}).encode() + _CLOSING)
                while part := dump.stdout.read(1 << 20):
                    if shutil.disk_usage(path.parent).free < LEFT_FREE:
                        raise Unavailable(f"{path.parent} has no room for a backup of the thin pool's metadata")
                    packed.write(part)
            if dump.wait():
                raise Unavailable(f"thin_dump cannot read the thin pool's metadata: try `{' '.join(words)}`")
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)


def volumes(path: Path) -> dict[str, int]:
    """Their thin ids, by LVM's UUID: a copy that is made again has the same name."""
    try:
        with gzip.open(path) as packed:
            header = json.loads(packed.readline(_LONGEST_HEADER).removeprefix(_OPENING).removesuffix(_CLOSING))
        if header["format"] > VERSION:
            raise Failure(f"{path} was written by a newer release (format {header['format']}): upgrade this host")
        return dict(header["volumes"])
    except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError, RecursionError) as error:
        raise Failure(f"cannot read the backup {path}: {error}") from None


def only(lines: Iterable[bytes], ids: Collection[int], transaction: int, size: int) -> Iterator[bytes]:
    """The dump with just these devices, at LVM's transaction, and with the pool's size, which a live dump lacks."""
    skipping = False
    for line in lines:
        if device := re.match(rb'\s*<device dev_id="([0-9]{1,10})"', line):
            skipping = int(device[1]) not in ids
        if chunk := re.match(rb'<superblock .*data_block_size="([1-9][0-9]{0,9})"', line):
            line = re.sub(rb'nr_data_blocks="[0-9]+"', b'nr_data_blocks="%d"' % (size // 512 // int(chunk[1])), line)
            yield re.sub(rb'transaction="[0-9]+"', b'transaction="%d"' % transaction, line)
        elif not (skipping or line.startswith(_OPENING)):
            yield line
        skipping = skipping and b"</device>" not in line


async def restore(path: Path, device: Path, ids: Collection[int], transaction: int, size: int) -> None:
    plain = path.with_name(f".{path.name}.xml")
    try:
        with gzip.open(path) as packed, plain.open("wb") as file:
            file.writelines(only(packed, ids, transaction, size))
        await commands.run("thin_restore", "--input", str(plain), "--output", str(device), limit=None)
    except (OSError, EOFError, zlib.error) as error:
        raise Failure(f"cannot unpack the backup {path}: {error}") from None
    finally:
        plain.unlink(missing_ok=True)
