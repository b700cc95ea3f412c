"""Globs over paths inside a volume. A glob matches at any depth: `*.pt`, `wandb`, `checkpoint-*/state.json`."""

import fnmatch
import re
from collections.abc import Iterable, Sequence

_Step = re.Pattern[str] | None
"""One component of a glob. None is `**`."""


class Globs:
    def __init__(self, globs: Iterable[str]) -> None:
        split = [_components(glob) for glob in globs]
        paths = [parts for parts in split if len(parts) > 1]
        self._name = _any_of(parts[0] for parts in split if len(parts) == 1)
        self._paths = [[None if part == "**" else _any_of([part]) for part in parts] for parts in paths]
        self._path_ending = _any_of(parts[-1] for parts in paths)

    def names(self, path: str) -> bool:
        """The path itself matches."""
        parts = path.split("/")
        if self._name.match(parts[-1]):
            return True
        return bool(self._path_ending.match(parts[-1])) and any(len(parts) in _ends(parts, g) for g in self._paths)

    def covers(self, path: str) -> bool:
        """The path matches, or lies in a directory that does."""
        parts = path.split("/")
        if any(map(self._name.match, parts)):
            return True
        return any(map(self._path_ending.match, parts)) and any(_ends(parts, glob) for glob in self._paths)


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


def _components(glob: str) -> list[str]:
    # Slurm does not expand variables in #SBATCH lines, so the directory's name arrives as text.
    relative = re.sub(r"^\$\{?CHECKPOINT_DIR\}?/", "", glob)
    parts = [part for part in relative.split("/") if part not in ("", ".")]
    return parts[1:] if parts[:1] == ["**"] and len(parts) > 1 else parts


def _ends(parts: list[str], glob: list[_Step]) -> Sequence[int]:
    """The depths at which a match of the glob ends, in order."""
    depths: Sequence[int] = range(len(parts) + 1)
    for step in glob:
        if step is None:
            depths = range(depths[0], len(parts) + 1)
        elif not (depths := [at + 1 for at in depths if at < len(parts) and step.match(parts[at])]):
            break
    return depths
