"""Notices when the wall clock leaps ahead, so that a wrong date destroys nothing."""

import logging

from checkpoint_pool.model.units import HOUR, show_time
from checkpoint_pool.store.holdings import Holdings

NOTED_EVERY = HOUR
LEAP = 3 * HOUR

log = logging.getLogger(__name__)


class Leaps:
    """Time for which the store was down counts as a leap too. Nobody could undelete meanwhile."""

    def __init__(self, holdings: Holdings) -> None:
        self._holdings, facts = holdings, holdings.facts("clock/")
        self._seen = float(facts["seen"]) if "seen" in facts else None
        self._leapt = float(facts.get("leapt", "-inf"))

    def steady_for(self, now: float) -> float:
        """The seconds since the last leap."""
        if self._seen is None or not 0 <= now - self._seen < NOTED_EVERY:
            if self._seen is not None and now - self._seen > LEAP:
                log.warning("the clock is %s further on, so purging is put off", show_time(now - self._seen))
                self._leapt = now
            self._seen, self._leapt = now, min(self._leapt, now)
            self._holdings.set_fact("clock/leapt", str(self._leapt))
            self._holdings.set_fact("clock/seen", str(now))
        return now - self._leapt
