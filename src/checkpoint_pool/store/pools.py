"""`sckpt pool create` and `sckpt pool adopt`"""

from collections.abc import Sequence

from checkpoint_pool.adapters import thin_pools
from checkpoint_pool.adapters.commands import CommandFailed
from checkpoint_pool.adapters.lvm import Group, NoSuchVolume
from checkpoint_pool.config import Config
from checkpoint_pool.errors import Refused
from checkpoint_pool.model.units import show_size


async def create(config: Config, name: str, devices: Sequence[str], metadata: str | None, size: int | None) -> str:
    group = Group(config.thin_pool(name))
    await thin_pools.create(group, devices, metadata, size)
    return await _described(name, group)


async def adopt(config: Config, name: str) -> str:
    group = Group(config.thin_pool(name))
    try:
        await thin_pools.adopt(group)
    except (CommandFailed, NoSuchVolume) as failure:
        raise Refused(f"{failure}. Name the thin pool under pools.{name}.thin_pool, as `lvs` shows it") from None
    return await _described(name, group)


async def _described(name: str, group: Group) -> str:
    return f"pool {name} holds {show_size((await group.room()).size)}, in the thin pool {group.name}/{group.pool}"
