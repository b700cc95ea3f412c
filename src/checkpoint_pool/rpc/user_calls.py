"""What a user's commands ask. The local agent fills in `uid`, and passes the call to the right store."""

from typing import Annotated, ClassVar

from msgspec import Meta, Struct

from checkpoint_pool.model.load import Load
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.model.reports import CheckpointReport, PoolReport, SeriesReport, Story
from checkpoint_pool.rpc.wire import Call

Amount = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]


class OfUser[R](Call[R], frozen=True, kw_only=True):
    uid: int = -1


class Standing(Struct, frozen=True):
    load: Load
    own: int
    """The bytes of the caller's series, where there are quotas."""


class Standings(OfUser[dict[str, Standing]], frozen=True):
    """What the agent asks of each store to answer `Pools`."""

    limit: ClassVar[float | None] = 15


class Pools(OfUser[list[PoolReport]], frozen=True):
    limit: ClassVar[float | None] = 15


class ListSeries(OfUser[list[SeriesReport]], frozen=True):
    deleted: bool = False


class Listing(Struct, frozen=True):
    series: list[SeriesReport]
    gaps: list[str]
    """Why it may be incomplete."""


class ListAll(OfUser[Listing], frozen=True):
    """The agent answers this from every store's `ListSeries`."""

    deleted: bool = False


class OfRef[R](OfUser[R], frozen=True):
    ref: Ref


class Locate(OfRef[SeriesReport], frozen=True):
    pass


class ListCheckpoints(OfRef[list[CheckpointReport]], frozen=True):
    deleted: bool = False


class Show(OfRef[Story], frozen=True):
    pass


class Fetch(OfRef[None], frozen=True):
    """The store sends the `CheckpointReport`, a remark, and the manifest below `path` as a blob.

    The caller hangs up, or sends a blob that asks for blocks, and gets an `ok` and then their bytes.
    """

    path: bytes = b""
    children_only: bool = False


class Verify(OfRef[CheckpointReport], frozen=True):
    pass


class Pin(OfRef[CheckpointReport], frozen=True):
    pinned: bool


class Extend(OfRef[SeriesReport], frozen=True):
    seconds: Amount | None


class Resize(OfRef[SeriesReport], frozen=True):
    size: Amount


class Remove(OfRef[str], frozen=True):
    now: bool = False


class Undelete(OfRef[str], frozen=True):
    pass


class SaveJob(OfRef[str], frozen=True):
    """Has a running job make a checkpoint. This one goes to the controller."""

    limit: ClassVar[float | None] = None
    label: str = ""
    wait: bool = False
