"""Machines, their processes, and the points at which a process can crash."""

import asyncio
import logging
from contextlib import contextmanager

from sim.clock import EPOCH, background, later, loop, running

RESTART = 2

hosts = {}
log = logging.getLogger("sim")


class Killed(BaseException):
    """Unwinds the code that was running. Every adapter refuses a dead process, so the unwinding changes nothing."""


class Process:
    def __init__(self, host, name, uid=0):
        self.host, self.name, self.uid, self.alive = host, name, uid, host.up
        self.on_death = {}
        self.fuse = None
        """The kinds of side effect that count, how many of their edges are left, and what happens then."""
        host.processes[self] = None

    def run(self, coroutine):
        return background(coroutine, self)

    def kill(self):
        if self.alive:
            self.alive = False
            del self.host.processes[self]
            for tidy in list(self.on_death.values()):
                tidy()


class Host:
    def __init__(self, name, serve):
        self.name, self._serve = name, serve
        self.address = f"192.0.2.{len(hosts) + 1}"
        self.up, self.stopping, self.boot = False, False, 0
        self.skew = 0
        self.processes, self.service, self._task = {}, None, None
        self.files, self.database, self.groups = {}, None, {}
        self._forget()
        hosts[name] = self

    def _forget(self):
        self.listeners, self.mounts, self.subsystems, self.controllers, self.shares = {}, {}, {}, {}, {}
        self.files = {path: content for path, content in self.files.items() if not path.startswith("/run")}

    def power_on(self):
        if not self.up:
            log.info("%s boots", self.name)
            self.up, self.stopping, self.boot = True, False, self.boot + 1
            self.start_service()

    def power_off(self):
        log.info("%s loses power", self.name)
        self.up = False
        for process in list(self.processes):
            process.kill()
        self._forget()
        for group in self.groups.values():
            for volume in group.values():
                volume.lose_power()

    async def shut_down(self):
        log.info("%s shuts down", self.name)
        self.stopping = True
        self._task.cancel()
        await asyncio.wait([self._task], timeout=10)
        self.power_off()

    def start_service(self):
        if self.up and not self.stopping and not (self.service and self.service.alive):
            self.service = Process(self, "service")
            self._task = self.service.run(self._supervised())

    async def _supervised(self):
        try:
            await self._serve(self.name)
        except Exception:
            log.exception("the service ended")
            self.crash()

    def crash(self, seconds=RESTART):
        log.info("the service on %s is killed", self.name)
        self.service.kill()
        later(seconds, self.start_service)


def process():
    found = running.get()
    if not found.alive:
        raise Killed
    return found


def wall_clock(host=None):
    """That of the host on which the caller runs, unless one is given."""
    host = host or ((found := running.get()) and found.host)
    return EPOCH + loop.now + (host.skew if host else 0)


def here():
    return process().host


def edge(kind):
    """Just before or just after a side effect."""
    found = process()
    if found.fuse and kind in found.fuse[0]:
        kinds, left, blow = found.fuse
        found.fuse = (kinds, left - 1, blow) if left else None
        if not left:
            log.info("the fuse blows at a side effect on %s", kind)
            blow()
            process()


@contextmanager
def effect(kind):
    edge(kind)
    yield
    edge(kind)
