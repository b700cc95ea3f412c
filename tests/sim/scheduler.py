"""slurmctld and the slurmds: they start and end runs, and call the hooks, though not always once or in time."""

import asyncio
from types import SimpleNamespace

from checkpoint_pool.errors import Failure
from checkpoint_pool.rpc.agent_calls import Epilog, Prolog
from checkpoint_pool.rpc.controller_calls import Start, Wake
from sim import calls
from sim.clock import background, dice, later, loop
from sim.hosts import Process, hosts, log
from sim.network import has_path
from sim.slurm import UID, down, now, queue

SLURMD_TIMEOUT = 25
TICK = 0.5

weather = SimpleNamespace(trouble=0.0)
runs = []


def _answers(node):
    return has_path(hosts["head"], hosts[node], "mgmt")


async def schedule():
    heard = dict.fromkeys(down, 0.0)
    while True:
        await asyncio.sleep(1)
        for node in down:
            if _answers(node) or not hosts["head"].up:
                heard[node] = loop.now
            down[node] = not _answers(node) and (down[node] or loop.now - heard[node] > SLURMD_TIMEOUT)
        for job in queue.values() if hosts["head"].up else ():
            free = [node for node in down if _answers(node) and node not in job.excluded]
            if job.state == "PENDING" and not job.held and job.eligible <= now() and len(free) >= job.width:
                chosen = sorted(dice.sample(free, len(free)), key=lambda node: node not in job.favourites)
                job.state, job.outcome, job.nodes = "RUNNING", "", tuple(sorted(chosen[: job.width]))
                runs.append(background(Run(job).live()))


async def _ask(host, call, limit):
    for _ in range(2):
        try:
            await calls.ask(host, call, limit)
        except Failure as failure:
            log.info("%s: %s", type(call).__name__, failure)
            await asyncio.sleep(1)
            if isinstance(call, Start):
                call = Start({**call.environment, "SCKPT_REPEAT": "1"})
        else:
            return True
    return False


async def _hook(host, call, limit=900):
    """False if no service answered."""
    mishap = dice.choice(["skipped", "repeated", "late"]) if dice.random() < weather.trouble else None
    if mishap:
        log.info("%s on %s is %s", type(call).__name__, host.name, mishap)
    if mishap == "skipped":
        return True
    if mishap == "late":
        await asyncio.sleep(dice.random() * 20)
    hook = Process(host, "hook")
    asking = [hook.run(_ask(host, call, limit)) for _ in range(2 if mishap == "repeated" else 1)]
    while hook.alive and not (await asyncio.wait(asking, timeout=TICK, return_when=asyncio.FIRST_COMPLETED))[0]:
        pass
    return any(each.done() and each.result() for each in asking)


class Run:
    def __init__(self, job):
        self._job, self._restarts, self._nodes = job, job.restarts, job.nodes
        self._boots = {node: hosts[node].boot for node in job.nodes}
        self._script = None
        self._environment = {
            "SLURM_JOB_ID": job.label,
            "SLURM_JOB_UID": str(UID),
            "SLURM_JOB_GID": str(UID),
            "SLURM_JOB_NODELIST": ",".join(job.nodes),
            "SLURM_JOB_PARTITION": "main",
            "SLURM_JOB_RESTART_COUNT": str(job.restarts),
            "SPANK_CHECKPOINT_TOKEN": job.token,
        } | {f"SPANK_CHECKPOINT_{name.upper()}": value for name, value in job.options.items()}

    @property
    def _is_current(self):
        return self._job.state == "RUNNING" and self._job.restarts == self._restarts

    async def live(self):
        job = self._job
        log.info("job %s starts on %s", job.label, ",".join(self._nodes))
        self._prologs = {}
        starting = background(self._start())
        while self._is_current:
            await asyncio.sleep(TICK)
            failed = any(down[node] or (_answers(node) and self._has_rebooted(node)) for node in self._nodes)
            if hosts["head"].up and self._is_current and failed:
                job.requeue()
        background(self._hook(hosts["head"], Wake(), 2))
        late, job.overtakes = job.overtakes, 0
        ending = {node: background(self._end_on(node, late)) for node in self._nodes}
        while not (hosts["head"].up and all(task.done() or down[node] for node, task in ending.items())):  # noqa: ASYNC110
            await asyncio.sleep(TICK)
        job.state, job.outcome = job.outcome, ""
        await asyncio.wait(ending.values())
        starting.cancel()

    async def _hook(self, host, call, limit=900):
        """A job with no pool leaves each hook at once."""
        return not self._job.options or await _hook(host, call, limit)

    def _has_rebooted(self, node):
        return hosts[node].boot != self._boots[node]

    async def _until_heard(self, node):
        while not _answers(node):  # noqa: ASYNC110
            await asyncio.sleep(TICK)

    async def _prolog(self, node):
        await self._until_heard(node)
        log.info("the Prolog of job %s is due on %s", self._job.label, node)
        return self._is_current and await self._hook(hosts[node], Prolog(self._environment))

    async def _start(self):
        served = await self._hook(hosts["head"], Start(self._environment))
        if served and self._is_current:
            self._prologs = {node: background(self._prolog(node)) for node in self._nodes}
            served = all(await asyncio.gather(*map(asyncio.shield, self._prologs.values())))
        await self._until_heard(self._nodes[0])
        if not self._is_current:
            return None
        if not served or any(map(self._has_rebooted, self._nodes)):
            return self._job.requeue()
        self._script = Process(hosts[self._nodes[0]], f"job {self._job.label}", UID)
        status = await asyncio.shield(self._script.run(self._job.script(self._job, [hosts[n] for n in self._nodes])))
        await self._until_heard(self._nodes[0])
        if self._is_current:
            self._job.end("FAILED" if status else "COMPLETED")

    async def _end_on(self, node, late):
        """A node that is cut off goes on with the job, and runs its Epilog when it is heard again."""
        await self._until_heard(node)
        if self._script and node == self._nodes[0]:
            self._script.kill()
        if node in self._prologs:
            await asyncio.wait([self._prologs[node]])
        if late:
            later(late, lambda: background(self._epilog(node)))
        else:
            await self._epilog(node)

    async def _epilog(self, node):
        if not self._has_rebooted(node):
            log.info("the Epilog of job %s runs on %s", self._job.label, node)
            await self._hook(hosts[node], Epilog(int(self._job.label)), 45)
