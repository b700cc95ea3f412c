"""Slurm's lists of hosts, such as `gpu[01-04,07],login`."""

import re
from itertools import product

from checkpoint_pool.errors import Refused
from checkpoint_pool.model.limits import MOST_HOSTS

_LONGEST_NAME = 255
_ITEM = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_RANGES = re.compile(r"\[([^\[\]]*)\]")
_SPAN = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


def expand(hostlist: str) -> tuple[str, ...]:
    hosts: list[str] = []
    try:
        if _ITEM.sub("", hostlist).strip(","):
            raise ValueError("its brackets do not pair")
        for item in _ITEM.findall(hostlist):
            hosts += _hosts(item, MOST_HOSTS - len(hosts))
    except ValueError as error:
        raise Refused(f"cannot use the list of hosts {hostlist[:60]!r}: {error}. Write it like n[1-4,7]") from None
    return tuple(hosts)


def _hosts(item: str, room: int) -> list[str]:
    choices = []
    length = 0
    for index, piece in enumerate(_RANGES.split(item)):
        choices.append(_numbers(piece, room) if index % 2 else [piece])
        room //= len(choices[-1])
        length += max(map(len, choices[-1]))
        if length > _LONGEST_NAME:
            raise ValueError(f"a name has more than {_LONGEST_NAME} characters")
    if not room:
        raise ValueError(f"it names more than {MOST_HOSTS:,}")
    return ["".join(pieces) for pieces in product(*choices)]


def _numbers(ranges: str, room: int) -> list[str]:
    numbers: list[str] = []
    for text in ranges.split(","):
        span = _SPAN.fullmatch(text)
        if not span or not (members := range(int(span[1]), int(span[2] or span[1]) + 1)):
            raise ValueError(f"{text[:40]!r} is no range")
        if len(numbers) + len(members) > room:
            raise ValueError(f"it names more than {MOST_HOSTS:,}")
        numbers += (str(number).zfill(len(span[1])) for number in members)
    return numbers
