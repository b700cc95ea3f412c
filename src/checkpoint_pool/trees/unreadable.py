"""The failure to read part of a checkpoint."""

from checkpoint_pool.errors import Failure
from checkpoint_pool.model.manifest import shown


class Unreadable(Failure):
    def __init__(self, path: bytes, error: OSError) -> None:
        self.phrase = f"{shown(path) if path else 'the top directory'} cannot be read ({error.strerror})"
        super().__init__(
            f"in the checkpoint, {self.phrase}. Use another checkpoint, and have the store's disks checked"
        )
