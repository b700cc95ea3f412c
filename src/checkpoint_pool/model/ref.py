"""How users name a series or a checkpoint: JOB, NAME, JOB@N or NAME@N."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from checkpoint_pool.errors import Refused

NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.+-]{0,63}")
_REF = re.compile(rf"({NAME.pattern}|[0-9]{{1,10}}(?:_[0-9]{{1,10}})?)(?:@([0-9]{{1,9}}))?")


class Ref(Struct, frozen=True):
    series: Annotated[str, Meta(max_length=64)]
    number: Annotated[int, Meta(ge=0, lt=10**9)] | None = None

    def __str__(self) -> str:
        return self.series if self.number is None else f"{self.series}@{self.number}"


def parse_ref(text: str) -> Ref:
    match = _REF.fullmatch(text.strip())
    if not match:
        raise Refused(f"{text!r} names no job, series or checkpoint: write it like 812, 812_7, 812@3 or my-model@3")
    return Ref(match[1], int(match[2]) if match[2] else None)
