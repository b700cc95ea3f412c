"""What one lab keeps on this machine between commands."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import msgspec

from checkpoint_pool.lab.image import Image
from checkpoint_pool.lab.progress import Progress
from checkpoint_pool.lab.topology import HOSTS, USERS, Host

DIRECTORY = Path("/var/lib/sckpt-lab")
HOME = DIRECTORY / "home"

_LOCK = Path("/run/sckpt-lab.lock")


class Note:
    """A small value in a file of its own, which is empty until it is written."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> bytes:
        return self._path.read_bytes() if self._path.exists() else b""

    def write(self, value: bytes) -> None:
        unfinished = self._path.with_suffix(".new")
        unfinished.write_bytes(value)
        unfinished.rename(self._path)


MUNGE_KEY = Note(DIRECTORY / "munge-key")
CLUSTER_KEY = Note(DIRECTORY / "cluster-key")
PRODUCT_SLURM_LINES = Note(DIRECTORY / "product-slurm-lines")
EXTRA_SLURM_LINES = Note(DIRECTORY / "extra-slurm-lines")
_IMAGE = Note(DIRECTORY / "image")


def folder_of(host: Host) -> Path:
    return DIRECTORY / host.name


@contextmanager
def locked(progress: Progress) -> Iterator[None]:
    lock = filelock.FileLock(_LOCK, mode=0o600)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        progress("waiting for another lab command to finish ...")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def create(image: Image) -> None:
    DIRECTORY.mkdir(mode=0o700)
    HOME.mkdir()
    HOME.chmod(0o755)
    for user, uid in USERS.items():
        (HOME / user).mkdir(mode=0o700)
        os.chown(HOME / user, uid, uid)
    for host in HOSTS:
        folder_of(host).mkdir()
    MUNGE_KEY.write(os.urandom(128))
    _IMAGE.write(msgspec.json.encode(image, enc_hook=str))


def image() -> Image | None:
    """The image that the lab was made from, or None when there is no lab."""
    noted = _IMAGE.read()
    return msgspec.json.decode(noted, type=Image, dec_hook=lambda _, text: Path(text)) if noted else None


def remove() -> None:
    if DIRECTORY.exists():
        _IMAGE.write(b"")
        shutil.rmtree(DIRECTORY)
