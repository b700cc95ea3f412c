"""What successive looks at a node's paths add up to."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from checkpoint_pool.model.status import Paths

RECENT = 600


class Look(NamedTuple):
    series: str
    export: str
    store: str
    fabric: str
    live: bool
    in_flight: int = 0


class PathLog:
    def __init__(self) -> None:
        self._last: dict[tuple[str, str], Look] = {}
        self._totals: dict[tuple[str, str], Paths] = {}
        self._losses: dict[tuple[str, str], deque[float]] = {}

    def _of(self, store: str, fabric: str) -> Paths:
        return self._totals.setdefault((store, fabric), Paths(store=store, fabric=fabric))

    def see(self, looks: Iterable[Look], now: float) -> None:
        """A fabric that takes several volumes' paths with it is lost once."""
        before, self._last = self._last, {(each.export, each.fabric): each for each in looks}
        down = {(each.store, each.fabric) for each in before.values() if not each.live}
        for key, look in self._last.items():
            if not look.live and key in before and before[key].live:
                place = (look.store, look.fabric)
                self._of(*place).retried += before[key].in_flight
                if place not in down:
                    down.add(place)
                    self._of(*place).losses += 1
                    self._losses.setdefault(place, deque(maxlen=100)).append(now)

    def down(self) -> dict[str, list[str]]:
        found: dict[str, set[str]] = {}
        for each in self._last.values():
            if not each.live:
                found.setdefault(each.series, set()).add(f"{each.store}/{each.fabric}")
        return {series: sorted(names) for series, names in found.items()}

    def drain(self, now: float) -> list[Paths]:
        for each in self._last.values():
            self._of(each.store, each.fabric).live += each.live
            self._of(each.store, each.fabric).down += not each.live
        for place, times in self._losses.items():
            self._of(*place).recent_losses = sum(now - at < RECENT for at in times)
        totals, self._totals = self._totals, {}
        return list(totals.values())


def summed(earlier: Iterable[Paths], reports: Iterable[Paths]) -> list[Paths]:
    """The nodes' reports, with the counts carried on. Only the paths of `earlier` are known."""
    totals = {(each.store, each.fabric): replace(each, live=0, down=0, recent_losses=0) for each in earlier}
    for each in reports:
        if total := totals.get((each.store, each.fabric)):
            total.live += each.live
            total.down += each.down
            total.losses += each.losses
            total.retried += each.retried
            total.recent_losses = max(total.recent_losses, each.recent_losses)
    return list(totals.values())
