"""The disk, kernel and initrd that every guest starts from."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from checkpoint_pool.lab import cache, debian, kernel, product, releases, system
from checkpoint_pool.lab.debian import Debian
from checkpoint_pool.lab.programs import call
from checkpoint_pool.lab.progress import Progress, step
from checkpoint_pool.lab.topology import USERS


@dataclass(frozen=True)
class Image:
    debian: Debian
    disk: Path
    vmlinuz: Path
    initrd: Path
    # Two builds from the same inputs differ in their blocks, so an overlay fits only one of them.
    built_ns: int


def _install_dependencies(stock: Debian, root: Path) -> None:
    (pip,) = stock.root.glob("usr/share/python-wheels/pip-*.whl")
    stock.python(
        *(pip / "pip", "install", "--only-binary=:all:", "--no-user", "--ignore-installed"),
        *(f"--target={root / stock.site_packages}", *product.requirements()),
        advice="The guests' Python packages could not be installed. Check root's pip configuration",
    )


def build(progress: Progress) -> Image:
    stock = debian.bootstrap(progress)

    def assemble(folder: Path) -> None:
        root = folder / "root"
        umask = os.umask(0o022)
        try:
            with step(progress, "building the guests' image"):
                call("cp", "--archive", "--reflink=auto", stock.root, root)
                _install_dependencies(stock, root)
                system.customise(root)
                kernel.prepare(root, folder / "vmlinuz", folder / "initrd")
                eager = "lazy_itable_init=0,lazy_journal_init=0"
                call("mke2fs", "-q", "-t", "ext4", "-E", eager, "-d", root, folder / "disk", "16G")
                shutil.rmtree(root)
        finally:
            os.umask(umask)

    recipes = [Path(__file__), Path(kernel.__file__), Path(system.__file__)]
    inputs = {
        **system.files(),
        **{recipe.name: recipe.read_bytes() for recipe in recipes},
        "settings": repr((stock.root.parent.name, product.requirements(), USERS)).encode(),
    }
    folder = cache.built(f"image-{releases.chosen().name}", inputs, assemble)
    disk = folder / "disk"
    return Image(stock, disk, folder / "vmlinuz", folder / "initrd", disk.stat().st_mtime_ns)
