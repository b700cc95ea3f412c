"""Builds the SPANK shim against the host's Slurm, and lists it in plugstack.conf."""

import hashlib
import os
import re
import tempfile
from pathlib import Path

from checkpoint_pool.adapters import commands
from checkpoint_pool.adapters.plugin import BUILT_FOR, PLUGIN
from checkpoint_pool.errors import Refused
from checkpoint_pool.install.files import place
from checkpoint_pool.model import places


def _headers() -> Path:
    prefix = Path(commands.find("scontrol")).resolve().parents[1]
    for directory in (prefix / "include", Path("/usr/include")):
        if (directory / "slurm" / "spank.h").exists():
            return directory
    raise Refused(f"slurm/spank.h is in neither {prefix}/include nor /usr/include: install libslurm-dev or slurm-devel")


async def build() -> bool:
    """False if the plugin was built from the same source for the same Slurm."""
    headers, source = _headers(), places.shipped("spank")
    inputs = (source / "checkpoint_pool.c", source / "flags", headers / "slurm" / "slurm_version.h")
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest().encode()
    # SLURM_VERSION_NUMBER holds the major, minor and micro numbers in a byte each.
    number = re.search(r"SLURM_VERSION_NUMBER\s+0x(\w\w)(\w\w)", inputs[2].read_text())
    release = f"{int(number[1], 16)}.{int(number[2], 16):02}" if number else "unknown"
    stamp = PLUGIN.with_suffix(".inputs")
    if PLUGIN.exists() and stamp.exists() and stamp.read_bytes() == digest:
        place(BUILT_FOR, release.encode())
        return False
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch, PLUGIN.name)
        options = (f"@{inputs[1]}", f"-I{headers}", f'-DLIBRARY="{places.LIBRARY}"', "-o", str(built))
        await commands.run(os.environ.get("CC", "cc"), *options, str(inputs[0]), limit=300)
        place(PLUGIN, built.read_bytes())
    place(stamp, digest)
    place(BUILT_FOR, release.encode())
    return True


def enlist() -> Path:
    """`optional`, because a `required` plugin that is stale after an upgrade stops every submission."""
    settings = Path(os.environ.get("SLURM_CONF", "/etc/slurm/slurm.conf"))
    text = settings.read_text(errors="replace") if settings.exists() else ""
    chosen = re.search(r"^\s*PlugStackConfig\s*=\s*(\S+)", text, re.IGNORECASE | re.MULTILINE)
    plugstack = (settings.parent / (chosen[1] if chosen else "plugstack.conf")).resolve()
    entry = f"optional {PLUGIN}".encode()
    present = plugstack.read_bytes() if plugstack.exists() else b""
    if entry not in present.splitlines():
        # First, because pyxis enters its container in the same step in which the shim sets the job's variables.
        place(plugstack, entry + b"\n" + present)
    return plugstack
