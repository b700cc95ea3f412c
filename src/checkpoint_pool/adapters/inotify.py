"""The closing of single files. Unlike fanotify on NFS, this holds no file open, which would upset its removal."""

import os
import struct
from contextlib import suppress

from checkpoint_pool.adapters import libc

_CLOSE_WRITE = 0x8
_EVENT = struct.Struct("iIII")


class Closes:
    def __init__(self) -> None:
        self._descriptor = libc.call_with_room(
            "inotify/max_user_instances", "inotify_init1", os.O_CLOEXEC | os.O_NONBLOCK
        )

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        os.close(self._descriptor)

    def watch(self, descriptor: int) -> int:
        """The same file gives the same number."""
        return libc.call("inotify_add_watch", self._descriptor, b"/proc/self/fd/%d" % descriptor, _CLOSE_WRITE)

    def forget(self, watch: int) -> None:
        with suppress(OSError):  # The file is gone.
            libc.call("inotify_rm_watch", self._descriptor, watch)

    def read(self) -> list[int]:
        """The watches whose files were closed or are gone."""
        try:
            return [watch for watch, *_ in _EVENT.iter_unpack(os.read(self._descriptor, 64 << 10))]
        except BlockingIOError:
            return []
