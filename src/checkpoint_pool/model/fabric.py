"""The names and secrets by which nodes and stores know each other on the fabric."""

import base64
import secrets
import uuid
import zlib

# `.invalid` is reserved, so no vendor's names can begin like this.
NQN_PREFIX = "nqn.2027-01.invalid.checkpoint-pool:"


def host_nqn(node: str) -> str:
    """Follows from the node's name, since cloned images share one /etc/nvme/hostnqn."""
    return f"{NQN_PREFIX}node:{node}"


def host_id(node: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, host_nqn(node)))


def new_secret() -> str:
    """For DH-HMAC-CHAP."""
    key = secrets.token_bytes(32)
    return f"DHHC-1:00:{base64.b64encode(key + zlib.crc32(key).to_bytes(4, 'little')).decode()}:"
