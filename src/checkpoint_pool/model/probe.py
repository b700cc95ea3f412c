"""A volume on the fabric, and the proof that a node can read it."""

from typing import Literal

from msgspec import Struct

StageName = Literal["resolve", "connect", "attach", "read", "integrity", "application"]


class Export(Struct, frozen=True):
    store: str
    name: str
    uuid: str
    sample: bytes = b""
    """A manifest of a few blocks that the volume must hold."""
    secrets: dict[str, str] = {}
    """With which each node proves who it is."""


class Stage(Struct, frozen=True):
    name: StageName
    seconds: float
    error: str = ""


class Probe(Struct, frozen=True):
    node: str
    store: str
    stages: tuple[Stage, ...]
    dead_fabrics: tuple[str, ...] = ()

    @property
    def failed(self) -> Stage | None:
        return next((stage for stage in self.stages if stage.error), None)
