"""Sizes, times and counts as people write and read them."""

import re

from checkpoint_pool.errors import Refused

MINUTE, HOUR, DAY = 60, 3600, 86400
MIB, GIB, TIB = 2**20, 2**30, 2**40

_NUMBER = r"[0-9]{1,16}(?:\.[0-9]{1,16})?"
_SIZE = re.compile(rf"({_NUMBER}) *(?:([kmgtp])(?:i?b|i)?|b)")
_SPAN = re.compile(rf"({_NUMBER}) *([a-z]+) *")
_SLURM_TIME = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,6}(?::[0-9]{1,2}){0,2})")
_SECONDS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w week weeks",
    }.items()
    for name in names.split()
}
_LONGEST = 36500 * DAY


def parse_size(text: str) -> int:
    """Bytes. As in Slurm, `G`, `GB` and `GiB` are all powers of 1024."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise Refused(f"{text!r} is not a size: give a number and a unit, such as 500G or 1.5T")
    return int(float(match[1]) * (1 << 10 * "bkmgtp".index(match[2] or "b")))


def parse_time(text: str) -> int:
    """Seconds, from `14d`, `1h30m`, or one of Slurm's forms other than a bare number."""
    if re.search(r"[0-9] *M\b", text):
        raise Refused(f"{text!r} could be minutes or months: write minutes like 30m, and months in days, like 90d")
    plain = text.strip().lower()
    slurm = _SLURM_TIME.fullmatch(plain)
    spans = _SPAN.findall(plain)
    if slurm and not plain.isdigit():
        fields = [int(field) for field in slurm[2].split(":")]
        units = (MINUTE, 1) if slurm[1] is None and len(fields) == 2 else (HOUR, MINUTE, 1)
        seconds = int(slurm[1] or 0) * DAY + sum(n * unit for n, unit in zip(fields, units, strict=False))
    elif spans and not _SPAN.sub("", plain) and all(unit in _SECONDS for _, unit in spans):
        seconds = round(sum(float(number) * _SECONDS[unit] for number, unit in spans))
    else:
        raise Refused(f"{text!r} is not a time: give a unit, such as 14d, 6h or 30m, or Slurm's 14-0")
    if not 0 < seconds <= _LONGEST:
        raise Refused(f"{text!r} is out of range: give a time between 1s and 36500d, such as 14d")
    return seconds


def parse_count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()):
        raise Refused(f"{text!r} is not a count: give a whole number, such as 5")
    return int(text.strip())


def parse_share(text: str) -> float:
    """From `80%`, `80` or `0.8`."""
    match = re.fullmatch(rf"({_NUMBER}) *(%?)", text.strip())
    if not match or float(match[1]) > 100:
        raise Refused(f"{text!r} is not a share: give a percentage, such as 80%")
    return float(match[1]) / (100 if match[2] or float(match[1]) >= 1 else 1)


def parse_ratio(text: str) -> float:
    """From `20`, `20x`, `20:1` or `2000%`."""
    match = re.fullmatch(rf"({_NUMBER}) *(x|:1|%)?", text.strip().lower())
    if not match or not float(match[1]):
        raise Refused(f"{text!r} is not a ratio: give a number, such as 20")
    return float(match[1]) / (100 if match[2] == "%" else 1)


def show_size(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, 5)
    return f"{round(size / 1024**power, 1):g} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def show_time(seconds: float) -> str:
    for unit, name in ((DAY, "days"), (HOUR, "h"), (MINUTE, "min")):
        if seconds >= 2 * unit:
            return f"{round(seconds / unit, 1):g} {name}"
    return f"{round(seconds, 1):g} s"
