"""A block device's bytes, past the page cache, so that whole chunks reach a thin pool whole."""

import errno
import fcntl
import mmap
import os
import struct
from pathlib import Path

_DISCARD, _ZERO_OUT = 0x1277, 0x127F


class Device:
    """For one thread at a time. Offsets and lengths are multiples of 4 KiB."""

    def __init__(self, path: Path, longest: int, writable: bool) -> None:
        self._buffer = memoryview(mmap.mmap(-1, longest))
        self._descriptor = os.open(path, (os.O_RDWR if writable else os.O_RDONLY) | os.O_DIRECT)

    def close(self) -> None:
        os.close(self._descriptor)

    def read(self, offset: int, length: int) -> bytes:
        if os.preadv(self._descriptor, [self._buffer[:length]], offset) < length:
            raise OSError(errno.EIO, "The device ends early")
        return bytes(self._buffer[:length])

    def write(self, offset: int, data: memoryview) -> None:
        self._buffer[: len(data)] = data
        if os.pwrite(self._descriptor, self._buffer[: len(data)], offset) < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def zero(self, offset: int, length: int) -> None:
        fcntl.ioctl(self._descriptor, _ZERO_OUT, struct.pack("QQ", offset, length))

    def discard(self, offset: int, length: int) -> None:
        try:
            fcntl.ioctl(self._descriptor, _DISCARD, struct.pack("QQ", offset, length))
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:  # An adopted pool may ignore discards.
                raise

    def flush(self) -> None:
        os.fsync(self._descriptor)
