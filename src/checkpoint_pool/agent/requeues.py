"""Sees jobs run `scontrol requeue`, from one thread for the whole node.

The command lives for milliseconds, so this thread never waits for a volume or for a watcher. Nor does it make the
command wait: an agent that hangs would then stop every `scontrol` on the node.
"""

import os
import select
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

from checkpoint_pool.adapters import fanotify, processes

LONGEST_START = 30.0
"""From the opening of the program until its words can be read. It may be on a slow shared file system."""
URGENT = -20


class Requeue(NamedTuple):
    pid: int
    now: float
    wall_time: float


class Inbox:
    """Holds one job's newest requeue, and can be polled."""

    def __init__(self, job: int, uid: int) -> None:
        self.job, self.uid = job, uid
        self._newest: Requeue | None = None
        self._bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)

    def fileno(self) -> int:
        return self._bell

    def put(self, requeue: Requeue) -> None:
        self._newest = requeue
        os.eventfd_write(self._bell, 1)

    def take(self) -> Requeue | None:
        try:
            os.eventfd_read(self._bell)
        except BlockingIOError:
            return None
        return self._newest


class Requeues:
    def __init__(self) -> None:
        self._starts = fanotify.Starts()
        self._inboxes: set[Inbox] = set()
        self._lock = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def mark(self, program: str) -> None:
        """An upgrade replaces the file, so each job marks it again."""
        self._starts.mark_program(program)

    @contextmanager
    def of(self, job: int, uid: int) -> Iterator[Inbox]:
        inbox = Inbox(job, uid)
        with self._lock:
            self._inboxes.add(inbox)
        try:
            yield inbox
        finally:
            with self._lock:
                self._inboxes.remove(inbox)
                os.close(inbox.fileno())

    def _listen(self) -> None:
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), URGENT)
        poll = select.poll()
        poll.register(self._starts, select.POLLIN)
        loading: list[Requeue] = []
        while True:
            poll.poll(1 if loading else None)
            loading += [Requeue(pid, time.monotonic(), time.time()) for pid in self._starts.read()]
            loading = [each for each in loading if self._inboxes and not self._is_settled(each)]

    def _is_settled(self, start: Requeue) -> bool:
        """Until `exec` is done, a process shows its parent's words, then none. Its variables come after its words."""
        words = processes.words(start.pid)
        if words and os.path.basename(words[0]) == "scontrol":
            if not any(word.lower().startswith("requeue") for word in words[1:]):
                return True
            if variables := processes.variables(start.pid):
                uid = processes.user_of(start.pid)
                with self._lock:
                    for inbox in self._inboxes:
                        if uid == inbox.uid and b"SLURM_JOB_ID=%d" % inbox.job in variables:
                            inbox.put(start)
                return True
        return processes.is_exiting(start.pid) or time.monotonic() - start.now > LONGEST_START


_once, _making = cache(Requeues), threading.Lock()


def requeues() -> Requeues:
    """The node's only one. An agent that starts makes its jobs' watchers side by side."""
    with _making:
        return _once()
