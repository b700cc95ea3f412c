"""A thread that waits for the kernel's reports on one job's volume."""

import logging
import os
import threading
from abc import ABC, abstractmethod
from contextlib import ExitStack, closing

from checkpoint_pool.adapters import fanotify, processes
from checkpoint_pool.model.series import Claim

OPENINGS_PER_SECOND = 25
"""An `open` waits for its flags to be read. Past this rate, opens go unwatched for a moment."""
UNWATCHED = 2.0

log = logging.getLogger(__name__)


class Lookout(ABC):
    def __init__(self, root: int, claim: Claim) -> None:
        self._claim = claim
        self._lock = threading.Lock()
        with ExitStack() as stack:
            self._root = os.dup(root)
            stack.callback(os.close, self._root)
            self._device = os.fstat(root).st_dev
            self._stop = os.eventfd(0, os.EFD_CLOEXEC)
            stack.callback(os.close, self._stop)
            self._deaths = stack.enter_context(closing(processes.Deaths()))
            self._openings = stack.enter_context(closing(fanotify.Openings()))
            self._subscribe(stack)
            self._openings.mark(root, fanotify.OPEN_PERM)
            self._resources = stack.pop_all()
        self._closed = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @abstractmethod
    def _subscribe(self, stack: ExitStack) -> None:
        """Opens what else it reads."""

    @abstractmethod
    def _watch(self) -> None:
        """Returns once `_stop` can be read."""

    def _run(self) -> None:
        try:
            self._watch()
        except Exception:
            log.exception("job %s: the watcher failed, so only saves make checkpoints", self._claim.label)
        finally:
            with self._lock:
                self._closed = True
                self._resources.close()

    def stop(self) -> None:
        with self._lock:
            if not self._closed:
                os.eventfd_write(self._stop, 1)
        self._thread.join()
