"""Runs a job, takes its own partition away from it, and times its recovery onto an alternate."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from checkpoint_pool.adapters.commands import User
from checkpoint_pool.adapters.output import reading
from checkpoint_pool.adapters.slurm import Slurm
from checkpoint_pool.config import Config
from checkpoint_pool.drill.results import Result, Workload
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model import places
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.model.reports import Story
from checkpoint_pool.model.slurm import Job, Node
from checkpoint_pool.model.units import show_time
from checkpoint_pool.rpc import local
from checkpoint_pool.rpc.user_calls import Remove, Show
from checkpoint_pool.rules import jobs, placement


@dataclass(frozen=True)
class Drill:
    config: Config
    user: User
    limit: int
    """Seconds for each wait."""
    options: Sequence[str]
    """For `sbatch`."""
    slurm: Slurm

    async def run(self, pools: Sequence[str], workloads: Sequence[Workload]) -> AsyncIterator[Result]:
        routes = [
            (pool, partition, alternate.partition)
            for pool in pools
            for partition, alternates in self.config.pool(pool).alternates.items()
            for alternate in alternates
        ]
        if not routes:
            raise Refused(f"there is nothing to drill: give a pool `alternates` in {places.CONFIG}")
        for pool, partition, alternate in routes:
            settings = self.config.pool(pool)
            for workload in workloads:
                nodes = list((await self.slurm.nodes()).values())
                theirs = [node for node in nodes if alternate in node.partitions]
                result = Result(
                    pool=pool,
                    partition=partition,
                    alternate=alternate,
                    workload=workload,
                    free_cpus=sum(node.idle_cpus for node in theirs if node.usable),
                    cpus=sum(node.cpus for node in theirs),
                    shared_store=None if settings.copies > 1 else " or ".join(settings.stores),
                )
                try:
                    await self._exercise(result, nodes)
                except Failure as failure:
                    result.findings.append(str(failure))
                finally:
                    await self.clean_up(result.job)
                yield result

    async def _exercise(self, result: Result, nodes: Sequence[Node]) -> None:
        workload = result.workload
        script = "#!/usr/bin/env python3\n" + Path(__file__).with_name("workload.py").read_text()
        script += f"main({str(places.LIBRARY / 'python')!r}, {workload.files}, {workload.file_size})\n"
        result.job = label = await self.slurm.submit(
            self.user,
            [
                *(
                    "--job-name=sckpt-drill",
                    "--output=/dev/null",
                    "--nodes=1",
                    "--requeue",
                    f"--time={self.limit // 60 + 1}",
                ),
                *(f"--partition={result.partition}", f"--checkpoint-pool={result.pool}", "--checkpoint-expire=1d"),
                *(f"--checkpoint-partitions={result.alternate}", "--checkpoint-when=request", *self.options),
            ],
            script,
        )
        await self._until(result, f"start in {result.partition} and save", lambda _, story: bool(story.series.newest))
        await self.slurm.requeue(label, hold=True)
        await self._until(result, "be requeued", lambda job, _: job.pending)
        own = {node.name for node in nodes if result.partition in node.partitions}
        theirs = {node.name for node in nodes if result.alternate in node.partitions}
        await self.slurm.update(label, ExcNodeList=",".join(sorted(own if theirs - own else own - theirs)))
        await self.slurm.release(label)
        released = time.monotonic()
        await self._until(result, f"resume in {result.alternate}", lambda _, story: _has_resumed(story))
        result.restart = round(time.monotonic() - released, 1)
        story = await self._until(result, "read its files", lambda _, story: bool(story.checkpoints[-1].label))
        with reading("the drill's job"):
            reads = json.loads(story.checkpoints[-1].label)
            result.useful_cold, result.useful_warm = (round(result.restart + reads[at], 2) for at in ("cold", "warm"))
        result.node = story.runs[-1].node
        if result.node in own:
            result.findings.append(f"every node of {result.alternate} is also in {result.partition}")
        result.verdict = "degraded" if result.findings else "ok"

    async def _until(self, result: Result, goal: str, reached: Callable[[Job, Story], bool]) -> Story:
        deadline = time.monotonic() + self.limit
        while True:
            job, story = await self.slurm.job(result.job), await story_of(result.job)
            if story:
                result.probes = list({each.probe.node: each.probe for each in story.events if each.probe}.values())
                troubled = [each for each in result.probes if each.failed or each.dead_fabrics]
                result.findings = [placement.finding(each, self.config.contacts) for each in troubled]
                for skipped in (each.text for each in story.events if each.kind.startswith("skipped")):
                    raise Failure(skipped)
            if job and story and reached(job, story):
                return story
            if job is None or job.finished:
                raise Failure(f"the drill's job did not {goal}: it ended as {job.state if job else 'unknown'}")
            if jobs.held_by_us(job) and jobs.VERIFYING not in (cause := jobs.hold_cause(job) or ""):
                raise Failure(f"the drill's job is held: {cause}")
            if time.monotonic() > deadline:
                raise Failure(f"the drill's job did not {goal} in {show_time(self.limit)}: {job.state}, {job.reason}")
            await asyncio.sleep(0.5)

    async def clean_up(self, label: str) -> None:
        """What cannot be removed now expires in a day."""
        with suppress(Failure):
            if label:
                await self.slurm.cancel(label)
            deadline = time.monotonic() + 60
            while label and (story := await story_of(label)) and time.monotonic() < deadline:
                if story.series.state != "active":
                    await asyncio.to_thread(local.ask, Remove(Ref(label), now=True))
                    return
                await asyncio.sleep(0.5)


def _has_resumed(story: Story) -> bool:
    return any(each.started and each.restored for each in story.recoveries)


async def story_of(label: str) -> Story | None:
    try:
        return await asyncio.to_thread(local.ask, Show(Ref(label)))
    except Refused:
        return None
