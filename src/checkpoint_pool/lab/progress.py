"""Tells the person who waits what the lab is doing."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[str], None]


@contextmanager
def step(progress: Progress, doing: str) -> Iterator[None]:
    progress(f"{doing} ...")
    started = time.monotonic()
    yield
    progress(f"  done in {time.monotonic() - started:.1f} s")
