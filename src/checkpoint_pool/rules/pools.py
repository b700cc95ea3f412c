"""How a pool is described to users."""

from checkpoint_pool.config import Pool
from checkpoint_pool.model.reports import PoolReport


def pool_report(name: str, pool: Pool, state: str, capacity: int | None = None, used: int | None = None) -> PoolReport:
    return PoolReport(
        name=name,
        store=pool.stores[0],
        state=state,
        capacity=capacity,
        used=used,
        size=pool.size,
        max_size=pool.max_size,
        keep=str(pool.keep),
        expire=pool.expire,
        alternates={own: [each.partition for each in others] for own, others in pool.alternates.items()},
    )
