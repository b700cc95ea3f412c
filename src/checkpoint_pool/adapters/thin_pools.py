"""Making a thin pool, or taking over one that exists."""

from collections.abc import Sequence
from pathlib import Path

from checkpoint_pool.adapters import commands
from checkpoint_pool.adapters.lvm import Group, lvm
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model.units import MIB, show_size
from checkpoint_pool.rules import capacity


async def _size_if_empty(device: str) -> int:
    if not Path(device).is_block_device():
        raise Refused(f"{device} is not a block device: `lsblk` lists them")
    if found := (await commands.run("wipefs", "--noheadings", "--output=TYPE", device)).split():
        raise Refused(
            f"{device} holds data ({', '.join(dict.fromkeys(found))}). "
            f"If none of it is needed, erase it first: wipefs --all {device}"
        )
    return int(await commands.run("blockdev", "--getsize64", device))


async def create(group: Group, devices: Sequence[str], metadata_device: str | None, size: int | None) -> None:
    """Without a `size`, the pool takes all but what its metadata may need to grow."""
    everything = [*devices, *filter(None, [metadata_device])]
    if len({Path(device).resolve() for device in everything}) < len(everything):
        raise Refused("a device is named twice: give each once")
    sizes = [await _size_if_empty(device) for device in everything]
    total = sum(sizes[: len(devices)])
    chunk, metadata = capacity.geometry(total)
    if size and size > total * 0.95:
        raise Refused(f"the devices hold {show_size(total)}: give a --size below 95% of that, or none")
    # LVM keeps a spare of the same size, for repairs.
    if metadata_device and sizes[-1] < 2 * metadata + 80 * MIB:
        raise Refused(
            f"{metadata_device} is too small: this pool's metadata needs {show_size(2 * metadata + 80 * MIB)}"
        )
    if group.name in (await lvm("vgs", "--noheadings", "-o", "vg_name")).split():
        raise Refused(f"the volume group {group.name} exists already: `lvs {group.name}` shows it")
    # The default area for LVM's own records fills at about 1,400 volumes, and then removals fail too.
    await lvm("vgcreate", "--metadatasize", "64m", group.name, *everything)
    try:
        spaces = (
            "--size",
            f"{(size or min(total * 95 // 100, total - 3 * metadata - 80 * MIB * len(devices))) // MIB}m",
        )
        inactive = ("--activate", "n", "--zero", "n")
        # Under another name until it is whole, since a store that is running takes the pool as soon as it appears.
        draft, meta = f"{group.pool}-draft", f"{group.pool}-metadata"
        await lvm("lvcreate", "--name", draft, *spaces, *inactive, group.name, *devices)
        await lvm("lvcreate", "--name", meta, "--size", f"{metadata}b", *inactive, group.name, *everything[-1:])
        await lvm(
            *("lvconvert", "--yes", "--type", "thin-pool", "--poolmetadata", f"{group.name}/{meta}"),
            *("--chunksize", f"{chunk}b", "--zero", "y", "--discards", "passdown", f"{group.name}/{draft}"),
        )
        await lvm("lvchange", "--errorwhenfull", "y", f"{group.name}/{draft}")
        await lvm("lvrename", group.name, draft, group.pool)
    except Failure:
        await lvm("vgremove", "--yes", group.name)
        await lvm("pvremove", *everything)
        raise


async def adopt(group: Group) -> None:
    """Its other volumes stay as they are, but share these two settings."""
    pool = f"{group.name}/{group.pool}"
    if not (await group.room()).zeroes:
        await lvm("lvchange", "--zero", "y", pool)
    # By default a full pool queues writes for longer than a node waits for them.
    if "queue" in await lvm("lvs", "--noheadings", "-o", "lv_when_full", pool):
        await lvm("lvchange", "--errorwhenfull", "y", pool)
