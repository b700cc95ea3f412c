"""How a pool is described to users."""

from collections.abc import Mapping

from checkpoint_pool.config import Pool
from checkpoint_pool.model.load import Load
from checkpoint_pool.model.reports import PoolReport


def pool_report(name: str, pool: Pool, loads: Mapping[str, Load], quota: int | None, own: int) -> PoolReport:
    serving = [load for load in loads.values() if not load.problem]
    state = "up" if serving else "; ".join(load.problem for load in loads.values())
    return PoolReport(
        name=name,
        store=pool.stores[0],
        stores={store: load.problem or ("draining" if load.draining else "up") for store, load in loads.items()},
        copies=pool.copies,
        state="paused" if any(load.paused for load in loads.values()) else state,
        capacity=sum(load.capacity for load in serving) if serving else None,
        used=sum(load.used for load in serving) if serving else None,
        size=pool.size,
        max_size=pool.max_size,
        keep=str(pool.keep),
        expire=pool.expire,
        alternates={own: [each.partition for each in others] for own, others in pool.alternates.items()},
        quota=quota,
        quota_used=None if quota is None else own,
    )
