"""Reads the site's Slurm: its release, and slurm.conf with all that it includes."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from checkpoint_pool.adapters import commands
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.install.root import Root

USUAL = Path("/etc/slurm/slurm.conf")
_CACHED = Path("/run/slurm/conf/slurm.conf")
_PAIR = re.compile(r'(?<!\S)(\w+)\s*=\s*(?:"([^"]*)"|(\S+))')
_DEEPEST = 16

Release = tuple[int, int]


@dataclass(frozen=True)
class Settings:
    values: dict[str, list[str]] = field(default_factory=dict)
    """By key in lower case, in the order of their lines. Empty if no configuration was found."""
    path: Path = USUAL
    fetched: bool = False
    """This host gets its Slurm configuration from slurmctld, which overwrites any change to it."""

    def every(self, key: str) -> list[str]:
        return self.values.get(key.lower(), [])

    def last(self, key: str) -> str:
        return "".join(self.every(key)[-1:])


async def read(root: Root, copy: Path | None = None) -> Settings:
    """Looks where Slurm's commands do. `copy` is a file of this host's that stands in for an image's."""
    named = os.environ.get("SLURM_CONF")
    paths = [*([Path(named).absolute()] if named else []), USUAL, _CACHED]
    path = next((path for path in paths if root.at(path).is_file()), None)
    if copy:
        return Settings(_parse(Root(), copy.absolute()), path or USUAL, bool(path and _is_cache(root, path)))
    if path is None:
        if (running := await in_force(root)) is None:
            return Settings()
        path = Path(running.last("SLURM_CONF") or USUAL)
        if not root.at(path).is_file():
            return running
    return Settings(_parse(root, path), path, _is_cache(root, path))


def _is_cache(root: Root, path: Path) -> bool:
    return path == _CACHED or root.real(path).parent.name == "conf-cache"


def _parse(root: Root, slurm_conf: Path) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}

    def take(path: Path, depth: int) -> None:
        if depth > _DEEPEST:
            raise Refused(f"{path} includes itself: mend {slurm_conf}")
        if not root.at(path).is_file():
            raise Refused(
                f"{slurm_conf} includes {root.at(path)}, which is missing, so the site's hooks are unknown: "
                "put it there, or name a whole configuration with --slurm-conf"
            )
        text = re.sub(r"(?<!\\)#.*", "", root.read(path).decode("utf-8-sig", errors="replace"))
        for line in re.sub(r"\\[ \t\r]*\n", "", text).splitlines():
            if included := re.match(r"(?i)\s*include\s+(\S+)", line):
                cluster = "".join(values.get("clustername", [])[-1:]).lower()
                # Slurm skips an include with a wildcard.
                if "*" not in included[1]:
                    take(slurm_conf.parent / included[1].replace("%c", cluster), depth + 1)
                continue
            for key, quoted, bare in _PAIR.findall(line):
                if quoted or bare:
                    values.setdefault(key.lower(), []).append(quoted or bare)

    try:
        take(slurm_conf, 0)
    except OSError as error:
        raise Refused(f"cannot read {slurm_conf} or a file that it includes: {error.strerror}. Mend that") from None
    return values


async def in_force(root: Root) -> Settings | None:
    """What slurmctld runs with, which lags behind the file until `scontrol reconfigure`."""
    shown = await _scontrol(root, "show", "config")
    return from_shown(shown) if shown else None


def from_shown(text: str) -> Settings:
    values: dict[str, list[str]] = {}
    for key, value in re.findall(r"(?m)^(\w+)(?:\[\d+\])? *= (\S(?:.*\S)?)", text):
        if value != "(null)":
            values.setdefault(key.lower(), []).append(value)
    return Settings(values, fetched=True)


async def _scontrol(root: Root, *words: str) -> str:
    if not root.live:
        return ""
    server = {name: value for name, value in os.environ.items() if name == "SLURM_CONF_SERVER"}
    try:
        return await commands.run("scontrol", *words, limit=30, variables=server)
    except Failure:
        return ""


def headers(root: Root, scontrol: Path) -> Path | None:
    """The folder with spank.h."""
    folders = (root.real(scontrol).parent.parent / "include/slurm", Path("/usr/include/slurm"))
    return next((folder for folder in folders if root.at(folder / "spank.h").exists()), None)


def release_of_headers(root: Root, folder: Path) -> Release | None:
    # SLURM_VERSION_NUMBER holds the major, minor and micro numbers in a byte each.
    number = re.search(
        rb"SLURM_VERSION_NUMBER\s+0x([0-9a-fA-F]{2})([0-9a-fA-F]{2})", root.read(folder / "slurm_version.h")
    )
    return (int(number[1], 16), int(number[2], 16)) if number else None


async def release(root: Root, scontrol: Path) -> Release | None:
    if folder := headers(root, scontrol):
        return release_of_headers(root, folder)
    number = re.search(r"(\d+)\.(\d+)", await _scontrol(root, "--version"))
    return (int(number[1]), int(number[2])) if number else None
