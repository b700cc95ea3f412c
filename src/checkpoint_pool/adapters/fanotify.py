"""The kernel's reports of what happens in one file system. Needs Linux 5.9."""

import ctypes
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from checkpoint_pool.adapters import libc
from checkpoint_pool.model.files import File

MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
OPEN_EXEC, OPEN_PERM, ON_DIRECTORY = 0x1000, 0x10000, 0x40000000

_CLOEXEC, _NONBLOCK, _CLASS_CONTENT, _UNLIMITED_QUEUE = 0x1, 0x2, 0x4, 0x10
_REPORT_TID, _REPORT_FILE, _REPORT_DIRECTORY_AND_NAME = 0x100, 0x200, 0xC00
_ADD, _REMOVE, _IGNORE_FOR_GOOD, _FILE_SYSTEM = 0x1, 0x2, 0x60, 0x100
_ALLOW = 1
_EMPTY_PATH = 0x1000
_HEADER = struct.Struct("IBBHQii")
_INFO = struct.Struct("BBH8xI")
_FILE_INFO, _NAME_INFO = 1, 2
_LONGEST_HANDLE = 128


class Change(NamedTuple):
    mask: int
    pid: int
    file: bytes
    directory: bytes
    name: bytes


class Opening(NamedTuple):
    thread: int
    descriptor: int


class Group:
    def __init__(self, flags: int) -> None:
        opening = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK
        flags |= _CLOEXEC | _NONBLOCK | _UNLIMITED_QUEUE
        self._descriptor = libc.call_with_room("fanotify/max_user_groups", "fanotify_init", flags, opening)

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        os.close(self._descriptor)

    def mark(self, root: int, mask: int, wanted: bool = True) -> None:
        action = _FILE_SYSTEM | (_ADD if wanted else _REMOVE)
        libc.call("fanotify_mark", self._descriptor, action, mask, root, None)

    def _records(self, most: int) -> Iterator[tuple[int, int, int, bytes]]:
        try:
            data = os.read(self._descriptor, most)
        except OSError:  # Nothing is queued, or the kernel could not open the file that an event is about.
            return
        at = 0
        while at < len(data):
            length, _, _, header, mask, descriptor, pid = _HEADER.unpack_from(data, at)
            yield mask, descriptor, pid, data[at + header : at + length]
            at += length


class Changes(Group):
    """Reports afterwards, by file handle."""

    def __init__(self) -> None:
        super().__init__(_REPORT_FILE | _REPORT_DIRECTORY_AND_NAME)

    def read(self) -> list[Change]:
        changes = []
        for mask, _, pid, infos in self._records(256 << 10):
            file = directory = name = b""
            at = 0
            while at < len(infos):
                kind, _, length, size = _INFO.unpack_from(infos, at)
                handle_end = at + _INFO.size + 4 + size
                if kind == _FILE_INFO:
                    file = infos[at + 12 : handle_end]
                elif kind == _NAME_INFO:
                    directory = infos[at + 12 : handle_end]
                    name = infos[handle_end : at + length].partition(b"\0")[0]
                at += length
            changes.append(Change(mask, pid, file, directory, name))
        return changes


class Starts(Group):
    """Reports a program's start without holding it up."""

    def __init__(self) -> None:
        super().__init__(0)

    def mark_program(self, path: str) -> None:
        libc.call("fanotify_mark", self._descriptor, _ADD, OPEN_EXEC, -1, os.fsencode(path))

    def read(self) -> list[int]:
        """The processes."""
        pids = []
        for _, descriptor, pid, _ in self._records(4096):
            os.close(descriptor)
            pids.append(pid)
        return pids


class Openings(Group):
    """Reports while the opener waits, which is the only time at which its flags can be read."""

    def __init__(self) -> None:
        super().__init__(_CLASS_CONTENT | _REPORT_TID)

    def read(self) -> list[Opening]:
        """Each must be passed to `done`."""
        return [Opening(thread, descriptor) for _, descriptor, thread, _ in self._records(4096)]

    def done(self, opening: Opening) -> None:
        with suppress(OSError):
            if stat.S_ISFIFO(os.fstat(opening.descriptor).st_mode):
                # Each report opens the file, and a FIFO's other end would take that for its partner.
                libc.call(
                    "fanotify_mark", self._descriptor, _ADD | _IGNORE_FOR_GOOD, OPEN_PERM, opening.descriptor, None
                )
        os.close(opening.descriptor)
        with suppress(FileNotFoundError):  # The opener was killed while it waited.
            os.write(self._descriptor, struct.pack("iI", opening.descriptor, _ALLOW))


class Files:
    """Looks at a volume's files by handle. It opens none for reading, and follows no link."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._prefix = len(os.readlink(f"/proc/self/fd/{root}")) + 1

    def by_handle(self, handle: bytes) -> File | None:
        """With the path that it has now, which may no longer be the one in its event."""
        try:
            descriptor = self._open(handle)
            try:
                path = os.readlink(f"/proc/self/fd/{descriptor}")[self._prefix :]
                return _file(handle, path, os.fstat(descriptor))
            finally:
                os.close(descriptor)
        except OSError:
            return None

    def by_name(self, directory: bytes, name: bytes) -> File | None:
        try:
            descriptor = self._open(directory)
            try:
                return self.by_handle(_handle(descriptor, name))
            finally:
                os.close(descriptor)
        except OSError:
            return None

    def by_descriptor(self, descriptor: int) -> File | None:
        """The descriptor may come from a container, where its path is another."""
        try:
            return self.by_handle(_handle(descriptor, b""))
        except OSError:
            return None

    def by_path(self, path: bytes) -> File | None:
        try:
            handle = _handle(self._root, b"")
            # Name by name, so that no link is followed.
            for name in path.split(b"/"):
                found = self.by_name(handle, name) if name != b".." else None
                if found is None:
                    return None
                handle = found.id
            return found
        except OSError:
            return None

    def exists(self, handle: bytes) -> bool:
        return self.by_handle(handle) is not None

    def _open(self, handle: bytes) -> int:
        return libc.call("open_by_handle_at", self._root, handle, os.O_PATH | os.O_CLOEXEC)

    def changed_since(self, moment: float) -> Iterator[File]:
        for _, _, names, descriptor in os.fwalk(".", dir_fd=self._root):
            for name in names:
                with suppress(FileNotFoundError):
                    if os.stat(name, dir_fd=descriptor, follow_symlinks=False).st_ctime > moment:
                        yield from filter(None, [self.by_handle(_handle(descriptor, os.fsencode(name)))])


def _handle(descriptor: int, name: bytes) -> bytes:
    buffer = ctypes.create_string_buffer(struct.pack("I", _LONGEST_HANDLE), 8 + _LONGEST_HANDLE)
    libc.call("name_to_handle_at", descriptor, name, buffer, ctypes.byref(ctypes.c_int()), _EMPTY_PATH)
    return buffer.raw[: 8 + struct.unpack_from("I", buffer)[0]]


def _file(handle: bytes, path: str, facts: os.stat_result) -> File | None:
    kind: Literal["file", "directory", "other"] = "other"
    if stat.S_ISREG(facts.st_mode) or stat.S_ISDIR(facts.st_mode):
        kind = "file" if stat.S_ISREG(facts.st_mode) else "directory"
    return File(handle, path, facts.st_size, facts.st_ctime, kind) if facts.st_nlink else None
