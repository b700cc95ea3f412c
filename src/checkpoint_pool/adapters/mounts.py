"""XFS or ext4 on a volume: making, mounting, flushing, growing and letting go of it. Most of these can block."""

import errno
import fcntl
import os
import struct
from contextlib import suppress
from pathlib import Path

from checkpoint_pool.adapters import commands, libc, mountinfo
from checkpoint_pool.config import FileSystem

MAKERS = {"xfs": ("mkfs.xfs",), "ext4": ("mkfs.ext4", "debugfs")}

_READ_ONLY, _NO_SETUID, _NO_DEVICES, _NO_EXECUTION, _NO_ATIME = 1, 2, 4, 8, 1024
_DETACH = 2
_THAW = 0xC0045878
_GEOMETRY = 0x80705864
_GROW = 0x4010586E
_GROW_EXT4 = 0x40086610
_SHUT_DOWN = 0x8004587D
_WITHOUT_FLUSH = 2

# Without this, a new xfsprogs turns on features that an older node's kernel cannot mount. These need 5.10.
_PORTABLE = Path("/usr/share/xfsprogs/mkfs/lts_5.15.conf")


async def make_file_system(device: Path, kind: FileSystem) -> None:
    await (_make_xfs if kind == "xfs" else _make_ext4)(str(device))


async def _make_xfs(device: str) -> None:
    mkfs = ("mkfs.xfs", "-q", "-f", "-K", "-l", "size=64m")
    if _PORTABLE.exists():
        try:
            await commands.run(*mkfs, "-c", f"options={_PORTABLE}", device, limit=300)
            return
        except commands.CommandFailed as failure:
            # xfsprogs 6.1 cannot parse the file that it ships. Its defaults are the same features.
            if "invalid config file option" not in failure.said:
                raise
    await commands.run(*mkfs, device, limit=300)


async def _make_ext4(device: str) -> None:
    extended = "nodiscard,lazy_itable_init=1,lazy_journal_init=1"
    await commands.run("mkfs.ext4", "-qF", "-m0", "-b4096", "-Jsize=64", "-E", extended, device, limit=300)
    # A job's first run finds its directory empty.
    await commands.run("debugfs", "-w", "-R", "rmdir lost+found", device)


def mount(device: Path, directory: Path) -> None:
    """`discard` gives deleted files' blocks back to the pool before a snapshot keeps them."""
    # ext4 would fill the pool with zeros for its inode tables, which a thin volume gives for nothing.
    _mount(device, directory, 0, {"xfs": "nouuid,discard", "ext4": "discard,noinit_itable"})
    # I/O waits through any outage, so an error is final. XFS would retry it for ever, and a freeze that is under way
    # would then hold the lock that the removal of its device needs.
    with suppress(FileNotFoundError):  # It is ext4.
        Path("/sys/fs/xfs", device.resolve().name, "error/metadata/EIO/max_retries").write_text("0")


def mount_snapshot(device: Path, directory: Path) -> None:
    _mount(device, directory, _READ_ONLY | _NO_EXECUTION, {"xfs": "nouuid,norecovery", "ext4": "noload"})


def _mount(device: Path, directory: Path, flags: int, options: dict[FileSystem, str]) -> None:
    # The volume itself says which it has, since a pool's setting may have changed since it was made.
    with device.open("rb", buffering=0) as opened:
        kind: FileSystem = "xfs" if opened.read(4) == b"XFSB" else "ext4"
    attach(bytes(device), directory, kind, options[kind], flags)


def attach(source: bytes, directory: Path, kind: str, options: str, flags: int = 0) -> None:
    directory.mkdir(mode=0o700, exist_ok=True)
    flags |= _NO_SETUID | _NO_DEVICES | _NO_ATIME
    try:
        libc.call("mount", source, bytes(directory), kind.encode(), flags, options.encode())
    except OSError:
        directory.rmdir()
        raise


def _table() -> dict[Path, str]:
    """From the kernel, since looking at a directory itself hangs when its store is gone."""
    return {each.point: each.device for each in mountinfo.parse(Path("/proc/self/mountinfo").read_bytes())}


def device_number(directory: Path) -> str | None:
    """As `MAJOR:MINOR`."""
    return _table().get(directory)


def mounted_under(parent: Path) -> list[Path]:
    return [point for point in _table() if point.parent == parent]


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


def _of_device(root: int, attribute: str) -> list[bytes]:
    device = os.fstat(root).st_dev
    return Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/{attribute}").read_bytes().split()


def device_size(root: int) -> int:
    return int(_of_device(root, "size")[0]) * 512


def written(root: int) -> int:
    """The sectors that were written to the device. Before Linux 6.3, a multipath device always says 0."""
    return int(_of_device(root, "stat")[6])


def grow(root: int, size: int) -> None:
    try:
        geometry = fcntl.ioctl(root, _GEOMETRY, bytes(112))
    except OSError as error:
        if error.errno != errno.ENOTTY:
            raise
        fcntl.ioctl(root, _GROW_EXT4, struct.pack("Q", size // os.fstatvfs(root).f_bsize))
        return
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
