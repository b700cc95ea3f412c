"""XFS on a volume: making, mounting, flushing, growing and letting go of it. Most of these can block."""

import errno
import fcntl
import os
import struct
from contextlib import suppress
from pathlib import Path

from checkpoint_pool.adapters import commands, libc

_READ_ONLY, _NO_SETUID, _NO_DEVICES, _NO_EXECUTION, _NO_ATIME = 1, 2, 4, 8, 1024
_DETACH = 2
_THAW = 0xC0045878
_GEOMETRY = 0x80705864
_GROW = 0x4010586E
_SHUT_DOWN = 0x8004587D
_WITHOUT_FLUSH = 2

# Without this, a new xfsprogs turns on features that an older node's kernel cannot mount. These need 5.10.
_PORTABLE = Path("/usr/share/xfsprogs/mkfs/lts_5.15.conf")


async def make_file_system(device: Path) -> None:
    mkfs = ("mkfs.xfs", "-q", "-f", "-K", "-l", "size=64m")
    if _PORTABLE.exists():
        try:
            await commands.run(*mkfs, "-c", f"options={_PORTABLE}", str(device), limit=300)
            return
        except commands.CommandFailed as failure:
            # xfsprogs 6.1 cannot parse the file that it ships. Its defaults are the same features.
            if "invalid config file option" not in failure.said:
                raise
    await commands.run(*mkfs, str(device), limit=300)


def mount(device: Path, directory: Path) -> None:
    """`discard` gives deleted files' blocks back to the pool before a snapshot keeps them."""
    _mount(device, directory, 0, "nouuid,discard")


def mount_snapshot(device: Path, directory: Path) -> None:
    _mount(device, directory, _READ_ONLY | _NO_EXECUTION, "nouuid,norecovery")


def _mount(device: Path, directory: Path, flags: int, options: str) -> None:
    directory.mkdir(mode=0o700, exist_ok=True)
    flags |= _NO_SETUID | _NO_DEVICES | _NO_ATIME
    try:
        libc.call("mount", bytes(device), bytes(directory), b"xfs", flags, options.encode())
    except OSError:
        directory.rmdir()
        raise


def mounted_under(parent: Path) -> list[Path]:
    """From the kernel's table, since looking at the directory itself hangs when its store is gone."""
    points = (os.fsdecode(line.split()[4]) for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return [Path(point) for point in points if os.path.dirname(point) == str(parent)]


def unmount(directory: Path) -> None:
    """Never fails for being busy. Removing the mount point also drops its copies in other namespaces."""
    while directory in mounted_under(directory.parent):
        libc.call("umount2", bytes(directory), _DETACH)
    with suppress(FileNotFoundError):
        directory.rmdir()


def release(directory: Path) -> None:
    """Unmounts a flushed volume. A stray process that keeps it busy can write nothing more."""
    try:
        libc.call("umount2", bytes(directory), 0)
    except OSError as error:
        if error.errno == errno.EBUSY:
            root = open_root(directory)
            shut_down(root)
            os.close(root)
    unmount(directory)


def open_root(directory: Path) -> int:
    return os.open(directory, os.O_RDONLY | os.O_DIRECTORY)


def flush(root: int) -> None:
    libc.call("syncfs", root)


def thaw(root: int) -> None:
    with suppress(OSError):  # It was not frozen, or it is dead.
        fcntl.ioctl(root, _THAW)


def shut_down(root: int) -> None:
    """Whoever still has a file open gets errors from now on, and nothing more is written."""
    with suppress(OSError):
        fcntl.ioctl(root, _SHUT_DOWN, struct.pack("I", _WITHOUT_FLUSH))


def used(root: int) -> int:
    usage = os.fstatvfs(root)
    return (usage.f_blocks - usage.f_bfree) * usage.f_frsize


def device_size(root: int) -> int:
    device = os.fstat(root).st_dev
    return int(Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/size").read_bytes()) * 512


def grow(root: int, size: int) -> None:
    geometry = fcntl.ioctl(root, _GEOMETRY, bytes(112))
    block, inode_share, blocks = struct.unpack_from("I24xIQ", geometry)
    if size // block > blocks:
        try:
            fcntl.ioctl(root, _GROW, struct.pack("QI4x", size // block, inode_share))
        except OSError as error:
            if error.errno != errno.EINVAL:  # The remainder is too small to use.
                raise


def flush_device(device: Path) -> None:
    with device.open("rb") as opened:
        os.fsync(opened.fileno())
