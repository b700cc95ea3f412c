"""What the receiver of `get` asks for: for each distinct file, how many leading blocks it already has.

The answer is the other blocks, end to end in the manifest's order, with no framing.
"""

import msgspec

from checkpoint_pool.errors import Refused
from checkpoint_pool.model.manifest import Entry, Manifest

_VERSION = 1


def encode_request(present: list[int]) -> bytes:
    return msgspec.msgpack.encode((_VERSION, present))


def decode_request(request: bytes, manifest: Manifest) -> list[tuple[Entry, int]]:
    """Each file of which blocks are wanted, and how many of its blocks to skip."""
    files = list(manifest.distinct_files())
    try:
        if len(request) > 16 + 9 * len(files):
            raise ValueError("too long")
        version, present = msgspec.msgpack.decode(request, type=tuple[int, list[int]])
        pairs = list(zip(files, present, strict=True))
        if version != _VERSION or not all(0 <= count <= entry.block_count for entry, count in pairs):
            raise ValueError("out of range")
    except (msgspec.DecodeError, ValueError) as error:
        raise Refused(
            "the request for data does not fit this checkpoint. Run the command again, and if that fails "
            "have the administrator install the same version of sckpt on this host and on the store"
        ) from error
    return [(entry, count) for entry, count in pairs if count < entry.block_count]
