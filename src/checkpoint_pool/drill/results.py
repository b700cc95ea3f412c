"""What a drill reports."""

from typing import Literal

from msgspec import Struct

from checkpoint_pool.model.probe import Probe


class Workload(Struct, frozen=True):
    name: str
    files: int
    file_size: int


class Result(Struct, kw_only=True):
    pool: str
    partition: str
    alternate: str
    workload: Workload
    free_cpus: int
    cpus: int
    shared_store: str | None
    """The store without which neither the partition nor its alternate can run the job."""
    verdict: Literal["ok", "degraded", "failed"] = "failed"
    findings: list[str] = []
    job: str = ""
    node: str = ""
    probes: list[Probe] = []
    restart: float | None = None
    """Seconds from the release of the requeued job until its volume was mounted again."""
    useful_cold: float | None = None
    """`restart`, and the time to read every file once."""
    useful_warm: float | None = None
    """`restart`, and the time to read them from the node's cache."""
