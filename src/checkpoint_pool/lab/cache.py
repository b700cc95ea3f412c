"""Built things, kept under the digest of their inputs."""

import hashlib
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from filelock import FileLock


def directory() -> Path:
    return Path(os.environ.get("SCKPT_LAB_CACHE") or "/var/cache/sckpt-lab").resolve()


def digest(inputs: Mapping[str, bytes]) -> str:
    summed = hashlib.sha256()
    for name, content in sorted(inputs.items()):
        summed.update(f"{name}\0{len(content)}\0".encode() + content)
    return summed.hexdigest()[:16]


def built(kind: str, inputs: Mapping[str, bytes], build: Callable[[Path], None]) -> Path:
    """The folder that `build` filled for these inputs. It replaces older ones of its kind."""
    finished = directory() / f"{kind}-{digest(inputs)}"
    if not finished.exists():
        directory().mkdir(parents=True, exist_ok=True)
        with FileLock(directory() / f".{kind}.lock"):
            if not finished.exists():
                _build(kind, finished, build)
    return finished


def _build(kind: str, finished: Path, build: Callable[[Path], None]) -> None:
    unfinished = directory() / f"{kind}.unfinished"
    if unfinished.exists():
        shutil.rmtree(unfinished)
    # It will hold set-uid programs that get no security updates.
    unfinished.mkdir(mode=0o700, parents=True)
    build(unfinished)
    os.sync()
    older = list(directory().glob(f"{kind}-{'[0-9a-f]' * 16}"))
    unfinished.rename(finished)
    for folder in older:
        # Renamed first, so that a folder half removed cannot pass for a finished one.
        shutil.rmtree(folder.rename(unfinished))
