"""How long a deputy that is out of reach may go on believing that it has all of a home's records."""

from collections.abc import Collection, Iterable

SLACK = 10
"""The controller and a deputy look at a store at different moments."""


def is_current(own_silence: float, controllers_silence: float) -> bool:
    """A deputy that takes over believes so if it has heard the home about as recently as the controller has."""
    return own_silence <= controllers_silence + SLACK


class Trust:
    """The home's side of `is_current`. `now` is monotonic seconds, and `delay` the longest that an answer travels."""

    def __init__(self, now: float, delay: float) -> None:
        self._began, self._delay = now, delay
        self._assured: dict[str, float] = {}
        self._overdue: set[str] = set()
        self._lapsed: dict[str, set[str]] = {}

    def revoke(self, store: str) -> None:
        """Until it has been sent all that it is owed, each answer tells it that it is behind."""
        self._overdue.add(store)

    def answer(self, store: str, owed: Collection[str], now: float) -> bool:
        """Whether to tell a store that asks that it is behind."""
        self._overdue.intersection_update(owed)
        if store not in self._overdue:
            self._assured[store] = now
            self._lapsed.pop(store, None)
        return store in self._overdue

    def surveyed(self, pool: str, stores: Iterable[str], at: float) -> None:
        """The controller is known to have heard the pool serve at that time, and none of `stores` has taken over."""
        for store in stores:
            if not is_current(at - self._assured.get(store, self._began) - self._delay, 0):
                self._lapsed.setdefault(store, set()).add(pool)

    def has_lapsed(self, store: str, pool: str) -> bool:
        """Whether it would know that it is behind, if it took over at any time before it has caught up."""
        return store in self._overdue and pool in self._lapsed.get(store, ())
