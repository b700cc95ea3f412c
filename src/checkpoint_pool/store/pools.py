"""`sckpt pool create`"""

from collections.abc import Sequence

from checkpoint_pool.adapters.lvm import THIN_POOL, Group
from checkpoint_pool.model.units import show_size


async def create(name: str, devices: Sequence[str]) -> str:
    group = Group(name)
    await group.create_pool(devices)
    return f"pool {name} holds {show_size((await group.usage()).capacity)}, in the thin pool {group.name}/{THIN_POOL}"
