"""The Debian releases that the lab can run, each with another release of Slurm."""

import os
from dataclasses import dataclass

from checkpoint_pool.errors import Refused


@dataclass(frozen=True)
class Release:
    name: str
    suite: str
    security_updates: bool = True
    # Those that a minimal installation of the other releases has already.
    packages: tuple[str, ...] = ()


RELEASES = (
    Release("12", "bookworm"),
    Release("13", "trixie"),
    Release("testing", "testing", security_updates=False, packages=("mount",)),
)


def chosen() -> Release:
    name = os.environ.get("SCKPT_LAB_DEBIAN") or "13"
    for release in RELEASES:
        if release.name == name:
            return release
    raise Refused(f"SCKPT_LAB_DEBIAN is {name!r}. Set it to one of {', '.join(each.name for each in RELEASES)}")
