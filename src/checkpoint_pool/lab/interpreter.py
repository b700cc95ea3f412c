"""The Python that runs the package in the guests. Debian's own is too old for that, and runs the hooks."""

import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from checkpoint_pool.lab import cache
from checkpoint_pool.lab.debian import Debian
from checkpoint_pool.lab.programs import call
from checkpoint_pool.lab.progress import Progress, step

PREFIX = "opt/python"
"""From the guest's root."""
_VERSION = sysconfig.get_python_version()
SITE_PACKAGES = f"{PREFIX}/lib/python{_VERSION}/site-packages"

# Only the lab needs conda's installer, so it is no dependency of the package.
_INSTALLER = "py-rattler~=0.30.2"
_FETCH = """
import asyncio, sys
scratch, target, prefix, *specs = sys.argv[1:]
sys.path.insert(0, scratch)
import rattler

async def fetch():
    gateway, machine = rattler.Gateway(cache_dir=f"{scratch}/index"), rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, gateway, virtual_packages=machine)
    await rattler.install(records, target, f"{scratch}/packages", show_progress=False, alternative_target_prefix=prefix)

asyncio.run(fetch())
"""


@dataclass(frozen=True)
class Interpreter:
    root: Path

    def run(self, *arguments: str | Path, advice: str = "") -> None:
        """On this machine, at native speed."""
        call(self.root / "bin/python3", "-IS", *arguments, advice=advice)


def build(stock: Debian, requirements: Sequence[str], progress: Progress) -> Interpreter:
    """conda-forge's build of the release that runs the lab."""

    def assemble(folder: Path) -> None:
        python = Interpreter(folder / PREFIX)
        abi = f"python_abi {_VERSION}.* *_cp{sys.version_info.major}{sys.version_info.minor}"
        with step(progress, f"installing Python {_VERSION} from conda-forge"), tempfile.TemporaryDirectory() as scratch:
            pip = (stock.pip, "install", "--only-binary=:all:", "--no-user", "--no-compile", "--ignore-installed")
            advice = "Check root's pip configuration"
            stock.python(*pip, f"--target={scratch}", _INSTALLER, advice=advice)
            stock.python(
                *("-c", _FETCH, scratch, python.root, f"/{PREFIX}", f"python {_VERSION}.*", abi),
                advice="Check that conda-forge answers",
            )
            # This Python looks for certificates under its prefix in the guests, so Debian's fetches for it.
            target = (f"--target={folder / SITE_PACKAGES}", f"--python-version={_VERSION}")
            stock.python(*pip, *target, *requirements, advice=advice)
            library = (folder / SITE_PACKAGES).parent
            python.run("-m", "compileall", "-qf", "-j0", "-s", folder, "-p", "/", library)

    inputs = {"recipe": Path(__file__).read_bytes(), "settings": repr((_VERSION, requirements)).encode()}
    return Interpreter(cache.built("python", inputs, assemble) / PREFIX)
