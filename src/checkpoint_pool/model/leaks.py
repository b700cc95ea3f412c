"""What a host holds on the product's behalf."""

from msgspec import Struct


class Held(Struct, frozen=True):
    things: dict[str, list[str]]
    """Names or paths, by their kind."""
    passing: list[str] = []
    """The volumes that a store has made for a probe, a copy or a start."""
    missing: list[str] = []
    """The volumes that its records name, and that LVM does not have."""
    unsaved: dict[str, str] = {}
    """By pool, why the last backup of its thin metadata failed."""
