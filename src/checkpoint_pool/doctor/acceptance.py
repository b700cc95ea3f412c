"""Runs fio in a job of its own, on a real volume."""

import asyncio
import json
import time
from pathlib import Path

from msgspec import Struct

from checkpoint_pool.adapters.output import reading
from checkpoint_pool.drill.exercise import Drill, story_of
from checkpoint_pool.errors import Failure
from checkpoint_pool.model import places
from checkpoint_pool.model.checkup import Finding
from checkpoint_pool.model.reports import Story
from checkpoint_pool.model.units import show_time
from checkpoint_pool.rules import jobs
from checkpoint_pool.rules.acceptance import Speed, shortfalls


class Measurement(Struct, kw_only=True):
    pool: str
    job: str = ""
    node: str = ""
    store: str = ""
    speed: Speed | None = None
    findings: list[Finding] = []


async def measure(drill: Drill, pool: str, size: int) -> Measurement:
    result, partitions = Measurement(pool=pool), drill.config.pool(pool).partitions
    script = "#!/usr/bin/env python3\n" + Path(__file__).with_name("workload.py").read_text()
    script += f"main({str(places.LIBRARY / 'python')!r}, {size})\n"
    options = [
        *("--job-name=sckpt-doctor", "--output=/dev/null", "--nodes=1", f"--time={drill.limit // 60 + 1}"),
        *(f"--checkpoint-pool={pool}", "--checkpoint-expire=1d", "--checkpoint-when=request"),
        *([f"--partition={','.join(partitions)}"] if partitions else []),
        *drill.options,
    ]
    try:
        result.job = await drill.slurm.submit(drill.user, options, script)
        story, label = await _report(drill, result.job)
        result.node, result.store = story.runs[-1].node, story.series.store
        if not label.startswith("["):
            raise Failure(label)
        with reading("fio"):
            result.speed = Speed(*map(float, json.loads(label)))
        fix = "Compare with fio on the store's own devices, and look at the fabric's speed and load"
        result.findings = [
            Finding("fio", f"pool {pool} is too slow: {each}", fix, (result.node, result.store))
            for each in shortfalls(result.speed, drill.config.acceptance)
        ]
    except Failure as failure:
        fix = (
            "The node needs fio with libaio, and the job must be able to run: give --user, or sbatch's options after --"
        )
        result.findings = [Finding("fio", f"pool {pool} was not measured: {failure}", fix)]
    finally:
        await drill.clean_up(result.job)
    return result


async def _report(drill: Drill, label: str) -> tuple[Story, str]:
    deadline = time.monotonic() + drill.limit
    while True:
        job, story = await drill.slurm.job(label), await story_of(label)
        for each in story.checkpoints if story else ():
            if story and each.label:
                return story, each.label
        if job is None or job.finished:
            raise Failure(f"job {label} ended as {job.state if job else 'unknown'}, with no result")
        if jobs.held_by_us(job):
            raise Failure(f"job {label} is held: {jobs.hold_cause(job)}")
        if time.monotonic() > deadline:
            raise Failure(f"job {label} did not finish in {show_time(drill.limit)}: {job.state}, {job.reason}")
        await asyncio.sleep(1)
