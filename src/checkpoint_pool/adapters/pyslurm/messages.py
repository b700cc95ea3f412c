"""What the adapter and its reader say to each other, as a line of JSON each."""

from typing import Literal

from msgspec import Struct

from checkpoint_pool.model.slurm import Job, Node


class Question(Struct, frozen=True):
    about: Literal["release", "jobs", "nodes", "partitions"]
    labels: frozenset[str] | None = None


class Answer(Struct, frozen=True, kw_only=True):
    release: str = ""
    jobs: tuple[Job, ...] = ()
    unclear_arrays: tuple[str, ...] = ()
    """Those whose tasks only `squeue` can name."""
    nodes: tuple[Node, ...] = ()
    partitions: tuple[str, ...] = ()
    unavailable: str = ""
    """Why slurmctld gave no answer."""
    broken: str = ""
    """Why pyslurm cannot be used."""
