"""The kernel's NFS server and client, for a volume that several nodes share. Others' exports are left alone."""

import asyncio
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from checkpoint_pool.adapters import commands, disk, libc, mounts, tasks
from checkpoint_pool.errors import Failure
from checkpoint_pool.model import places

PORT = 2049

_UNIT = "sckpt-nfs.service"
_SERVER = Path("/proc/fs/nfsd")
_EXPORTED = Path("/var/lib/nfs/etab")
_LISTED = places.RUN / "exports"
_LISTING = Path("/etc/exports.d/checkpoint-pool.exports")
_FORCE = 1

# Version 4.0 with no callback address gets no delegations. With one, a close would not flush,
# and the watcher's look at a file that is being opened on the server would be turned down.
_CLIENT = "vers=4.0,clientaddr=0.0.0.0,hard,lookupcache=positive,actimeo=1,timeo=100"


def _is_serving() -> bool:
    try:
        return int((_SERVER / "threads").read_text()) > 0
    except FileNotFoundError:
        return False


def _bracketed(address: str) -> str:
    return f"[{address}]" if ":" in address else address


def exported() -> list[tuple[str, str]]:
    """Each of the product's paths, with a client."""
    table = _EXPORTED.read_text(errors="replace") if _EXPORTED.exists() else ""
    return re.findall(rf"^({places.DIRS}/\w+)\t([^(]+)", table, re.MULTILINE)


class Server:
    """Uses the site's nfsd where one runs, and otherwise starts one for as long as it is needed."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._lines: dict[Path, str] = {}
        with suppress(FileNotFoundError):
            self._lines = {Path(line.split()[0]): line for line in _LISTED.read_text().splitlines(keepends=True)}

    def clients(self, directory: Path) -> set[str]:
        return {entry.partition("(")[0] for entry in self._lines.get(directory, "").split()[1:]}

    def _is_exported(self, directory: Path) -> bool:
        return _is_serving() and f"{directory}\t" in _EXPORTED.read_text(errors="replace")

    async def export(self, directory: Path, uuid: str, clients: Collection[str]) -> None:
        """Adds to its clients. Also mends an export that the site's own service took with it when it stopped."""
        async with self._lock:
            known = self.clients(directory) if self._is_exported(directory) else set()
            everyone = sorted({*clients, *self.clients(directory)})
            if not (new := [each for each in everyone if each not in known]):
                return
            # The job's other nodes are trusted like this one, and their agents look at the user's files.
            options = f"rw,sync,secure,no_subtree_check,no_root_squash,mountpoint,fsid={uuid}"
            before = self._lines.get(directory, f"{directory}\n")
            self._lines[directory] = f"{directory} {' '.join(f'{each}({options})' for each in everyone)}\n"
            self._list()
            try:
                if not _is_serving():
                    await commands.run("systemctl", "restart", _UNIT)
                await commands.run("exportfs", "-i", "-o", options, *(f"{_bracketed(to)}:{directory}" for to in new))
            except BaseException:
                self._lines[directory] = before
                self._list()
                raise

    async def unexport(self, directory: Path) -> None:
        async with self._lock:
            if directory not in self._lines:
                return
            if clients := self.clients(directory):
                with suppress(Failure):  # They are gone already.
                    await commands.run("exportfs", "-u", *(f"{_bracketed(each)}:{directory}" for each in clients))
            if directory in mounts.mounted_under(directory.parent):
                # A client that died has files open, and these keep the file system busy.
                await asyncio.wait([tasks.in_thread(_unlock, directory)], timeout=10)
            del self._lines[directory]
            self._list()
            if not self._lines:
                with suppress(Failure):  # It is not installed, or it never started.
                    await commands.run("systemctl", "stop", _UNIT)

    async def drop_strays(self) -> None:
        """nfs-utils keeps its table on disk, so it outlives a power cut."""
        async with self._lock:
            if strays := [f"{_bracketed(to)}:{path}" for path, to in exported() if Path(path) not in self._lines]:
                await commands.run("exportfs", "-u", *strays)
                self._list()

    def _list(self) -> None:
        """Keeps the exports through the site's `exportfs -r`, and not through a reboot."""
        if not self._lines:
            _LISTING.unlink(missing_ok=True)
            return _LISTED.unlink(missing_ok=True)
        # A path with no client would be exported to the world.
        disk.write_whole(_LISTED, "".join(line for line in self._lines.values() if "(" in line).encode())
        with suppress(OSError):  # It exists, or /etc is read-only.
            _LISTING.parent.mkdir(exist_ok=True)
            _LISTING.symlink_to(_LISTED)


def _unlock(directory: Path) -> None:
    (_SERVER / "unlock_filesystem").write_text(f"{directory}\n")


def mount(address: str, path: str, directory: Path) -> None:
    options = f"{_CLIENT},addr={address},proto={'tcp6' if ':' in address else 'tcp'},port={PORT}"
    mounts.attach(os.fsencode(f"{_bracketed(address)}:{path}"), directory, "nfs4", options)


def _transports(directory: Path) -> list[Path]:
    number = mounts.device_number(directory)
    return [path for path in Path(f"/sys/fs/nfs/{number}").glob("nfs_client/switch/xprt-*-tcp") if number]


def address_of(directory: Path) -> str | None:
    """At which the mount reaches its server now. The kernel merges mounts of one server, so it may be another."""
    with suppress(OSError):
        for transport in _transports(directory):
            return (transport / "dstaddr").read_text().strip()
    return None


def redirect(directory: Path, address: str) -> None:
    """Has the mount reach the same server on another fabric. Needs Linux 6.5."""
    for transport in _transports(directory):
        (transport / "dstaddr").write_text(address)


def sever(directory: Path) -> None:
    """I/O that waits for the server fails from here on."""
    if number := mounts.device_number(directory):
        with suppress(OSError):  # Before Linux 6.5 there is only the forced unmount.
            Path(f"/sys/fs/nfs/{number}/shutdown").write_text("1")
        with suppress(OSError):
            libc.call("umount2", bytes(directory), _FORCE)
