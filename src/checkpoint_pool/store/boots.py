"""What becomes of live runs when the storage server stops and starts."""

import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from checkpoint_pool.adapters import mounts, tasks
from checkpoint_pool.adapters.lvm import Urgency
from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.rpc.client import patiently
from checkpoint_pool.store.state import State

LATE_DEVICES = 60
_CLEAN = "clean shutdown"


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


async def restore_exports(state: State) -> None:
    """A store that lost power has lost writes that it acknowledged, and no node will send them again."""
    exports, deadline = state.exports, time.monotonic() + LATE_DEVICES
    # A pool on an appliance's namespaces appears some time after the network does.
    for name in {each.pool for each in exports.records.values() if each.boot == _CLEAN} & state.pools.keys():
        with suppress(Unavailable):
            await patiently(deadline - time.monotonic())(state.pool(name).require_working)
    for name, export in list(exports.records.items()):
        try:
            if export.boot not in (exports.boot, _CLEAN):
                raise Failure("it lost power")
            exports.record(replace(export, boot=exports.boot))
            await exports.define(name, await state.pool(export.pool).activate(name, Urgency.START))
        except Failure as failure:
            await exports.give_up(name, export.broken or str(failure), export.stopped)
    for name in set(exports.target.exports()) - exports.records.keys():
        await exports.withdraw(name)
    await exports.publish()


async def shut_down(state: State) -> None:
    """Nodes hold their I/O until the exports are back."""
    serving = [each for each in state.exports.records.values() if state.exports.is_open(each.volume)]
    await state.exports.close_all()
    for export in serving:
        await tasks.in_thread(mounts.flush_device, state.pool(export.pool).group.device(export.volume))
        state.exports.record(replace(export, boot=_CLEAN))
