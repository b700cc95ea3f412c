"""The simulation's LVM and nvmet at a fixed cost, with a record of the commands and of what saves wait for."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager
from dataclasses import dataclass
from types import SimpleNamespace

from sim import clock, nvmet, thin
from sim.clock import loop
from sim.hosts import here

from checkpoint_pool.adapters.lvm import Urgency
from checkpoint_pool.store import database, inspection, service, volumes

THREAD_SECONDS = 0.002
STORE_CPUS = 32

seen = SimpleNamespace(commands=0, waits=[])


@dataclass(eq=False)
class Wait:
    """A save's, for its turn."""

    began: float
    seconds: float = 0
    behind_clean_up: float = 0
    overtaken: int = 0
    """By how many turns of clean-up that began meanwhile."""
    passed_clean_up: bool = False
    """It got its turn while clean-up that had asked first was still waiting."""


class Group(thin.Group):
    def __init__(self, thin_pool):
        super().__init__(thin_pool)
        self._saves, self._clean_ups, self._holder = [], [], None

    @asynccontextmanager
    async def turn(self, urgency):
        wait = Wait(loop.now)
        waiting = {Urgency.SAVE: self._saves, Urgency.BACKGROUND: self._clean_ups}.get(urgency, [])
        waiting.append(wait)
        async with super().turn(urgency):
            waiting.remove(wait)
            granted = loop.now
            if urgency is Urgency.SAVE:
                wait.seconds = granted - wait.began
                wait.passed_clean_up = any(each.began < wait.began for each in self._clean_ups)
                seen.waits.append(wait)
                self._holder = wait
            yield
            for save in self._saves if urgency is Urgency.BACKGROUND else ():
                save.behind_clean_up += loop.now - max(granted, save.began)
                save.overtaken += save.began < granted

    async def grow_pool(self, data, metadata):
        # The periodic look for room takes a save's turn, but is no save.
        seen.waits.remove(self._holder)


class Target(nvmet.Target):
    def define(self, name, device, uuid, nodes):
        """The simulation's own looks at every other export, for which the store would be charged."""
        here().subsystems[name] = nvmet.Subsystem(thin.at(device), uuid, nodes)


class Metadata(thin.Metadata):
    async def back_up(self, path):
        return 0


def _database(path, isolation_level):
    """Plain SQLite, with nothing of the simulation's between it and the store."""
    here().database = sqlite3.connect(":memory:", isolation_level=isolation_level)
    return here().database


def install(lvm_seconds):
    def command(_):
        seen.commands += 1
        return asyncio.sleep(lvm_seconds)

    thin.pause, thin._require_closed = command, lambda volume: None
    clock.pause = lambda _: asyncio.sleep(THREAD_SECONDS)
    volumes.Group, volumes.Metadata, service.Target = Group, Metadata, Target
    database.sqlite3.connect = _database
    inspection.os.cpu_count = lambda: STORE_CPUS
