"""Reports a Prolog or Epilog that was killed, since Slurm drains the node for it."""

import time

from checkpoint_pool.adapters import processes
from checkpoint_pool.model import places
from checkpoint_pool.rpc.client import Peer
from checkpoint_pool.rpc.controller_calls import HookKilled

PERIOD = 5
PATIENCE = 120
"""For so long, a controller that answers may find that Slurm has not drained the node yet."""


class KilledHooks:
    def __init__(self, node: str, controller: Peer) -> None:
        self._node, self._controller = node, controller
        self._told: dict[str, float] = {}

    async def step(self) -> float:
        """Each hook has a file named HOOK.JOB.PID while it runs."""
        for mark in places.HOOKS.iterdir():
            hook, job, pid = mark.name.split(".")
            if processes.is_exiting(int(pid)) and mark.exists():
                age = time.time() - mark.stat().st_mtime
                undone = await self._controller.ask(HookKilled(self._node, hook, int(job), age))
                if undone or time.monotonic() - self._told.setdefault(mark.name, time.monotonic()) > PATIENCE:
                    mark.unlink()
                    self._told.pop(mark.name, None)
        return PERIOD
