"""What the receiver of `get` asks for: for each distinct file, how many leading blocks it already has.

The answer is the other blocks, end to end in the manifest's order, with no framing.
"""

from contextlib import suppress

import msgspec

from checkpoint_pool.errors import Refused
from checkpoint_pool.model.manifest import Entry, Manifest

_VERSION = 1
_MISFIT = (
    "the request for data does not fit this checkpoint. Run the command again, and if that fails "
    "have the administrator install the same version of sckpt on this host and on the store"
)


def encode_request(present: list[int]) -> bytes:
    return msgspec.msgpack.encode((_VERSION, present))


def decode_counts(request: bytes, files: int) -> list[int]:
    if len(request) <= 16 + 9 * files:
        with suppress(msgspec.DecodeError):
            version, present = msgspec.msgpack.decode(request, type=tuple[int, list[int]])
            if version == _VERSION and len(present) == files:
                return present
    raise Refused(_MISFIT)


def decode_request(request: bytes, manifest: Manifest) -> list[tuple[Entry, int]]:
    """Each file of which blocks are wanted, and how many of its blocks to skip."""
    files = list(manifest.distinct_files())
    pairs = list(zip(files, decode_counts(request, len(files)), strict=True))
    if not all(0 <= count <= entry.block_count for entry, count in pairs):
        raise Refused(_MISFIT)
    return [(entry, count) for entry, count in pairs if count < entry.block_count]
