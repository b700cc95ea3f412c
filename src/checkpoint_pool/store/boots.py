"""What becomes of live runs when the storage server stops and starts."""

from pathlib import Path

from checkpoint_pool.adapters import mounts, tasks
from checkpoint_pool.adapters.lvm import Urgency
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.series import Run, Series
from checkpoint_pool.store.state import State

_CLEAN = "clean shutdown"


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _live(state: State) -> list[tuple[Series, Run]]:
    return [(each, each.run) for each in state.catalogue.active() if each.run and each.run.state == "live"]


async def restore_exports(state: State) -> None:
    """A store that lost power has lost writes that it acknowledged, and no node will send them again."""
    wanted = set()
    for series, run in _live(state):
        try:
            if run.boot not in (state.boot, _CLEAN):
                raise Failure("it lost power")
            state.catalogue.change_run(series.key, run.epoch, boot=state.boot)
            for volume in run.volumes:
                device = await state.volumes(series).activate(volume.name, Urgency.START)
                await state.exports.define(volume.name, device, volume.uuid, [volume.node])
                wanted.add(volume.name)
        except Failure as failure:
            state.catalogue.change_run(series.key, run.epoch, state="lost")
            state.catalogue.note(series, "detected", f"{state.name} cannot go on serving run {run.epoch}: {failure}")
    for name in set(state.exports.target.exports()) - wanted:
        await state.exports.withdraw(name)
    await state.exports.publish()


async def shut_down(state: State) -> None:
    """Nodes hold their I/O until the exports are back."""
    await state.exports.withdraw_all()
    for series, run in _live(state):
        for volume in run.volumes:
            await tasks.in_thread(mounts.flush_device, state.volumes(series).group.device(volume.name))
        state.catalogue.change_run(series.key, run.epoch, boot=_CLEAN)
