"""What Slurm's settings lead to on this host."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from checkpoint_pool.model import places
from checkpoint_pool.model.checkup import Hook

PLUGIN = places.LIBRARY / "checkpoint_pool.so"

_CONFIGURATIONS = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf")


def _head(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(1 << 16).decode(errors="replace")
    except OSError:
        return ""


def _lines(path: Path) -> list[str]:
    return [line.partition("#")[0] for line in _head(path).splitlines()]


def _is_program(path: Path) -> bool:
    return path.is_file() and os.access(path, os.X_OK)


def hooks(key: str, settings: Mapping[str, list[str]], folder: Path = places.LIBRARY / "hooks") -> Iterator[Hook]:
    """A chain, a canary's stub and a site's own wrapper all name the hook that they run."""
    ours = folder / key.lower().replace("slurmctld", "-slurmctld")
    mention = re.compile(rf"{re.escape(str(ours))}(?![\w-])")
    for value in settings.get(key.lower()) or [""]:
        programs = [path for path in map(Path, glob.glob(value)) if _is_program(path)]
        reached = any(path.resolve() == ours.resolve() or any(map(mention.search, _lines(path))) for path in programs)
        yield Hook(key, value, bool(programs), reached and _is_program(ours))


def plugstack(settings: Mapping[str, list[str]]) -> str:
    """How the shim is listed, if it is."""
    places_ = [os.environ.get("SLURM_CONF", ""), *_CONFIGURATIONS, *settings.get("slurm_conf", [])]
    folder = Path(next(filter(os.path.isfile, places_), _CONFIGURATIONS[0])).parent
    return next(_entries(folder / settings.get("plugstackconfig", ["plugstack.conf"])[-1], set()), "")


def _entries(path: Path, seen: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(path)) in seen:
        return
    seen.add(real)
    for kind, target, *_ in (words for words in map(str.split, _lines(path)) if len(words) > 1):
        if kind.lower() == "include" and "\0" not in target:
            for each in sorted(glob.glob(str(path.parent / target))):
                yield from _entries(Path(each), seen)
        elif Path(target).name == PLUGIN.name:
            yield kind.lower()
