"""Charges each step of the simulation's loop to the host whose code it runs."""

import heapq
import time
from collections import Counter

from sim import clock

spent = Counter()
"""Seconds of CPU by host. The harness's own steps are under None."""


class _MeteredLoop(clock.Loop):
    """Unlike a history, a run has no limit on its steps."""

    metered = ()
    _payer, _since = None, 0.0

    def _run_once(self):
        if not self._ready:
            when, _, timer = heapq.heappop(self._timers)
            if timer.cancelled():
                return
            self.now = max(self.now, when)
            self._ready.append(timer)
        while self._ready:
            handle = self._ready.popleft()
            process = handle._context.get(clock.running)
            if not handle._cancelled and (process is None or process.alive):
                self._charge(process.host.name if process in self.metered else None)
                self.now += 1e-6
                handle._run()
        self._charge(None)

    def _charge(self, payer):
        if payer != self._payer:
            now = time.process_time()
            spent[self._payer] += now - self._since
            self._payer, self._since = payer, now


class _Tally:
    """In place of the simulation's list of tasks, which would keep all that they ever returned."""

    count = 0

    def append(self, task):
        self.count += 1

    def __len__(self):
        return self.count


def install():
    clock.loop.__class__, clock.loop.tasks = _MeteredLoop, _Tally()


def meter(*hosts):
    clock.loop.metered = {host.service for host in hosts}
