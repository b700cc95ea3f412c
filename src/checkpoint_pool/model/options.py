"""What a job asked for with its --checkpoint-* options."""

import re
import signal
from typing import Literal

from msgspec import Struct

from checkpoint_pool.errors import Refused
from checkpoint_pool.model.limits import MOST_KEPT
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.model.units import parse_count, parse_time

When = Literal["settled", "marker", "request"]
Layout = Literal["shared", "per-node"]


class Keep(Struct, frozen=True):
    last: int = 5
    every: int | None = None

    def __str__(self) -> str:
        return f"last={self.last}" + (f",every={self.every}s" if self.every else "")


class Signal(Struct, frozen=True):
    name: str
    batch: bool
    lead: int
    """Seconds before the time limit."""


class Options(Struct, frozen=True, kw_only=True):
    pool: str
    size: int
    keep: Keep
    expire: int
    size_fixed: bool = False
    when: When | None = None
    """None leaves the choice open: `settled`, until the job calls `save` itself."""
    marker: str = ""
    ignore: tuple[str, ...] = ()
    signal: Signal | None = None
    every: int | None = None
    verify: str = ""
    partitions: tuple[str, ...] | None = None
    continues: int = 0
    retries: int = 0
    name: str = ""
    source: Ref | None = None
    copy_to: str = ""
    layout: Layout = "shared"
    account: str = ""
    """The job's account in Slurm, against whose quota the series counts."""


def parse_keep(text: str) -> Keep:
    wrong = Refused(
        f"{text!r} is not a retention rule: give a count from 1 to {MOST_KEPT}, "
        "such as 5, or rules such as last=5,every=6h"
    )
    pairs = [rule.rpartition("=") for rule in text.lower().split(",")]
    rules = {name.strip() or "last": value for name, _, value in pairs}
    if len(rules) < len(pairs) or not rules.keys() <= {"last", "every"}:
        raise wrong
    try:
        keep = Keep(
            parse_count(rules["last"]) if "last" in rules else Keep().last,
            parse_time(rules["every"]) if "every" in rules else None,
        )
    except Refused:
        raise wrong from None
    if not 1 <= keep.last <= MOST_KEPT:
        raise wrong
    return keep


def parse_signal(text: str) -> Signal:
    match = re.fullmatch(r"(B:)?(?:SIG)?([A-Z0-9]{1,8})(?:@([0-9]{1,5}))?", text.strip().upper())
    known = {
        spelling: each.name.removeprefix("SIG")
        for each in signal.Signals
        if each not in (signal.SIGKILL, signal.SIGSTOP) and each < signal.SIGRTMIN
        for spelling in (each.name.removeprefix("SIG"), str(each.value))
    }
    if not match or match[2] not in known:
        raise Refused(f"{text!r} is not a signal that a job can catch: write it like USR1 or B:USR1@120")
    return Signal(known[match[2]], batch=bool(match[1]), lead=int(match[3] or 60))
