"""Globs over paths inside a volume. A glob matches at any depth: `*.pt`, `wandb`, `checkpoint-*/state.json`."""

import fnmatch
import re
from collections.abc import Iterable


class Globs:
    def __init__(self, globs: Iterable[str]) -> None:
        split = [_components(glob) for glob in globs]
        names = [fnmatch.translate(parts[0]) for parts in split if len(parts) == 1]
        self._name = re.compile("|".join(names) or "(?!)")
        self._paths = [parts for parts in split if len(parts) > 1]
        self._any_ending = re.compile("|".join(fnmatch.translate(parts[-1]) for parts in split if parts) or "(?!)")

    def names(self, path: str) -> bool:
        """The path itself matches."""
        return self._ends(path.split("/"))

    def covers(self, path: str) -> bool:
        """The path matches, or lies in a directory that does."""
        parts = path.split("/")
        return any(self._ends(parts[:depth]) for depth in range(len(parts), 0, -1))

    def _ends(self, parts: list[str]) -> bool:
        if not self._any_ending.match(parts[-1]):
            return False
        return bool(self._name.match(parts[-1])) or any(_ends_with(parts, glob) for glob in self._paths)


def _components(glob: str) -> list[str]:
    # Slurm does not expand variables in #SBATCH lines, so the directory's name arrives as text.
    relative = re.sub(r"^\$\{?CHECKPOINT_DIR\}?/", "", glob)
    parts = [part for part in relative.split("/") if part not in ("", ".")]
    return parts[1:] if parts[:1] == ["**"] and len(parts) > 1 else parts


def _ends_with(parts: list[str], glob: list[str]) -> bool:
    ends = {len(parts)}
    for pattern in reversed(glob):
        if pattern == "**":
            ends = set(range(max(ends, default=-1) + 1))
        else:
            ends = {end - 1 for end in ends if end and fnmatch.fnmatchcase(parts[end - 1], pattern)}
    return bool(ends)
