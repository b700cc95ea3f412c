"""The names and secrets by which nodes and stores know each other on the fabric."""

import base64
import uuid
import zlib
from collections.abc import Callable

from msgspec import Struct

# `.invalid` is reserved, so no vendor's names can begin like this.
NQN_PREFIX = "nqn.2027-01.invalid.checkpoint-pool:"


class Host(Struct, frozen=True):
    """Follows from the node's name, since cloned images share one /etc/nvme/hostnqn."""

    nqn: str
    id: str
    secret: str | None


def host_of(node: str, derive: Callable[[str], bytes] | None) -> Host:
    nqn = f"{NQN_PREFIX}node:{node}"
    secret = None
    if derive:
        key = derive(nqn)
        secret = f"DHHC-1:00:{base64.b64encode(key + zlib.crc32(key).to_bytes(4, 'little')).decode()}:"
    return Host(nqn, str(uuid.uuid5(uuid.NAMESPACE_URL, nqn)), secret)
