"""Seeded fuzzing under caps on memory and processor time. `make fuzz` sets SCKPT_FUZZ_FACTOR."""

import os
import resource
import signal
from contextlib import contextmanager
from functools import wraps
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

FACTOR = int(os.environ.get("SCKPT_FUZZ_FACTOR", "1"))
MEMORY = 512 << 20
PROCESSOR_SECONDS = 3

_NASTY = [
    "\0",
    "\n",
    "\r",
    " ",
    "-",
    ",",
    "[",
    "]",
    "(",
    "*",
    "\\",
    '"',
    "=",
    "0",
    "9" * 20,
    "\N{SUPERSCRIPT TWO}",
    "\x85",
]
_TIMES = (1, 1, 1, 1, 2, 70, 5000)
_LONGEST = 40_000


class Runaway(BaseException):
    """No parser's own `except` catches this."""


def address_space():
    return int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()


@contextmanager
def _capped():
    def stop(*_):
        raise Runaway(f"one input took {PROCESSOR_SECONDS} s of processor time")

    memory, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGVTALRM, stop)
    resource.setrlimit(resource.RLIMIT_AS, (address_space() + MEMORY, memory[1]))
    signal.setitimer(signal.ITIMER_VIRTUAL, PROCESSOR_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
        resource.setrlimit(resource.RLIMIT_AS, memory)


def seeded(examples=30, **strategies):
    chosen = settings(
        max_examples=examples * FACTOR,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: chosen(given(**strategies)(test))


def fuzz(examples=30, **strategies):
    """Like `seeded`, and an input that takes too much memory or time fails the test."""

    def decorate(test):
        @wraps(test)
        def capped(*arguments, **inputs):
            with _capped():
                test(*arguments, **inputs)

        return seeded(examples, **strategies)(capped)

    return decorate


def mutated(*samples, pieces=()):
    """A valid text or bytes with a few edits. An edit may repeat its piece thousands of times."""
    binary = isinstance(samples[0], bytes)
    pool = [*pieces, *([each.encode() for each in _NASTY] + [b"\xff", b"\xdd\xff\xff\xff\xff"] if binary else _NASTY)]
    piece = st.sampled_from(pool) | (st.binary(max_size=4) if binary else st.text(max_size=3))
    edit = st.tuples(
        st.integers(0, max(map(len, samples))), st.sampled_from((0, 0, 1, 4, 9999)), piece, st.sampled_from(_TIMES)
    )

    def apply(value, edits):
        for place, dropped, inserted, times in edits:
            at = place % (len(value) + 1)
            value = value[:at] + (inserted * times)[:_LONGEST] + value[at + dropped :]
        return value

    return st.builds(apply, st.sampled_from(samples), st.lists(edit, min_size=1, max_size=3))
