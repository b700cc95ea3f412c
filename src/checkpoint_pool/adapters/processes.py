"""What /proc and the kernel's process connector say about a node's processes."""

import ctypes
import os
import platform
import re
import signal
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from checkpoint_pool.adapters import mountinfo

Mode = Literal["write", "append", "mmap"]

_EXITING = 0x4
_CONNECTOR, _PROCESS_EVENTS, _LISTEN = 11, 1, 1
_ATTACH_FILTER, _FORCE_RECEIVE_BUFFER = 26, 33
_EXIT = 0x80000000
# Offsets in a message: what happened, when, and the wait status, which follows the thread and the process.
_WHAT, _WHEN, _STATUS = 36, 44, 60
# For `open` and `openat`: the call's number, and which of its arguments holds the flags.
_OPEN_CALLS = {"x86_64": {2: 1, 257: 2}, "aarch64": {56: 2}, "riscv64": {56: 2}, "ppc64le": {5: 1, 286: 2}}.get(
    platform.machine(), {}
)


def _read(pid: int | str, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def is_exiting(pid: int) -> bool:
    fields = _read(pid, "stat").rpartition(b")")[2].split()
    return not fields or bool(int(fields[6]) & _EXITING)


def process_of(thread: int) -> int:
    # The file's first line is a name that the process chooses.
    return int(group[1]) if (group := re.search(rb"\nTgid:\s([0-9]+)", _read(thread, "status"))) else thread


def words(pid: int) -> list[str]:
    return [os.fsdecode(word) for word in _read(pid, "cmdline").split(b"\0")[:-1]]


def variables(pid: int) -> list[bytes]:
    return _read(pid, "environ").split(b"\0")[:-1]


def user_of(pid: int) -> int | None:
    return int(user[1]) if (user := re.search(rb"\nUid:\s([0-9]+)", _read(pid, "status"))) else None


def working_directory(pid: int) -> str:
    return os.readlink(f"/proc/{pid}/cwd")


def unkillable(uid: int, job: int) -> set[str]:
    """The user's threads that have been killed but wait for I/O, unless their cgroup is another job's."""
    found = set()
    for pid in _of_user(uid):
        if (owner := re.search(rb"/job_([0-9]{1,10})/", _read(pid, "cgroup"))) and int(owner[1]) != job:
            continue
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                status = _read(pid, f"task/{thread}/status")
                pending = re.findall(rb"\nS(?:ig|hd)Pnd:\s(\w+)", status)
                if b"\nState:\tD" in status and any(int(each, 16) >> signal.SIGKILL - 1 & 1 for each in pending):
                    found.add(thread)
    return found


def _of_user(uid: int) -> Iterator[str]:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.stat(f"/proc/{pid}").st_uid == uid:
                yield pid


def open_flags(thread: int) -> int | None:
    """The flags of the `open` in which the thread waits."""
    for _ in range(100):
        call = _read(thread, "syscall").split()
        if call[:1] != [b"running"]:
            argument = _OPEN_CALLS.get(int(call[0])) if call else None
            return None if argument is None else int(call[1 + argument], 16)
        os.sched_yield()
    return None


def writers(device: int, uid: int) -> Iterator[tuple[int, Mode, int]]:
    """Each of the device's files that the user can write to now: a descriptor that lasts until the next, and the pid.

    Nothing here touches another file system, since one that is dead would block it.
    """
    number = f"{os.major(device)}:{os.minor(device)}"
    mapping = re.compile(rb"^(\S+) .w.s \S+ %02x:%02x " % (os.major(device), os.minor(device)), re.MULTILINE)
    mounts: dict[str, set[bytes]] = {}
    for pid in _of_user(uid):
        found: list[tuple[str, Mode]] = []
        with suppress(OSError):
            namespace = os.readlink(f"/proc/{pid}/ns/mnt")
            if namespace not in mounts:
                table = mountinfo.parse(_read(pid, "mountinfo"))
                mounts[namespace] = {each.id for each in table if each.device == number}
            for entry in os.scandir(f"/proc/{pid}/fd") if mounts[namespace] else ():
                with suppress(OSError, IndexError):
                    if entry.stat(follow_symlinks=False).st_mode & 0o200:
                        facts = _read(pid, f"fdinfo/{entry.name}").split()
                        if facts[5] in mounts[namespace]:
                            found.append((entry.path, "append" if int(facts[3], 8) & os.O_APPEND else "write"))
            for span in mapping.findall(_read(pid, "maps")):
                start, end = (int(address, 16) for address in span.split(b"-"))
                found.append((f"/proc/{pid}/map_files/{start:x}-{end:x}", "mmap"))
        for path, mode in found:
            with suppress(OSError):
                descriptor = os.open(path, os.O_PATH)
                try:
                    # Not fstat, which on NFS would wait for the file's writes.
                    if _read("self", f"fdinfo/{descriptor}").split()[5] in mounts[os.readlink(f"/proc/{pid}/ns/mnt")]:
                        yield descriptor, mode, int(pid)
                finally:
                    os.close(descriptor)


class Deaths:
    """Processes that end with a wait status other than 0. The kernel filters out all other events."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK, _CONNECTOR)
        load, jump_if_equal, keep = 0x20, 0x15, 0x06
        steps = [
            (load, 0, 0, _WHAT),
            (jump_if_equal, 0, 3, socket.htonl(_EXIT)),
            (load, 0, 0, _STATUS),
            (jump_if_equal, 1, 0, 0),
            (keep, 0, 0, 0xFFFF),
            (keep, 0, 0, 0),
        ]
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        reference = struct.pack("HP", len(steps), ctypes.addressof(program))
        self._socket.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, reference)
        self._socket.setsockopt(socket.SOL_SOCKET, _FORCE_RECEIVE_BUFFER, 8 << 20)
        self._socket.bind((0, _PROCESS_EVENTS))
        self._socket.send(struct.pack("IHHII" + "IIIIHH" + "I", 40, 3, 0, 0, 0, 1, 1, 0, 0, 4, 0, _LISTEN))

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def read(self) -> dict[int, tuple[int, float]]:
        """By process: its wait status, and the monotonic time of its death."""
        deaths = {}
        with suppress(OSError):
            while True:
                nanoseconds, _, pid, status = struct.unpack_from("QiiI", self._socket.recv(256), _WHEN)
                deaths[pid] = status, nanoseconds / 1e9
        return deaths
