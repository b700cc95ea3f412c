"""The jobs on this node: Prolog, Epilog, and what jobs and the controller ask about their volumes."""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path

from checkpoint_pool.adapters import mounts, tasks
from checkpoint_pool.adapters.nvme import is_reachable
from checkpoint_pool.adapters.slurm import Slurm
from checkpoint_pool.agent import record as records
from checkpoint_pool.agent.fabric import Fabric
from checkpoint_pool.agent.record import JobFiles, Record
from checkpoint_pool.agent.volume import Volume
from checkpoint_pool.config import Config
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model import places
from checkpoint_pool.model.hook import HookEnvironment
from checkpoint_pool.model.probe import Probe, Stage
from checkpoint_pool.model.text import printable
from checkpoint_pool.rpc.agent_calls import Epilog, Prolog, Save, Verified
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.client import Cluster
from checkpoint_pool.rpc.controller_calls import Bounce
from checkpoint_pool.rpc.store_calls import Checked, Collect, Grant, Judge, Note
from checkpoint_pool.rules import placement

LONGEST_LABEL = 200
STALE = 600

log = logging.getLogger(__name__)


class Jobs:
    def __init__(self, config: Config, cluster: Cluster, fabric: Fabric, slurm: Slurm) -> None:
        self._config, self._cluster, self._fabric, self._slurm = config, cluster, fabric, slurm
        self.volumes: list[Volume] = []
        self._locks = tasks.Locks()

    def _add(self, record: Record) -> Volume:
        store = self._cluster.stores[record.export.store]
        self.volumes.append(Volume(record, self._config, self._fabric, store, self._slurm))
        return self.volumes[-1]

    def adopt(self) -> None:
        """Takes over from the agent before this one."""
        mounted = mounts.mounted_under(places.DIRS)
        for record in records.records():
            volume = self._add(record)
            if record.mounted and record.verdict is None and record.directory in mounted:
                volume.start(adopted=True)
            else:
                volume.detach()
        for directory in places.PROBES.iterdir():
            tasks.in_thread(mounts.unmount, directory)

    async def tidy(self) -> float:
        self.volumes = [volume for volume in self.volumes if not volume.is_finished]
        for volume in self.volumes:
            if not volume.in_use:
                volume.detach()
        await self._fabric.drop_strays()
        jobs = {str(volume.record.series.claim.job) for volume in self.volumes}
        for folder in places.JOBS.iterdir():
            if folder.name not in jobs and time.time() - folder.stat().st_mtime > STALE:
                JobFiles(int(folder.name)).clear()
        return 20

    async def prolog(self, call: Prolog, channel: Channel) -> None:
        _require_root(channel)
        hook = HookEnvironment(call.environment)
        claim, files = hook.claim, JobFiles(hook.claim.job)
        async with self._locks(claim.job):
            try:
                store = self._cluster.store_of(hook.options.get("pool", "").strip())
                grant = await store.insist(Collect(claim.identity, self._fabric.node))
                await self._attach(grant)
            except (Failure, OSError) as error:
                cause = printable(str(error))
                log.warning("job %s: %s", claim.label, cause)
                files.clear()
                files.put("refused", cause, claim.uid)
                # If this fails too, the hook requeues the job itself.
                files.put(
                    "refused", await self._cluster.controller.insist(Bounce(claim, self._fabric.node, cause)), claim.uid
                )

    async def _attach(self, grant: Grant) -> None:
        series, store = grant.series, self._cluster.stores[grant.export.store]
        same = [each for each in self.volumes if each.record.export.name == grant.export.name]
        if any(each.record.mounted and each.in_use for each in same):
            return
        if same or (series.run and series.run.attached):
            raise Failure(f"run {series.epoch} has been on this node before, and may have left a write half done")
        for earlier in [each for each in self.volumes if each.record.series.key == series.key]:
            await earlier.abandon()
        record = Record(series=series, export=grant.export, shape=grant.shape, since=time.time())
        record.files.clear()
        record.write()
        volume = self._add(record)
        try:
            probe = await self._fabric.bring_up(grant.export, record.directory, mounts.mount)
            if probe.failed or probe.dead_fabrics:
                finding = placement.finding(probe, self._config.contacts)
                await store.insist(Note(series.key, series.epoch, "probe", finding, probe=probe))
                if probe.failed:
                    raise Failure(finding)
            await volume.start()
            await volume.report_addresses()
        except BaseException:
            await volume.abandon()
            raise
        greeting = list(grant.greeting)
        if not volume.is_watched:
            greeting.append(
                "this node cannot watch writes (it needs Linux 5.9), so only `sckpt save` makes checkpoints"
            )
        self._hand_over(record, greeting)
        record.mounted = True
        record.write()

    def _hand_over(self, record: Record, greeting: list[str]) -> None:
        series, owner = record.series, record.series.claim.uid
        assert series.run
        variables = {"CHECKPOINT_DIR": str(record.directory), "CHECKPOINT_RESTORED": series.run.restored_ref}
        variables |= {f"APPTAINERENV_{name}": value for name, value in variables.items()}
        variables["SCKPT_JOB"] = str(series.claim.job)
        record.files.put("greeting", "".join(f"checkpoint-pool: {printable(line)}\n" for line in greeting), owner)
        if series.options.verify and series.run.restored_ref:
            record.files.put("verify", series.options.verify, owner)
        record.files.put("environment", "".join(f"{name}\0{value}\0" for name, value in variables.items()), owner)

    async def epilog(self, call: Epilog, channel: Channel) -> None:
        _require_root(channel)
        async with self._locks(call.job):
            for volume in [each for each in self.volumes if each.record.series.claim.job == call.job]:
                await self._finish(volume)
            JobFiles(call.job).clear()

    async def _finish(self, volume: Volume) -> None:
        """The node goes back into service without waiting for a store that is out of reach."""
        reporting = volume.detach()
        while not (reporting.done() or volume.detached.is_set()) and is_reachable(volume.record.export.name):
            await asyncio.wait([reporting], timeout=0.2)
        await asyncio.wait([reporting], timeout=3)

    def _volume_at(self, directory: str, channel: Channel) -> Volume:
        uid = channel.credentials()[1]
        for volume in reversed(self.volumes):
            if volume.record.directory == Path(directory) and uid in (0, volume.record.series.claim.uid):
                return volume
        raise Refused(
            f"$CHECKPOINT_DIR ({printable(directory)[:200]}) is no volume of yours on this host. "
            "Save from inside the job, with the variable as it was, or use `sckpt save JOB`"
        )

    async def save(self, call: Save, channel: Channel) -> str:
        volume = self._volume_at(call.directory, channel)
        series = volume.record.series
        checkpoint = await (await volume.saver()).save(checked_label(call.label))
        if call.wait:
            store = self._cluster.stores[volume.record.export.store]
            await store.insist(Checked(series.key, checkpoint.number))
        return checkpoint.ref(series)

    async def verified(self, call: Verified, channel: Channel) -> None:
        record = self._volume_at(call.directory, channel).record
        series, error = record.series, printable(call.error)[:300]
        assert series.run
        if not record.files.has("verify"):
            return
        probe = Probe(self._fabric.node, record.export.store, (Stage("application", call.seconds, error),))
        cause = f"{series.run.restored_ref} failed --checkpoint-verify ({error})"
        if error:
            record.files.put("refused", f"{cause}. The next run starts from an older checkpoint", series.claim.uid)
        record.files.drop("verify")
        with suppress(Failure):  # Then the next run makes the check again.
            await self._cluster.stores[record.export.store].insist(Judge(series.key, series.epoch, probe))
        if error:
            with suppress(Failure):
                await self._cluster.controller.insist(Bounce(series.claim, self._fabric.node, cause))


def checked_label(label: str) -> str:
    if len(label) > LONGEST_LABEL:
        raise Refused(f"the label has {len(label)} characters: shorten it to {LONGEST_LABEL}")
    return label


def _require_root(channel: Channel) -> None:
    if channel.credentials()[1] != 0:
        raise Refused("only Slurm's hooks may ask that")
