"""Slurm's lists of hosts, such as `gpu[01-04,07],login`."""

import re

_ITEM = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")
_RANGES = re.compile(r"\[([^\]]*)\]")


def expand(hostlist: str) -> tuple[str, ...]:
    return tuple(host for item in _ITEM.findall(hostlist) for host in _hosts(item))


def _hosts(item: str) -> list[str]:
    match = _RANGES.search(item)
    if not match:
        return [item]
    endings = _hosts(item[match.end() :])
    return [
        f"{item[: match.start()]}{number:0{len(first)}}{ending}"
        for first, _, last in (span.partition("-") for span in match[1].split(","))
        for number in range(int(first), int(last or first) + 1)
        for ending in endings
    ]
