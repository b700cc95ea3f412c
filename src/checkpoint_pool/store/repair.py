"""`sckpt pool repair`"""

import secrets

from filelock import FileLock, Timeout
from msgspec.structs import replace

from checkpoint_pool.adapters import thin_backups
from checkpoint_pool.adapters.commands import CommandFailed
from checkpoint_pool.adapters.lvm import Group, is_ours, lvm
from checkpoint_pool.adapters.nvmet import Target
from checkpoint_pool.config import Config
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model import places
from checkpoint_pool.store import backups, integrity
from checkpoint_pool.store.catalogue import Catalogue


async def repair(config: Config, store: str, name: str, from_backup: bool) -> str:
    group = Group(config.thin_pool(name))
    if store not in config.pool(name).stores:
        raise Refused(f"{store} is no store of pool {name}: run this on the store, or give its entry with --name")
    places.RUN.mkdir(exist_ok=True)
    try:
        with FileLock(places.RUN / "store.lock", timeout=0, mode=0o600):
            found = await group.volumes()
            if foreign := [each.name for each in found if not is_ours(each.name)]:
                raise Refused(
                    f"the thin pool also holds {', '.join(foreign[:3])}, which only its owner can repair: "
                    "see `man lvmthin`"
                )
            saved = thin_backups.volumes(backups.path_of(name)) if from_backup else {}
            _fence(config, store, name)
            await group.deactivate(*(each.name for each in found), group.pool)
            if not from_backup:
                return await _in_place(group, name)
            kept = {each.name: each.thin_id for each in found if saved.get(each.uuid) == each.thin_id}
            await _from_backup(group, name, set(kept.values()))
            for each in found:
                if each.name not in kept:
                    await group.remove(each.name)
            return f"{len(kept)} checkpoint volumes are restored, and {len(found) - len(kept)} other volumes are gone"
    except Timeout:
        raise Refused("the store is running: first run `systemctl stop sckpt-store`") from None


def _fence(config: Config, store: str, pool: str) -> None:
    """A live volume may have lost writes that were acknowledged."""
    integrity.set_aside_if_damaged(places.CATALOGUE)
    holdings, target = Catalogue(places.CATALOGUE, store).holdings, Target(config.stores[store])
    for export in holdings.exports().values():
        if export.pool == pool:
            holdings.put_export(replace(export, broken=export.broken or "its thin pool was repaired"))
            target.withdraw(export.volume)


async def _in_place(group: Group, name: str) -> str:
    try:
        await lvm("lvconvert", "--yes", "--repair", f"{group.name}/{group.pool}")
        await group.activate(group.pool)
    except CommandFailed as failure:
        raise Failure(f"{failure}. The last resort is `sckpt pool repair {name} --from-backup`") from None
    return f"the metadata is repaired. The old one is kept as a volume {group.name}/{group.pool}_metaN"


async def _from_backup(group: Group, name: str, ids: set[int]) -> None:
    """The swap leaves the damaged metadata under the new volume's name."""
    pool, other = f"{group.name}/{group.pool}", f"{group.pool}-damaged-{secrets.token_hex(3)}"
    transaction = int(await lvm("lvs", "--noheadings", "-o", "transaction_id", pool))
    room = await group.room()
    await lvm("lvcreate", "--yes", "--name", other, "--size", f"{room.metadata}b", group.name)
    try:
        await thin_backups.restore(backups.path_of(name), group.device(other), ids, transaction, room.size)
    except Failure:
        await group.remove(other)
        raise
    await group.deactivate(other)
    await lvm("lvconvert", "--yes", "--thinpool", pool, "--poolmetadata", f"{group.name}/{other}")
    await group.activate(group.pool)
