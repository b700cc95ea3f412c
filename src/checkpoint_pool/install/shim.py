"""Builds the SPANK shim against the system's Slurm."""

import hashlib
import os
import tempfile
from pathlib import Path

from checkpoint_pool.adapters import commands
from checkpoint_pool.adapters.plugin import BUILT_FOR, PLUGIN
from checkpoint_pool.errors import Refused
from checkpoint_pool.install import settings
from checkpoint_pool.install.files import place
from checkpoint_pool.install.plan import Plan
from checkpoint_pool.model import places

_STAMP = PLUGIN.with_suffix(".inputs")


def build(plan: Plan, scontrol: Path) -> None:
    root, source = plan.root, places.shipped("spank")
    if (headers := settings.headers(root, scontrol)) is None:
        raise Refused(
            f"slurm/spank.h is in neither {root.at(scontrol).parent.parent}/include nor {root.at('/usr/include')}: "
            "install libslurm-dev or slurm-devel"
        )
    code, flags = source / "checkpoint_pool.c", source / "flags"
    inputs = code.read_bytes() + flags.read_bytes() + root.read(headers / "slurm_version.h")
    digest = hashlib.sha256(inputs).hexdigest().encode()
    number = settings.release_of_headers(root, headers)
    release = f"{number[0]}.{number[1]:02}" if number else "unknown"

    if not root.at(PLUGIN).exists() or root.read(_STAMP) != digest:
        compiler = commands.find(os.environ.get("CC", "cc"))
        options = [f"@{flags}", f'-DLIBRARY="{places.LIBRARY}"']
        if not root.live and root.at("/usr/include/stdio.h").exists():
            options.append(f"--sysroot={root.folder}")
        elif not root.live:
            plan.remarks.append(
                "The image has no C headers, so the plugin is linked against this host's C library. "
                "If the image's is older, add libc6-dev or glibc-devel to it, remove the plugin, and install again"
            )

        async def compile_() -> None:
            with tempfile.TemporaryDirectory() as scratch:
                # The folder above Slurm's headers may hold another system's, which must not hide the compiler's.
                Path(scratch, "slurm").symlink_to(root.at(headers))
                built = Path(scratch, PLUGIN.name)
                await commands.run(compiler, *options, f"-I{scratch}", "-o", str(built), str(code), limit=300)
                place(root.at(PLUGIN), built.read_bytes())

        plan.add(f"build {root.at(PLUGIN)} for Slurm {release}", compile_)
    plan.write(_STAMP, digest)
    plan.write(BUILT_FOR, release.encode())
