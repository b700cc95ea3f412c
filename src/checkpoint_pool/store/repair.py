"""`sckpt pool repair`"""

import secrets
import time
from contextlib import suppress

from filelock import FileLock, Timeout
from msgspec.structs import replace

from checkpoint_pool.adapters import thin_backups
from checkpoint_pool.adapters.commands import CommandFailed
from checkpoint_pool.adapters.lvm import Group, LogicalVolume, is_ours, lvm
from checkpoint_pool.adapters.nvmet import Target
from checkpoint_pool.adapters.thin_metadata import Metadata
from checkpoint_pool.config import Config
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model import places
from checkpoint_pool.model.units import show_time
from checkpoint_pool.store import backups, integrity
from checkpoint_pool.store.catalogue import Catalogue


async def repair(config: Config, store: str, name: str, from_backup: bool, confirmed: bool) -> str:
    if store not in config.pool(name).stores:
        raise Refused(f"{store} is no store of pool {name}: run this on the store, or give its entry with --name")
    group = Group(config.thin_pool(name))
    places.RUN.mkdir(exist_ok=True)
    try:
        lock = FileLock(places.RUN / "store.lock", mode=0o600).acquire(timeout=0)
    except Timeout:
        raise Refused("the store is running: first run `systemctl stop sckpt-store`") from None
    with lock:
        found = await group.volumes()
        if foreign := [each.name for each in found if not is_ours(each.name)]:
            raise Refused(f"the thin pool also holds {', '.join(foreign[:3])}, which is not ours: see `man lvmthin`")
        kept = _restorable(name, found, confirmed) if from_backup else found
        await _keep_evidence(group, name)
        _fence(config, store, name, {each.name for each in found})
        await group.deactivate(*(each.name for each in found), group.pool)
        if not from_backup:
            return await _in_place(group, name, found)
        await _from_backup(group, name, {each.thin_id for each in kept})
        for each in set(found) - set(kept):
            await group.remove(each.name)
        return f"{len(kept)} checkpoint volumes are restored, and {len(found) - len(kept)} other volumes are gone"


def _restorable(name: str, found: list[LogicalVolume], confirmed: bool) -> list[LogicalVolume]:
    saved = thin_backups.volumes(path := backups.path_of(name))
    kept = [each for each in found if saved.get(each.uuid) == each.thin_id]
    if not confirmed:
        lost = sum(not each.writable for each in found) - len(kept)
        raise Refused(
            f"the backup is {show_time(max(time.time() - path.stat().st_mtime, 0))} old. It would restore {len(kept)} "
            f"checkpoint volumes, and remove {lost} newer ones and all live ones for good. To do that, add --yes"
        )
    return kept


async def _keep_evidence(group: Group, name: str) -> None:
    """The old metadata is of no use without LVM's names for it, and the next backup would replace the last good one."""
    folder = places.STATE / f"before-repair-{name}-{time.strftime('%Y%m%dT%H%M%S')}"
    folder.mkdir(mode=0o700, exist_ok=True)
    await lvm("vgcfgbackup", "--file", str(folder / group.name), group.name)
    with suppress(FileNotFoundError, FileExistsError):
        (folder / backups.path_of(name).name).hardlink_to(backups.path_of(name))


def _fence(config: Config, store: str, pool: str, volumes: set[str]) -> None:
    """A live volume may have lost writes that were acknowledged, and no earlier verification counts."""
    integrity.set_aside_if_damaged(places.CATALOGUE)
    catalogue, target = Catalogue(places.CATALOGUE, store), Target(config.stores[store])
    with catalogue.together():
        for export in catalogue.holdings.exports().values():
            if export.pool == pool:
                catalogue.holdings.put_export(replace(export, broken=export.broken or "its thin pool was repaired"))
        for key in catalogue.keys(pool):
            for each in catalogue.checkpoints(key):
                catalogue.change_checkpoint(each, verified=None)
    for name in volumes.intersection(target.exports()):
        target.withdraw(name)


async def _in_place(group: Group, name: str, found: list[LogicalVolume]) -> str:
    advice = f"The last resort is `sckpt pool repair {name} --from-backup`"
    try:
        await lvm("lvconvert", "--yes", "--repair", f"{group.name}/{group.pool}")
        await group.activate(group.pool)
        ids = await Metadata(group).ids()
    except CommandFailed as failure:
        raise Failure(f"{failure}. {advice}") from None
    if lost := [each.name for each in found if str(each.thin_id) not in ids]:
        raise Failure(f"the repair has lost {len(lost)} of {len(found)} volumes, such as {lost[0]}. {advice}")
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
