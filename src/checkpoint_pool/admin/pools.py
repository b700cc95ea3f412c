"""Pausing a pool, backing up its metadata, and draining one of its stores."""

from checkpoint_pool.adapters.slurm import Slurm
from checkpoint_pool.config import Config
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model import places
from checkpoint_pool.rpc.client import Cluster, outcomes, replies
from checkpoint_pool.rpc.health_calls import BackUp
from checkpoint_pool.rpc.store_calls import Drain, Pause, Remainder
from checkpoint_pool.rpc.tls import ClusterKey


class Controls:
    def __init__(self, config: Config, pool: str) -> None:
        self._config, self._name, self._pool = config, pool, config.pool(pool)
        self._stores = Cluster(config, ClusterKey(places.KEY)).stores_of(pool)

    async def pause(self, paused: bool) -> None:
        found = await outcomes({name: each.ask(Pause(self._name, paused)) for name, each in self._stores.items()})
        if failures := [str(each) for each in found.values() if isinstance(each, Failure)]:
            raise Unavailable(f"not every store was told: {'; '.join(failures)}. Repeat this when they are back")

    async def back_up(self) -> dict[str, int]:
        return await replies({name: each.ask(BackUp(self._name)) for name, each in self._stores.items()})

    def caution(self, store: str) -> str | None:
        if store not in self._stores:
            raise Refused(f"pool {self._name} has no store {store!r}: its stores are {', '.join(self._stores)}")
        domains = {self._config.domain(each) for each in self._stores if each != store}
        if not domains:
            raise Refused(f"{store} is the only store of pool {self._name}: add another, or use `sckpt pool pause`")
        if len(domains) < self._pool.copies:
            return f"until `sckpt pool resume {self._name} {store}`, each checkpoint has only one copy"
        return None

    async def drain(self, store: str, draining: bool, requeue: bool = False) -> Remainder:
        if draining or store not in self._stores:
            self.caution(store)
        left = await self._stores[store].insist(Drain(self._name, draining))
        slurm = Slurm()
        for job in (await slurm.jobs(left.running if requeue else [])).values():
            if job.state == "RUNNING" and job.batch and job.requeue:
                await slurm.requeue(job.label)
        return left
