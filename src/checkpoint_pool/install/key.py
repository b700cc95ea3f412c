"""Makes the cluster key, and replaces it."""

from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from checkpoint_pool.adapters import disk
from checkpoint_pool.errors import Refused
from checkpoint_pool.rpc.tls import ClusterKey, generations

_NAME = "slurm-checkpoint-pool"


def new_key(generation: int = 0) -> bytes:
    """OpenSSL tells trusted certificates apart by their names, so each generation has its own."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"{_NAME} {generation or ''}".strip())])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        # Like munge's key it never expires, and a wrong clock does not matter.
        .not_valid_before(datetime(1970, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, tzinfo=UTC))
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private + certificate.public_bytes(pem)


def _generation(key: bytes) -> int:
    return int(x509.load_pem_x509_certificate(key).subject.rfc4514_string().partition(_NAME)[2] or 0)


def _read(path: Path) -> list[bytes]:
    ClusterKey(path)
    return generations(path.read_bytes())


def add(path: Path) -> None:
    keys = _read(path)
    if len(keys) > 1:
        raise Refused(f"{path} has two keys already: go on with `sckpt key use` and `sckpt key prune`")
    disk.write_whole(path, keys[0] + new_key(_generation(keys[0]) + 1))


def use(path: Path) -> None:
    keys = _read(path)
    if len(keys) < 2:
        raise Refused(f"{path} has no new key: begin with `sckpt key add`")
    disk.write_whole(path, b"".join(sorted(keys, key=_generation, reverse=True)))


def prune(path: Path) -> None:
    keys = _read(path)
    if keys[0] != max(keys, key=_generation):
        raise Refused("hosts still use the old key: run `sckpt key use` first")
    disk.write_whole(path, keys[0])
