"""The system calls that Python lacks."""

import ctypes
import errno
import os
from pathlib import Path

ROOMY = 8192

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mount.argtypes = [ctypes.c_char_p, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_ulong, ctypes.c_char_p]
_libc.fanotify_mark.argtypes = [ctypes.c_int, ctypes.c_uint, ctypes.c_uint64, ctypes.c_int, ctypes.c_char_p]


def call(name: str, *arguments: object) -> int:
    result = int(getattr(_libc, name)(*arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def call_with_room(setting: str, name: str, *arguments: object) -> int:
    """For what a setting in /proc/sys/fs rations. Its default of 128 binds root too, and a busy node needs more."""
    limit = Path("/proc/sys/fs", setting)
    try:
        return call(name, *arguments)
    except OSError as error:
        if error.errno != errno.EMFILE or not limit.exists():
            raise
    limit.write_text(str(max(ROOMY, int(limit.read_text()))))
    return call(name, *arguments)
