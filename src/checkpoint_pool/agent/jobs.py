"""The jobs on this node: Prolog, Epilog, and what jobs and the controller ask about their volumes."""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from checkpoint_pool.adapters import mounts, plugin, tasks
from checkpoint_pool.agent import record as records
from checkpoint_pool.agent.attachment import Attachment
from checkpoint_pool.agent.host import Host
from checkpoint_pool.agent.record import JobFiles, Record
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model import places
from checkpoint_pool.model.hook import HookEnvironment
from checkpoint_pool.model.limits import LONGEST_LABEL
from checkpoint_pool.model.probe import Probe, Stage
from checkpoint_pool.model.series import Series
from checkpoint_pool.model.text import printable
from checkpoint_pool.rpc.agent_calls import Epilog, Prolog, Save, Verified
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.client import patiently
from checkpoint_pool.rpc.controller_calls import Bounce
from checkpoint_pool.rpc.store_calls import Checked, Collect, Grant, Judge

STALE = 600
SLURM_PATIENCE = 5

log = logging.getLogger(__name__)


class Jobs:
    def __init__(self, host: Host) -> None:
        self._host, self._cluster, self._fabric = host, host.cluster, host.fabric
        self.attachments: list[Attachment] = []
        self._locks = tasks.Locks()
        self._visitors: deque[int] = deque(maxlen=1000)
        """The job of each of the last runs."""

    def _add(self, record: Record) -> Attachment:
        self._visitors.append(record.series.claim.job)
        self.attachments.append(Attachment(record, self._host))
        return self.attachments[-1]

    def adopt(self) -> None:
        """Takes over from the agent before this one."""
        mounted = mounts.mounted_under(places.DIRS)
        for record in records.records():
            attachment = self._add(record)
            if record.mounted and record.verdict is None and record.directory in mounted:
                attachment.start(adopted=True)
            else:
                attachment.detach()
        for directory in places.PROBES.iterdir():
            tasks.in_thread(mounts.unmount, directory)

    async def tidy(self) -> float:
        self.attachments = [volume for volume in self.attachments if not volume.is_finished]
        for volume in self.attachments:
            if not volume.in_use:
                volume.detach()
        await self._fabric.drop_strays()
        jobs = {str(volume.record.series.claim.job) for volume in self.attachments}
        for folder in places.JOBS.iterdir():
            if folder.name not in jobs and time.time() - folder.stat().st_mtime > STALE:
                JobFiles(int(folder.name)).clear()
        await self._host.server.drop_strays()
        return 20

    async def prolog(self, call: Prolog, channel: Channel) -> None:
        _require_root(channel)
        hook = HookEnvironment(call.environment)
        claim, files = hook.claim, JobFiles(hook.claim.job)
        async with self._locks(claim.job):
            try:
                pool = hook.options.get("pool", "").strip()
                await self._attach(await patiently(15)(self._collect, pool, hook))
            except (Failure, OSError) as error:
                cause = printable(str(error))
                log.warning("job %s: %s", claim.label, cause)
                files.clear()
                files.put("refused", cause, claim.uid)
                # If this fails too, the hook requeues the job itself.
                bounce = Bounce(claim, self._fabric.node, cause, await plugin.is_current())
                files.put("refused", await self._cluster.controller.insist(bounce), claim.uid)

    def _is_mounted(self, series: Series) -> bool:
        same = (
            each
            for each in self.attachments
            if (each.record.series.key, each.record.series.epoch) == (series.key, series.epoch)
        )
        return any(each.record.mounted and each.in_use for each in same)

    async def _collect(self, pool: str, hook: HookEnvironment) -> Grant:
        """From whichever store is the series' home. One that is silent does not hold that up."""
        node = self._host.name
        asking = [
            asyncio.ensure_future(each.ask(Collect(hook.claim.identity, node, hook.restarts)))
            for each in self._cluster.stores_of(pool).values()
        ]
        problem: Failure = Refused(f"pool {pool} has no volume for this job on {node}")
        try:
            for reply in asyncio.as_completed(asking):
                try:
                    grant = await reply
                except Failure as failure:
                    problem = failure
                    continue
                if (
                    grant
                    and grant.series.run
                    and (node not in grant.series.run.hosts or self._is_mounted(grant.series))
                ):
                    return grant
                if grant:
                    problem = Refused(
                        f"run {grant.series.epoch} has been on this node before, and may have left a write half done"
                    )
        finally:
            for each in asking:
                each.cancel()
        raise problem

    async def _attach(self, grant: Grant) -> None:
        series = grant.series
        if self._is_mounted(series):
            return
        for earlier in [each for each in self.attachments if each.record.series.key == series.key]:
            if (earlier.record.series.epoch, earlier.record.series.term) == (series.epoch, series.term):
                raise Failure(f"run {series.epoch} has been on this node before")
            await earlier.abandon()
        record = Record(
            series=series,
            node=self._host.name,
            export=grant.export,
            peers=grant.peers,
            shape=grant.shape,
            since=time.time(),
        )
        record.files.clear()
        record.write()
        attachment = self._add(record)
        try:
            await attachment.attach()
        except BaseException:
            await attachment.abandon()
            raise
        greeting = list(grant.greeting)
        if not attachment.is_watched:
            greeting.append(
                "this node cannot watch writes (it needs Linux 5.9), so only `sckpt save` makes checkpoints"
            )
        self._hand_over(record, greeting)
        record.mounted = True
        record.write()

    def _hand_over(self, record: Record, greeting: list[str]) -> None:
        series, owner = record.series, record.series.claim.uid
        variables = {"CHECKPOINT_DIR": str(record.directory), "CHECKPOINT_RESTORED": record.run.restored_ref}
        if record.ranked:
            variables["CHECKPOINT_PEERS"] = str(record.peer_directory) if record.peers else ""
        variables |= {f"APPTAINERENV_{name}": value for name, value in variables.items()}
        variables["SCKPT_JOB"] = str(series.claim.job)
        if record.leads:
            record.files.put("greeting", "".join(f"checkpoint-pool: {printable(line)}\n" for line in greeting), owner)
        # Only a node that was given a volume of the checkpoint has something to check.
        if series.options.verify and record.export and record.export.sample:
            record.files.put("verify", series.options.verify, owner)
        record.files.put("environment", "".join(f"{name}\0{value}\0" for name, value in variables.items()), owner)

    async def epilog(self, call: Epilog, channel: Channel) -> None:
        _require_root(channel)
        async with self._locks(call.job):
            if await self._may_be_overtaken(call.job):
                return log.info("job %s: an Epilog is ignored, since it may be an earlier run's", call.job)
            for volume in [each for each in self.attachments if each.record.series.claim.job == call.job]:
                await self._finish(volume)
            JobFiles(call.job).clear()

    async def _may_be_overtaken(self, job: int) -> bool:
        """An Epilog names no run. If the right one is ignored, the controller ends the run."""
        live = [each for each in self.attachments if each.record.series.claim.job == job and each.in_use]
        if not live or JobFiles(job).exit_status() is not None:
            return False
        restarts = live[-1].record.run.restarts
        # Most Epilogs must not cost slurmctld a question.
        if self._visitors.count(job) < 2 and not (restarts and time.monotonic() - live[-1].began < STALE):
            return False
        with suppress(Failure, TimeoutError):
            async with asyncio.timeout(SLURM_PATIENCE):
                label = await self._host.slurm.running_on(job, self._host.name)
                found = await self._host.slurm.job(label) if label else None
            return found is not None and found.restarts == restarts
        return True

    async def _finish(self, volume: Attachment) -> None:
        """The node goes back into service without waiting for a store that is out of reach."""
        reporting = volume.detach()
        while not (reporting.done() or volume.released.is_set()) and volume.is_reachable():
            await asyncio.wait([reporting], timeout=0.2)
        await asyncio.wait([reporting], timeout=3)

    def _volume_at(self, directory: str, channel: Channel) -> Attachment:
        uid = channel.credentials()[1]
        for volume in reversed(self.attachments):
            if volume.record.directory == Path(directory) and uid in (0, volume.record.series.claim.uid):
                return volume
        raise Refused(
            f"$CHECKPOINT_DIR ({printable(directory)[:200]}) is no volume of yours on this host. "
            "Save from inside the job, with the variable as it was, or use `sckpt save JOB`"
        )

    async def save(self, call: Save, channel: Channel) -> str:
        volume = self._volume_at(call.directory, channel)
        series = volume.record.series
        checkpoint = await volume.save(checked_label(call.label))
        if call.wait:
            await self._cluster.store(series.home).insist(Checked(series.key, checkpoint.number))
        return checkpoint.ref(series)

    async def verified(self, call: Verified, channel: Channel) -> None:
        record = self._volume_at(call.directory, channel).record
        series, error = record.series, printable(call.error)[:300]
        assert series.run
        if not record.files.has("verify"):
            return
        probe = Probe(self._fabric.node, series.home, (Stage("application", call.seconds, error),))
        cause = f"{series.run.restored_ref} failed --checkpoint-verify ({error})"
        if error:
            record.files.put("refused", f"{cause}. The next run starts from an older checkpoint", series.claim.uid)
        record.files.drop("verify")
        with suppress(Failure):  # Then the next run makes the check again.
            await self._cluster.store(series.home).insist(Judge(series.key, series.epoch, probe))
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
