"""Finds the gaps between checkpoints that come too often for the writes ever to settle.

A *round* is the files that are finished with no pause between them. When round after round has the very same
paths, each is a checkpoint, since the parts of one checkpoint would have different paths.
"""

PAUSE = 0.4
STEADY = 10.0
"""For how long the rounds must have been alike, and the shortest time between their snapshots."""
LONGEST_PERIOD = 60.0
MOST_PATHS = 1000


class Rhythm:
    def __init__(self) -> None:
        self._round: set[str] = set()
        self._before: set[str] = set()
        self._last = float("-inf")
        self._steady_since = 0.0

    def finished(self, now: float, path: str) -> None:
        if now - self._last >= PAUSE:
            if self._round != self._before:
                self._steady_since = self._last
            self._before, self._round = self._round, set()
        if len(self._round) <= MOST_PATHS:
            self._round.add(path)
        self._last = now

    def removed(self, path: str) -> None:
        self._round.discard(path)

    def is_between_rounds(self, now: float, quiet: float, unsaved: float) -> bool:
        """`unsaved`: the seconds since the first write that no snapshot holds."""
        steady = now - self._steady_since
        whole = 0 < len(self._round) <= MOST_PATHS and self._round == self._before
        # Such a job may go on for weeks, so its snapshots thin out.
        return whole and quiet >= PAUSE and min(steady, unsaved) >= min(max(steady / 4, STEADY), LONGEST_PERIOD)
