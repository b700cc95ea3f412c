"""Histograms of how long things took. Their size does not depend on how many there were."""

from bisect import bisect_left
from collections.abc import Iterable

from checkpoint_pool.model.status import BUCKETS, Timing

OPERATIONS = ("start", "save", "verify", "restart", "recovery")


class Tally:
    def __init__(self, pools: Iterable[str] = ()) -> None:
        """Those of `pools` begin at zero, or Prometheus would miss the first of each."""
        self._timings: dict[tuple[str, str], Timing] = {}
        for pool in pools:
            for operation in OPERATIONS:
                self.of(operation, pool)

    def of(self, operation: str, pool: str) -> Timing:
        return self._timings.setdefault((operation, pool), Timing(operation, pool, 0, [0] * (len(BUCKETS) + 1)))

    def observe(self, operation: str, pool: str, seconds: float) -> None:
        timing = self.of(operation, pool)
        timing.total += max(seconds, 0)
        timing.counts[bisect_left(BUCKETS, seconds)] += 1

    def add(self, timings: Iterable[Timing]) -> None:
        """Leaves out what it does not have already, so that no other host can add labels."""
        for each in timings:
            own = self._timings.get((each.operation, each.pool))
            if own and len(own.counts) == len(each.counts):
                own.total += each.total
                own.counts = [ours + theirs for ours, theirs in zip(own.counts, each.counts, strict=True)]

    def read(self) -> list[Timing]:
        return [Timing(each.operation, each.pool, each.total, list(each.counts)) for each in self._timings.values()]

    def drain(self) -> list[Timing]:
        timings, self._timings = self.read(), {}
        return timings
