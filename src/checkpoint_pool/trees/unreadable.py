"""The failure to read part of a checkpoint."""

import errno

from checkpoint_pool.errors import Failure
from checkpoint_pool.model.manifest import shown

_PASSING = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EBUSY, errno.EINTR, errno.EAGAIN, errno.ENOSPC)


def is_damage(error: OSError) -> bool:
    """A host that is short of memory or descriptors says nothing against the checkpoint."""
    return error.errno not in _PASSING


class Unreadable(Failure):
    def __init__(self, path: bytes, error: OSError) -> None:
        self.is_damage = is_damage(error)
        self.phrase = f"{shown(path) if path else 'the top directory'} cannot be read ({error.strerror})"
        super().__init__(
            f"in the checkpoint, {self.phrase}. Use another checkpoint, and have the store's disks checked"
        )
