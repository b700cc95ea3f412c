"""Tells the journal and the site's `alert_command` when an alert begins and when it ends."""

import logging
import shlex
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from checkpoint_pool.adapters import commands, disk, tasks
from checkpoint_pool.config import Config
from checkpoint_pool.errors import Failure
from checkpoint_pool.model import places
from checkpoint_pool.model.status import Alert
from checkpoint_pool.rules.alerts import Alarm, identity
from checkpoint_pool.rules.metrics import Sample

SETTLING = 30
"""A controller that has just started may not have heard of an alert's cause yet, which does not resolve it."""

log = logging.getLogger(__name__)


class Alerts:
    def __init__(self, config: Config, memory: Path = places.RUN / "alerts.json") -> None:
        """`memory` carries what was told through a restart or a reload."""
        self._command, self._memory = shlex.split(config.alert_command or ""), memory
        self._told: dict[str, Alert] = {}
        with suppress(OSError, msgspec.DecodeError):
            self._told = {identity(each): each for each in msgspec.json.decode(memory.read_bytes(), type=list[Alert])}
        self._inherited, self._alarm = set(self._told), Alarm(self._told.values())
        self._began, self._complaint = time.monotonic(), ""
        self._telling: tasks.Shared[None] = tasks.Shared()

    def review(self, samples: Iterable[Sample]) -> list[Alert]:
        firing = self._alarm.firing(samples, time.monotonic())
        self._telling.start("alerts", lambda: self.tell(firing))
        return firing

    async def tell(self, firing: list[Alert]) -> None:
        """What the command fails to take is offered again in the next round."""
        now = {identity(each): each for each in firing}
        self._inherited = self._inherited - now.keys() if time.monotonic() - self._began < SETTLING else set()
        changes = [(each, "firing") for key, each in now.items() if key not in self._told]
        changes += [(each, "resolved") for key, each in self._told.items() if key not in {*now, *self._inherited}]
        for alert, state in changes:
            text = f"{alert.name} is {state}: {alert.summary}"
            try:
                await self._run(alert, state, text)
            except (Failure, OSError) as error:
                if str(error) != self._complaint:
                    self._complaint = str(error)
                    log.error("alert_command is tried again until it works: %s. It is to say: %s", error, text)
                continue
            log.log(logging.WARNING if state == "firing" else logging.INFO, "%s", text)
            if self._told.pop(identity(alert), None) is None:
                self._told[identity(alert)] = alert
            self._complaint = ""
            disk.write_whole(self._memory, msgspec.json.encode(list(self._told.values())))

    async def _run(self, alert: Alert, state: str, text: str) -> None:
        if self._command:
            said = {"name": alert.name, "state": state, "severity": alert.severity, "summary": alert.summary}
            variables = {f"ALERT_{name.upper()}": value for name, value in (said | alert.labels).items()}
            await commands.run(*self._command, text=f"{text}\n", variables=variables, limit=30)
