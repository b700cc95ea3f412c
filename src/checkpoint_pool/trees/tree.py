"""Reaching the names under a directory without ever following a symlink."""

import errno
import os
import stat
from pathlib import Path
from typing import Self

_DIRECTORY = os.O_PATH | os.O_DIRECTORY
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class Tree:
    """A directory and a cursor in it, for one thread. Visiting neighbours in turn is cheap."""

    def __init__(self, root: Path | bytes) -> None:
        self._root = os.open(root, _DIRECTORY)
        self._cursor = self._root
        self._cursor_path = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._move(self._root, b"")
        os.close(self._root)

    def directory(self, path: bytes) -> int:
        """A descriptor to pass as `dir_fd`, valid until the next call on this tree."""
        if path != self._cursor_path:
            if not path.startswith(self._cursor_path + b"/"):
                self._move(self._root, b"")
            for name in path[len(self._cursor_path) :].split(b"/"):
                if name:
                    child = os.open(_checked(name), _DIRECTORY | os.O_NOFOLLOW, dir_fd=self._cursor)
                    self._move(child, self._cursor_path + b"/" + name if self._cursor_path else name)
        return self._cursor

    def locate(self, path: bytes) -> tuple[int, bytes]:
        """The directory that holds `path`, as `directory` gives it, and the name in it."""
        parent, _, name = path.rpartition(b"/")
        if parent == self._cursor_path and name != b"..":
            return self._cursor, name
        return self.directory(parent), _checked(name)

    def status(self, path: bytes) -> os.stat_result | None:
        """What is at `path`, or None if it is absent or one of its parents is no directory."""
        try:
            directory, name = self.locate(path)
            return os.lstat(name, dir_fd=directory)
        except FileNotFoundError, NotADirectoryError:
            return None

    def open(self, path: bytes) -> int:
        """Opens a regular file for reading. The caller closes it."""
        directory, name = self.locate(path)
        # Merely opening a device or a FIFO has effects, so the check cannot wait for fstat.
        if not stat.S_ISREG(os.lstat(name, dir_fd=directory).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file")
        return os.open(name, _FILE, dir_fd=directory)

    def open_known(self, path: bytes) -> int:
        """Like `open`, for a caller that has just seen a regular file at `path`."""
        directory, name = self.locate(path)
        return os.open(name, _FILE, dir_fd=directory)

    def _move(self, descriptor: int, path: bytes) -> None:
        if self._cursor != self._root:
            os.close(self._cursor)
        self._cursor, self._cursor_path = descriptor, path


def _checked(name: bytes) -> bytes:
    if name == b"..":
        raise OSError(errno.EINVAL, "The path leaves the tree")
    return name
