"""The installed package, as files to copy into the guests."""

import io
import os
import tarfile
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import checkpoint_pool
from checkpoint_pool.lab import cache
from checkpoint_pool.lab.interpreter import SITE_PACKAGES, Interpreter

_DISTRIBUTION = "slurm-checkpoint-pool"
_READ_BY_INSTALL = tuple(f"checkpoint_pool/{name}" for name in ("shipped/", "install/", "hooks.py", "__init__.py"))

# The exchange leaves no moment at which a running job's hook would find half a package.
# Debian 12 has no `mv --exchange`. -100 is AT_FDCWD, and 2 is RENAME_EXCHANGE.
UNPACK = """
cd "/$1"
rm -rf .incoming
mkdir -p .incoming checkpoint_pool
tar -x --warning=no-timestamp -C .incoming
python3 -IS -c 'import ctypes, sys
sys.exit(ctypes.CDLL(None).renameat2(-100, b".incoming/checkpoint_pool", -100, b"checkpoint_pool", 2))'
rm -rf slurm_checkpoint_pool-*.dist-info
mv .incoming/*.dist-info .
rm -rf .incoming
"""


def requirements() -> list[str]:
    return sorted(each for each in metadata.requires(_DISTRIBUTION) or [] if "extra ==" not in each)


def read_tree(package: Path) -> dict[str, bytes]:
    """The package's files by their path in site-packages, through links and without byte code."""
    found = {}
    for folder, subfolders, names in os.walk(package, followlinks=True):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        for path in (Path(folder, name) for name in names if not name.startswith(".")):
            found[str(path.relative_to(package.parent))] = path.read_bytes()
    return found


@dataclass(frozen=True)
class Product:
    files: Mapping[str, bytes]

    @classmethod
    def installed(cls) -> Product:
        files = read_tree(Path(checkpoint_pool.__file__).parent)
        distribution = metadata.distribution(_DISTRIBUTION)
        for name in ("METADATA", "entry_points.txt"):
            text = distribution.read_text(name) or ""
            files[f"slurm_checkpoint_pool-{distribution.version}.dist-info/{name}"] = text.encode()
        return cls(files)

    @property
    def digest(self) -> str:
        return cache.digest(self.files)

    @property
    def install_digest(self) -> str:
        """Changes when restarting the services is not enough, and `sckpt install` must run again."""
        return cache.digest({name: data for name, data in self.files.items() if name.startswith(_READ_BY_INSTALL)})

    def archive(self, python: Interpreter) -> bytes:
        """A tar file for UNPACK, with byte code for the guests' Python."""
        with tempfile.TemporaryDirectory() as folder:
            for name, content in self.files.items():
                path = Path(folder, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            python.run(
                *("-m", "compileall", "-q", "--invalidation-mode=timestamp"),
                *("-s", folder, "-p", f"/{SITE_PACKAGES}", folder),
                advice="The package does not compile. Mend it, then run: sckpt lab up",
            )
            archive = io.BytesIO()
            with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
                for path in Path(folder).iterdir():
                    tar.add(path, path.name, filter=self._readable)
        return archive.getvalue()

    def _readable(self, member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.mode = 0o755 if member.isdir() or self.files.get(member.name, b"").startswith(b"#!") else 0o644
        return member
