"""The node's own record of what it attached, and the files that the shim reads. A reboot clears both."""

import json
import shutil
from pathlib import Path

import msgspec
from msgspec import Struct

from checkpoint_pool.adapters import disk
from checkpoint_pool.model import format_1, places
from checkpoint_pool.model.crew import News
from checkpoint_pool.model.probe import Export
from checkpoint_pool.model.series import Run, Series, Shape, Verdict


class Record(Struct, kw_only=True):
    series: Series
    node: str
    export: Export | None
    """None where the node uses the leader's volume."""
    peers: list[Export] = []
    shape: Shape
    since: float
    """When the volume was last known to equal a checkpoint."""
    mounted: bool = False
    troubled: bool = False
    verdict: Verdict | None = None
    released: bool = False
    """The volume is gone from this node, and only the report to the store is left to do."""
    ended: float = 0
    news: News | None = None
    """What goes to the leader with the verdict."""
    left: dict[str, Verdict] = {}
    """On the leader, what the other nodes have reported."""
    server: dict[str, str] = {}
    """Elsewhere, the leader's address on each fabric."""

    @property
    def run(self) -> Run:
        assert self.series.run
        return self.series.run

    @property
    def leads(self) -> bool:
        return self.node == self.run.node

    @property
    def others(self) -> tuple[str, ...]:
        return tuple(node for node in self.run.nodes if node != self.node)

    @property
    def ranked(self) -> bool:
        return self.series.options.layout == "per-node"

    @property
    def peer_directory(self) -> Path:
        return places.PEERS / self.series.key

    @property
    def directory(self) -> Path:
        return places.DIRS / self.series.key

    @property
    def files(self) -> JobFiles:
        return JobFiles(self.series.claim.job)

    @property
    def _path(self) -> Path:
        return places.RECORDS / (self.export.name if self.export else f"{self.series.key}-{self.series.epoch}")

    def write(self) -> None:
        disk.write_whole(self._path, msgspec.json.encode(self))

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)


def records() -> list[Record]:
    paths = (path for path in places.RECORDS.iterdir() if not path.name.startswith("."))
    return [msgspec.convert(_lifted(json.loads(path.read_bytes())), Record) for path in paths]


def _lifted(record: format_1.Json) -> format_1.Json:
    """A job may run on through an upgrade."""
    if "node" in record:
        return record
    series = format_1.series(record["series"], record["export"]["store"])
    return record | {"series": series, "node": series["run"]["nodes"][0]}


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
        except OSError, ValueError:
            return None
