"""How full a thin pool may get, and what happens on the way."""

from collections.abc import Iterable

from checkpoint_pool.config import Pool
from checkpoint_pool.model.load import Load
from checkpoint_pool.model.units import GIB, MIB, TIB, show_size

GROW_AT = 0.7
PURGE_AT = 0.9
"""From here on, expired and deleted data is removed early, and no copy arrives."""
STOP_AT = 0.95
METADATA_STOP_AT = 0.9
NOTABLE = 0.005
"""Unless the pool is about to fill, a job that has added less than this share of it is not stopped."""
FORESIGHT = 10
"""The seconds that it may take to stop a writer."""
HARD_QUOTA = 1.1
"""Above its quota an owner starts no new series. Above this multiple of it, its jobs are stopped."""
LARGEST_METADATA = 15 * GIB


def geometry(size: int) -> tuple[int, int]:
    """The chunk and the metadata size. Metadata holds about 250 million chunks, and snapshots need their share."""
    chunk = 64 << 10
    while size > chunk // (64 << 10) * 4 * TIB:
        chunk *= 2
    return chunk, min(max(size // chunk * 256 // MIB * MIB, 64 * MIB), LARGEST_METADATA)


def _wants_data(load: Load, pool: Pool) -> bool:
    """Before admission would stop."""
    return load.data >= min(GROW_AT, 0.95 - pool.headroom)


def wants_room(load: Load, pool: Pool) -> bool:
    return _wants_data(load, pool) or load.metadata >= GROW_AT


def growth(load: Load, pool: Pool, metadata_size: int) -> tuple[int, int]:
    """By how many bytes to grow the data and the metadata. Data leaves room for the metadata and its spare to grow."""
    step = min(metadata_size // 2, LARGEST_METADATA - metadata_size) // (4 * MIB) * 4 * MIB
    metadata = step if load.metadata >= GROW_AT and 0 < 2 * step <= load.spare else 0
    room = min(load.capacity // 4, load.spare - 2 * metadata - 2 * max(step, 0)) // (4 * MIB) * 4 * MIB
    return room if _wants_data(load, pool) and room > 0 else 0, metadata


def is_pressed(load: Load) -> bool:
    return load.data >= PURGE_AT or load.metadata >= METADATA_STOP_AT - 0.05


def must_stop(load: Load, rate: float) -> bool:
    """`rate` is the share of its data that the pool gains in a second."""
    imminent = load.data >= GROW_AT + 0.1 and load.data + rate * FORESIGHT >= 1
    return imminent or load.data >= STOP_AT or load.metadata >= METADATA_STOP_AT


def obstacle(load: Load, pool: Pool, size: int, newcomer: bool) -> str | None:
    """Why a run's volume does not fit. A series that exists may use the headroom, or it could not recover."""
    if load.problem:
        return load.problem
    for what, used, stop in (("data", load.data, STOP_AT), ("metadata", load.metadata, METADATA_STOP_AT)):
        if used > (1 - pool.headroom if newcomer else stop):
            return f"its {what} is {used:.0%} full"
    if newcomer and load.volumes and load.promised + size > pool.overcommit * load.capacity:
        return f"its running jobs' volumes would be more than {pool.overcommit:g} times its {show_size(load.capacity)}"
    return None


def quota(limits: dict[str, int], name: str) -> int | None:
    return {key.lower(): limit for key, limit in limits.items()}.get(name.lower(), limits.get("default"))


def excess(
    pool: Pool, footprints: Iterable[tuple[int, str, int]], uid: int, user: str, account: str, slack: float
) -> str | None:
    """Which quota an owner is over, if `slack` times each is allowed."""
    rows = list(footprints)
    for who, limit, used in (
        (f"user {user}", quota(pool.quotas.users, user), sum(size for owner, _, size in rows if owner == uid)),
        (
            f"account {account}",
            quota(pool.quotas.accounts, account) if account else None,
            sum(size for _, payer, size in rows if payer == account),
        ),
    ):
        if limit is not None and used >= limit * slack:
            return f"{who} has {show_size(used)} stored, and a quota of {show_size(limit)}"
    return None
