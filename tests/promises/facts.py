"""What the jobs wrote down, and what the cluster holds once it has come to rest.

A job writes one *state* after another. Each has a number that no other has, which is the content of all its files.
A *line* is what a user expects to go on from run to run: a job, or a --checkpoint-name.
"""

from dataclasses import dataclass, field

from checkpoint_pool.model.series import Dossier


@dataclass
class Save:
    """One that was acknowledged."""

    line: str
    series: str
    number: int
    state: int
    time: float
    run: int
    """The index of its `Start`."""
    keep: int
    copied: bool = False
    pinned: bool = False
    forfeited: bool = False
    """Its owner asked to remove it, or its only copy was destroyed on purpose."""


@dataclass
class Start:
    line: str
    time: float
    files: dict[str, str]
    """What the job found, on all its ranks."""
    volumes: list[str] = field(default_factory=list)
    """Those that it could write to."""
    source: int | None = None
    """The state that --checkpoint-from names."""
    term: int = 0
    """The series' term, which rises when another store takes it over."""


@dataclass
class State:
    line: str
    parent: int | None
    names: frozenset[str]
    forfeited: bool = False
    removed: bool = False
    """It is forfeited by its owner's wish."""


@dataclass
class Store:
    dossiers: dict[str, Dossier] = field(default_factory=dict)
    volumes: dict[str, dict[str, str] | None] = field(default_factory=dict)
    """The files of each, apart from the blanks. None if it does not mount."""
    draining: bool = False
    tags: dict[str, set[str]] = field(default_factory=dict)
    """By volume."""


@dataclass
class Facts:
    states: dict[int, State] = field(default_factory=dict)
    saves: list[Save] = field(default_factory=list)
    starts: list[Start] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    """The times at which some store counted as lost, or lost its catalogue."""
    stores: dict[str, Store] = field(default_factory=dict)
    copies: dict[str, int] = field(default_factory=dict)
    """By pool."""
    leftovers: dict[str, list[str]] = field(default_factory=dict)
    """By host and kind, what only running jobs and unfinished work may have: exports, mounts, pending rows."""
    jobs: dict[str, str] = field(default_factory=dict)
    """Those that have not finished, with their state and the cause of any hold."""
    fetched: dict[tuple[str, int], dict[str, str] | str] = field(default_factory=dict)
    """By series and number, the files that `get` gave, or its error."""
    drained: dict[str, str] = field(default_factory=dict)
    """By node, Slurm's reason."""
    exposed: list[str] = field(default_factory=list)
    """Each way in which one user could reach another's data."""
    tracebacks: list[str] = field(default_factory=list)
