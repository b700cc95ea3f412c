"""Waits for conditions, and for work on several hosts at once."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from checkpoint_pool.errors import Unavailable
from checkpoint_pool.lab.topology import HOSTS, Host


def until_clear(obstacle: Callable[[], str | None], seconds: float, goal: str) -> None:
    """Poll until `obstacle` names nothing that is still in the way of the goal."""
    deadline = time.monotonic() + seconds
    while (reason := obstacle()) is not None:
        if time.monotonic() > deadline:
            raise Unavailable(f"waited {seconds:.0f} s for {goal}: {reason}")
        time.sleep(0.25)


def on_each(hosts: Iterable[Host], work: Callable[[Host], object]) -> None:
    with ThreadPoolExecutor(len(HOSTS)) as threads:
        for outcome in [threads.submit(work, host) for host in hosts]:
            outcome.result()
