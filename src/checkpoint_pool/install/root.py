"""The system that is installed on: this host, or an image in a folder."""

import os
from dataclasses import dataclass
from pathlib import Path

from checkpoint_pool.adapters import commands
from checkpoint_pool.errors import Refused

_MOST_LINKS = 40


@dataclass(frozen=True)
class Root:
    folder: Path = Path("/")
    live: bool = True
    """Its programs can be run, and its services started."""

    @classmethod
    def of(cls, image: Path | None) -> Root:
        if image is None:
            return cls()
        root = cls(image.resolve(), live=False)
        if root.at("/run/systemd/system").is_dir():
            raise Refused(f"{image} holds a running system's /run, so it is no image: unmount that, or omit --root")
        return root

    def real(self, path: Path | str) -> Path:
        """Follows links as the system itself would, so that an absolute one never leads out of an image."""
        done, left, links = Path("/"), list(Path(path).parts), 0
        while left:
            part = left.pop(0)
            step = done.parent if part == ".." else Path("/") if part.startswith("/") else done / part
            if step != Path("/") and (outside := self.folder / step.relative_to("/")).is_symlink():
                if (links := links + 1) > _MOST_LINKS:
                    raise Refused(f"{outside} is part of a loop of symbolic links: mend it")
                left[:0] = outside.readlink().parts
            else:
                done = step
        return done

    def at(self, path: Path | str) -> Path:
        """Where this process finds the system's file."""
        return self.folder / self.real(path).relative_to("/")

    def entry(self, path: Path) -> Path:
        """Like `at`, but gives a link itself."""
        return self.at(path.parent) / path.name

    def read(self, path: Path) -> bytes:
        """Empty for a missing file."""
        return self.at(path).read_bytes() if self.at(path).is_file() else b""

    def glob(self, folder: Path, pattern: str) -> list[Path]:
        return sorted(folder / each.name for each in self.at(folder).glob(pattern))

    def which(self, program: str) -> Path | None:
        paths = (Path(folder, program) for folder in commands.PATH.split(":") if folder.startswith("/"))
        return next((path for path in paths if self.at(path).is_file() and os.access(self.at(path), os.X_OK)), None)

    def require(self, program: str) -> Path:
        if path := self.which(program):
            return path
        where = "" if self.live else f" in {self.folder}"
        raise Refused(f"{program} is not installed{where}, or not on the PATH: install it")
