"""Undoes what Slurm does when a node's hook is killed: it drains the node, and after a Prolog, holds the job."""

import logging
import time

from checkpoint_pool.controller.world import World
from checkpoint_pool.model import places
from checkpoint_pool.rpc.controller_calls import HookKilled

CLOCK_SLACK = 2
LONGEST_HOOK = 1000
SLOWEST_CALL = 65
"""By then the agent has given up on the call, and asks again whatever the reply."""

log = logging.getLogger(__name__)


class Drains:
    def __init__(self, world: World) -> None:
        self._world, self._slurm = world, world.slurm

    async def hook_killed(self, call: HookKilled) -> bool:
        began = time.time() - call.age
        ours = str(places.LIBRARY / "hooks" / call.hook.lower())
        hooks = [
            value.strip() for name, value in (await self._slurm.settings()).items() if name.split("[")[0] == call.hook
        ]
        # In a chain it was the site's hook that failed. Epilogs after ours were skipped, and may be needed.
        if ours not in (hooks if call.hook == "Prolog" else hooks[-1:]):
            return True
        reason, drained = await self._slurm.drain_of(call.node)
        if call.hook == "Prolog" and not await self._release(call.job):
            return False
        if reason != f"{call.hook} error" or drained - began > LONGEST_HOOK:
            return bool(reason)
        # A drain keeps its first time, so one that a site's hook has caused before is told from ours.
        # Ours seems older too, by as long as the call took to arrive, and then the agent is to ask again.
        if began - drained > CLOCK_SLACK:
            return began - drained > SLOWEST_CALL
        # An administrator may have drained the node while the job was released.
        if await self._slurm.drain_of(call.node) != (reason, drained):
            return False
        await self._slurm.undrain(call.node)
        log.warning("%s is back in service: the %s of job %d was killed there", call.node, call.hook, call.job)
        self._world.wake()
        return True

    async def _release(self, job: int) -> bool:
        """False while it is too early. An array's own id lists all its tasks, so there must be no doubt which."""
        listed = (await self._slurm.jobs([str(job)])).values()
        failed = [
            each for each in listed if each.held and each.reason.replace("_", " ") == "launch failed requeued held"
        ]
        if any(each.state == "COMPLETING" for each in listed):
            return False
        if len(failed) == 1:
            await self._slurm.release(failed[0].label)
        return True
