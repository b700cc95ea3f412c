"""The node's own record of what it attached, and the files that the shim reads. A reboot clears both."""

import shutil
from pathlib import Path

import msgspec
from msgspec import Struct

from checkpoint_pool.adapters import disk
from checkpoint_pool.model import places
from checkpoint_pool.model.probe import Export
from checkpoint_pool.model.series import Series, Shape, Verdict


class Record(Struct, kw_only=True):
    series: Series
    export: Export
    shape: Shape
    since: float
    """When the volume was last known to equal a checkpoint."""
    mounted: bool = False
    troubled: bool = False
    verdict: Verdict | None = None
    released: bool = False
    """The volume is gone from this node, and only the report to the store is left to do."""
    ended: float = 0

    @property
    def directory(self) -> Path:
        return places.DIRS / self.series.key

    @property
    def files(self) -> "JobFiles":
        return JobFiles(self.series.claim.job)

    @property
    def _path(self) -> Path:
        return places.RECORDS / self.export.name

    def write(self) -> None:
        disk.write_whole(self._path, msgspec.json.encode(self))

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)


def records() -> list[Record]:
    paths = (path for path in places.RECORDS.iterdir() if not path.name.startswith("."))
    return [msgspec.json.decode(path.read_bytes(), type=Record) for path in paths]


class JobFiles:
    """Only root can add or remove a file here."""

    def __init__(self, job: int) -> None:
        self._folder = places.JOBS / str(job)

    def put(self, name: str, text: str, owner: int) -> None:
        self._folder.mkdir(mode=0o711, exist_ok=True)
        disk.write_whole(self._folder / name, text.encode(), 0o400, owner)

    def has(self, name: str) -> bool:
        return (self._folder / name).exists()

    def drop(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def exit_status(self) -> int | None:
        try:
            return int((self._folder / "status").read_text())
        except (OSError, ValueError):
            return None
