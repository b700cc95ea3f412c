"""Mutual TLS from one file, which holds a private key and its certificate.

While the key is being rotated it holds two. The first is shown to others, and both are trusted.
"""

import ctypes
import os
import re
import ssl
from pathlib import Path

from checkpoint_pool.errors import Refused

_MFD_CLOEXEC = 1


class ClusterKey:
    def __init__(self, path: Path) -> None:
        try:
            if path.stat().st_mode & 0o077:
                raise Refused(f"{path} can be read by others than its owner. Run: chmod 600 {path}")
            self.server = _context(ssl.PROTOCOL_TLS_SERVER, path)
            self.client = _context(ssl.PROTOCOL_TLS_CLIENT, path)
        except OSError as error:
            raise Refused(
                f"cannot use the cluster key {path}: {error.strerror or error}. "
                "Copy it from the host where `sckpt install controller` made it"
            ) from None
        self.server.num_tickets = 0


def generations(content: bytes) -> list[bytes]:
    """Each key with its certificate."""
    return [
        found + b"\n" for found in re.findall(rb"-----BEGIN PRIVATE KEY-----.*?END CERTIFICATE-----", content, re.S)
    ]


def _context(protocol: int, path: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    # Given the whole file, OpenSSL would take the second certificate for the issuer of the first.
    with open(_memory_file(), "wb") as first:
        first.write(b"".join(generations(path.read_bytes())[:1]))
        first.flush()
        context.load_cert_chain(f"/proc/self/fd/{first.fileno()}")
    context.load_verify_locations(path)
    return context


def _memory_file() -> int:
    """A Python that was built to run on any glibc, such as conda's, has no `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"key", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
