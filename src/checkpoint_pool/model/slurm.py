"""What Slurm says about jobs and nodes."""

from msgspec import Struct

from checkpoint_pool.model.series import Terms

_WAITING = {"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "RESV_DEL_HOLD"}
_FINISHED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "TIMEOUT",
}


class Job(Struct, frozen=True, kw_only=True):
    label: str
    uid: int
    state: str
    submitted: int
    restarts: int = 0
    reason: str = ""
    priority: int = 1
    nice: int = 0
    batch: bool = True
    requeue: bool = True
    partitions: tuple[str, ...] = ()
    eligible: int | None = None
    ends: int | None = None
    preempted: bool = False
    admin_comment: str = ""
    comment: str = ""

    @property
    def pending(self) -> bool:
        return self.state in _WAITING

    @property
    def finished(self) -> bool:
        return self.state in _FINISHED

    @property
    def held(self) -> bool:
        return self.priority == 0


class Needs(Struct, frozen=True, kw_only=True):
    """A job's request for resources."""

    terms: Terms
    excluded: tuple[str, ...]
    arguments: tuple[str, ...]
    """The rest of it, as options of `sbatch`."""


class Node(Struct, frozen=True, kw_only=True):
    name: str
    partitions: tuple[str, ...]
    state: str
    address: str = ""
    port: int = 0
    idle_cpus: int = 0
    cpus: int = 0

    @property
    def dead(self) -> bool:
        return self.state.startswith("down") or self.state.endswith("*")

    @property
    def usable(self) -> bool:
        """Slurm may start a job here. A suffix marks a node that is silent, rebooting or powered down."""
        return self.state.rstrip("+-") in ("idle", "mixed", "allocated", "completing", "planned", "reserved")
