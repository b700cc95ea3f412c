"""The kernel's table of mounts."""

import os
import re
from pathlib import Path
from typing import NamedTuple

# Users name their own FUSE mounts, and of all white space the kernel escapes only the space, the tab and the newline.
_ROW = re.compile(rb"^([0-9]+) [0-9]+ ([0-9]+:[0-9]+) [^ \n]+ ([^ \n]+) ", re.MULTILINE)
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2})")


class Mount(NamedTuple):
    id: bytes
    device: str
    """As `MAJOR:MINOR`."""
    escaped_point: bytes

    @property
    def point(self) -> Path:
        return Path(os.fsdecode(_ESCAPE.sub(lambda match: bytes([int(match[1], 8)]), self.escaped_point)))


def parse(table: bytes) -> list[Mount]:
    return [Mount(id_, device.decode(), point) for id_, device, point in _ROW.findall(table)]
