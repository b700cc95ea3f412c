"""Starts jobs at a steady rate, runs their hooks, and cuts the power of a rack."""

import asyncio
import time

from sim import calls
from sim.clock import background, dice, later, loop
from sim.hosts import Process, hosts
from sim.slurm import UID, Job, down, queue

from checkpoint_pool.model.hook import HookEnvironment
from checkpoint_pool.rpc.controller_calls import Start, Wake
from scale.slurmctld import busy

NODES_PER_POOL = 100
SLURMD_TIMEOUT = 30
MIN_JOB_AGE = 300


class Workload:
    def __init__(self, agents, seconds):
        """A job lasts `seconds`, and each node gets a new one as often."""
        self._agents, self._nodes, self._seconds = agents, list(agents), seconds
        self._hooks = Process(hosts["head"], "hook")
        self._saved, self._killed = {}, set()
        self.completed = 0
        self.interrupted = {}
        """For each job of the rack, the seconds from Slurm's requeue until its script ran again."""

    async def submit(self, count):
        for number in range(count):
            queue[str(number + 1)] = job = Job(str(number + 1), 1, {}, None, eligible=int(time.time()))
            job.partitions = "main"
        began = loop.now
        for number, job in enumerate(list(queue.values())):
            # Slurm starts jobs in bursts, once a second.
            if (due := began + number * self._seconds // len(self._nodes)) > loop.now:
                await asyncio.sleep(due - loop.now)
            place = number % len(self._nodes)
            job.options = {"POOL": f"pool{place // NODES_PER_POOL}", "TOKEN": f"abc{job.label}"}
            self._start(job, self._nodes[place])

    def _start(self, job, node=None):
        if node is None or not hosts[node].up:
            node = min((each for each in self._nodes if hosts[each].up), key=busy.__getitem__)
        job.state, job.nodes = "RUNNING", (node,)
        busy[node] += 1
        hosts[node].service.run(self._run(job, self._agents[node]))

    async def _run(self, job, agent):
        environment = {
            "SLURM_JOB_ID": job.label,
            "SLURM_JOB_UID": str(UID),
            "SLURM_JOB_GID": str(UID),
            "SLURM_JOB_NODELIST": job.nodes[0],
            "SLURM_JOB_PARTITION": "main",
            "SLURM_JOB_RESTART_COUNT": str(job.restarts),
        } | {f"SPANK_CHECKPOINT_{name}": value for name, value in job.options.items()}
        await self._hooks.run(calls.ask(hosts["head"], Start(environment)))
        assert job.state == "RUNNING", f"job {job.label} was turned back: {job.comment}"
        grant = await agent.prolog(HookEnvironment(environment))
        if job.label in self.interrupted:
            self.interrupted[job.label] = loop.now - job.requeued
        if job.label in self._saved:
            assert agent.read(grant) == self._saved[job.label], f"job {job.label} did not resume from its save"
        before, state = dice.random() * self._seconds, f"{job.label}.{job.restarts}".encode()
        await asyncio.sleep(before)
        await agent.save(grant, state)
        self._saved[job.label] = state
        await asyncio.sleep(self._seconds - before)
        job.end("COMPLETED")
        self._wake()
        await agent.epilog(grant)
        job.state = job.outcome
        busy[job.nodes[0]] -= 1
        self.completed += 1
        later(MIN_JOB_AGE, queue.pop, job.label)

    def _wake(self):
        self._hooks.run(calls.ask(hosts["head"], Wake()))

    async def fail(self, rack):
        # Collecting a killed process's task would run its `finally` blocks.
        self._killed = {task for task in asyncio.all_tasks() if task.process and task.process.host.name in rack}
        for node in rack:
            hosts[node].power_off()
        await asyncio.sleep(SLURMD_TIMEOUT)
        down.update(dict.fromkeys(rack, True))
        for job in queue.values():
            if job.state in ("RUNNING", "COMPLETING") and down[job.nodes[0]]:
                job.requeue()
                job.state, job.outcome, job.requeued = "PENDING", "", loop.now
                self.interrupted[job.label] = None
                self._wake()
                background(self._restart(job))

    async def _restart(self, job):
        while job.held or job.eligible > time.time():  # noqa: ASYNC110 - as Slurm's scheduler does
            await asyncio.sleep(1)
        self._start(job)
