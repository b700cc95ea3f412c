"""Undoes what Slurm does when a node's hook is killed: it drains the node, and after a Prolog, holds the job."""

import logging

from checkpoint_pool.controller.world import World
from checkpoint_pool.model import places
from checkpoint_pool.rpc.controller_calls import HookKilled

log = logging.getLogger(__name__)


class Drains:
    def __init__(self, world: World) -> None:
        self._world, self._slurm = world, world.slurm

    async def hook_killed(self, call: HookKilled) -> bool:
        ours = str(places.LIBRARY / "hooks" / call.hook.lower())
        hooks = [
            value.strip() for name, value in (await self._slurm.settings()).items() if name.split("[")[0] == call.hook
        ]
        # In a chain it was the site's hook that failed. Epilogs after ours were skipped, and may be needed.
        if ours not in (hooks if call.hook == "Prolog" else hooks[-1:]):
            return True
        if await self._slurm.drain_reason(call.node) != f"{call.hook} error":
            return False
        for job in (await self._slurm.jobs([str(call.job)])).values():
            if job.state == "COMPLETING" and call.hook == "Prolog":
                return False
            if job.held and job.reason.replace("_", " ") == "launch failed requeued held":
                await self._slurm.release(job.label)
        await self._slurm.undrain(call.node)
        log.warning("%s is back in service: the %s of job %d was killed there", call.node, call.hook, call.job)
        self._world.wake()
        return True
