"""Whether Slurm will load the SPANK shim on this host. It ignores one that was built for another release."""

import os
import re

from checkpoint_pool.adapters import commands, slurm_files
from checkpoint_pool.errors import Failure, Unavailable

PLUGIN = slurm_files.PLUGIN
BUILT_FOR = PLUGIN.with_suffix(".slurm")

_releases: dict[tuple[int, int], str] = {}


async def slurm_release() -> str:
    """Such as `24.11`."""
    program = os.stat(commands.find("scontrol"))
    build = (program.st_ino, program.st_ctime_ns)
    if build not in _releases:
        _releases[build] = "".join(re.findall(r"[0-9]+\.[0-9]+", await commands.run("scontrol", "--version"))[:1])
    return _releases[build]


async def require_current() -> None:
    """Without the shim, a job would start with no $CHECKPOINT_DIR."""
    release = await slurm_release()
    if not BUILT_FOR.exists() or BUILT_FOR.read_text() != release:
        raise Unavailable(f"its SPANK plugin was not built for Slurm {release}: run `sckpt install node` there")
    if not (PLUGIN.exists() and await _is_listed()):
        raise Unavailable("its SPANK plugin is missing, or not in plugstack.conf: run `sckpt install node` there")


async def _is_listed() -> bool:
    """Only a site that keeps the list elsewhere costs a question to slurmctld."""
    if slurm_files.plugstack({}):
        return True
    chosen = re.findall(r"^PlugStackConfig += (/\S+|\w\S*)$", await commands.run("scontrol", "show", "config"), re.M)
    return bool(chosen and slurm_files.plugstack({"plugstackconfig": chosen}))


async def is_current() -> bool:
    try:
        await require_current()
    except Failure:
        return False
    return True
