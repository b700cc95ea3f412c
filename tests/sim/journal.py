"""The log of all hosts, in which faults wait for their cue."""

import asyncio
import logging
import traceback

from sim.clock import later, loop, running
from sim.hosts import Killed
from sim.workload import facts

_cued = []


class Journal(logging.Handler):
    def __init__(self, write):
        super().__init__()
        self._write = write

    def emit(self, record):
        process, error = running.get(), record.exc_info and record.exc_info[1]
        if (process and not process.alive and record.name != "sim") or isinstance(error, Killed):
            return
        for cue, heard in _cued:
            if cue in record.getMessage():
                later(0, heard.set)
        if error:
            frame = traceback.extract_tb(error.__traceback__)[-1:]
            facts.tracebacks.append(f"{error!r} in {frame[0].name if frame else record.getMessage()}")
        if self._write:
            self._write(f"{loop.now:8.3f} {process.host.name if process else '-':6} {self.format(record)}")


async def hears(cue, patience):
    """Whether a line with these words comes in time."""
    _cued.append(entry := (cue, asyncio.Event()))
    try:
        return await asyncio.wait_for(entry[1].wait(), patience)
    except TimeoutError:
        return False
    finally:
        _cued.remove(entry)
