"""Whether Slurm will load the SPANK shim on this host. It ignores one that was built for another release."""

import os
import re

from checkpoint_pool.adapters import commands
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model import places

PLUGIN = places.LIBRARY / "checkpoint_pool.so"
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
