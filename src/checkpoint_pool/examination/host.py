"""The calls that agents and stores answer alike."""

import asyncio
import time

from msgspec.structs import replace

from checkpoint_pool.adapters import equipment
from checkpoint_pool.config import Config
from checkpoint_pool.examination import ways
from checkpoint_pool.model.checkup import Facts
from checkpoint_pool.rpc.health_calls import Clock, Inspect
from checkpoint_pool.rpc.tls import ClusterKey


class Examiner:
    def __init__(self, host: str, config: Config, key: ClusterKey) -> None:
        self._host, self._config, self._key = host, config, key

    async def clock(self, call: Clock) -> float:
        return time.time()

    async def inspect(self, call: Inspect) -> Facts:
        config, brief = self._config, call.brief
        facts = await equipment.look(self._host, brief, config)
        stores = {name: config.stores[name] for name in brief.stores if name in config.stores}
        tried = await asyncio.gather(
            *(
                ways.tried(name, store, fabric, self._key, for_volumes=brief.role == "node")
                for name, store in stores.items()
                for fabric in store.fabrics
            )
        )
        return replace(facts, ways=tuple(tried))
