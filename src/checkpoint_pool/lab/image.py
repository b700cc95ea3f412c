"""The disk, kernel and initrd that every guest starts from."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from checkpoint_pool.lab import cache, debian, interpreter, kernel, product, releases, system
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


def build(progress: Progress) -> Image:
    stock = debian.bootstrap(progress)
    python = interpreter.build(stock, product.requirements(), progress)

    def assemble(folder: Path) -> None:
        root = folder / "root"
        umask = os.umask(0o022)
        try:
            with step(progress, "building the guests' image"):
                call("cp", "--archive", "--reflink=auto", stock.root, root)
                call("cp", "--archive", "--reflink=auto", python.root, root / interpreter.PREFIX)
                (root / "usr/local/bin/python3").symlink_to(f"/{interpreter.PREFIX}/bin/python3")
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
        "settings": repr((stock.root.parent.name, python.root.parents[1].name, USERS)).encode(),
    }
    folder = cache.built(f"image-{releases.chosen().name}", inputs, assemble)
    disk = folder / "disk"
    return Image(stock, disk, folder / "vmlinuz", folder / "initrd", disk.stat().st_mtime_ns)
