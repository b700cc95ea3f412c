"""Mutual TLS from one file, which holds a private key and the only certificate that anyone trusts."""

import hashlib
import ssl
from pathlib import Path

from checkpoint_pool.errors import Refused


class ClusterKey:
    def __init__(self, path: Path) -> None:
        try:
            if path.stat().st_mode & 0o077:
                raise Refused(f"{path} can be read by others than its owner. Run: chmod 600 {path}")
            self.server = _context(ssl.PROTOCOL_TLS_SERVER, path)
            self.client = _context(ssl.PROTOCOL_TLS_CLIENT, path)
            self._secret = hashlib.sha256(b"".join(path.read_bytes().split())).digest()
        except OSError as error:
            raise Refused(
                f"cannot use the cluster key {path}: {error.strerror or error}. "
                "Copy it from the host where `sckpt install controller` made it"
            ) from None
        self.server.num_tickets = 0

    def derive(self, purpose: str) -> bytes:
        """32 secret bytes that are the same on every host."""
        return hashlib.blake2s(purpose.encode(), key=self._secret).digest()


def _context(protocol: int, path: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(path)
    context.load_verify_locations(path)
    return context
