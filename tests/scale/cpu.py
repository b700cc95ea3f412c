"""Charges each step of the simulation's loop to the host whose code it runs."""

import asyncio
import itertools
import math
import time
from collections import Counter

from sim import clock

spent = Counter()
"""Seconds of CPU by host. The harness's own steps are under None."""
_metered = {}
_serials = itertools.count()


class _Task(asyncio.Task):
    """As the simulation's, but it knows its process, and is not kept once it has finished."""

    def __init__(self, coroutine, loop, context=None, **options):
        self._serial = next(_serials)
        self.process = clock.running.get() if context is None else context.get(clock.running)
        super().__init__(coroutine, loop=loop, context=context, **options)

    def __hash__(self):
        return self._serial


class _MeteredLoop(clock.Loop):
    _payer, _since = None, 0.0

    def create_task(self, coroutine, **options):
        return _Task(coroutine, self, **options)

    def call_soon(self, callback, *arguments, context=None):
        return super().call_soon(self._step, callback, arguments, context=context)

    def call_at(self, when, callback, *arguments, context=None):
        return super().call_at(when, self._step, callback, arguments, context=context)

    def _step(self, callback, arguments):
        payer = _metered.get(clock.running.get())
        if payer != self._payer:
            now = time.process_time()
            spent[self._payer] += now - self._since
            self._payer, self._since = payer, now
        callback(*arguments)


def install():
    clock.loop.__class__, clock.MOST_STEPS = _MeteredLoop, math.inf


def meter(*hosts):
    _metered.update({host.service: host.name for host in hosts})
