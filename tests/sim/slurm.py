"""Slurm's queue, and the adapter through which the services see it."""

import asyncio
import itertools
from dataclasses import dataclass, field
from types import SimpleNamespace

from checkpoint_pool.errors import Refused, Unavailable
from checkpoint_pool.model import slurm as model
from checkpoint_pool.model.series import Terms
from sim.clock import dice, pause
from sim.hosts import effect, here, hosts, log, wall_clock
from sim.network import has_path

REQUEUE_DELAY = 121
UID = 1000

queue = {}
down = {}
"""For each compute node, whether Slurm has it down."""
weather = SimpleNamespace(trouble=0.0, slowness=0)
_tokens = itertools.count(0xA0)


def now():
    return int(wall_clock(hosts["head"]))


async def _lag(usual):
    await (asyncio.sleep(dice.random() * weather.slowness) if weather.slowness else pause(usual))


@dataclass
class Job:
    label: str
    width: int
    options: dict
    script: object
    submitted: int = field(default_factory=now)
    token: str = field(default_factory=lambda: f"{next(_tokens):x}")
    eligible: int = 0
    state: str = "PENDING"
    outcome: str = ""
    """The state beneath COMPLETING."""
    restarts: int = 0
    held: str = ""
    """Slurm's word for the hold."""
    nodes: tuple = ()
    excluded: tuple = ()
    favourites: tuple = ()
    """The nodes that it gets if it can."""
    overtakes: float = 0
    """By how many seconds its next Epilog is late. Slurm does not wait, as if the node were set down and resumed."""
    admin_comment: str = ""
    comment: str = ""

    def end(self, outcome):
        log.info("job %s: %s", self.label, outcome)
        if self.state == "RUNNING":
            self.state = "COMPLETING"
        if self.state == "COMPLETING":
            self.outcome = outcome
        else:
            self.state = outcome

    def requeue(self):
        if "PENDING" not in (self.state, self.outcome):
            self.restarts, self.submitted = self.restarts + 1, now()
            self.eligible = self.submitted + REQUEUE_DELAY
            self.end("PENDING")

    def listed(self):
        return model.Job(
            label=self.label,
            uid=UID,
            state=self.state,
            submitted=self.submitted,
            restarts=self.restarts,
            reason=self.held,
            priority=int(not self.held),
            partitions=("main",),
            eligible=self.eligible or self.submitted,
            admin_comment=self.admin_comment,
            comment=self.comment,
        )


def forget_everything():
    log.info("Slurm loses its state")
    for job in queue.values():
        job.end("CANCELLED")
    queue.clear()


class Client:
    async def _reach(self):
        await _lag(0.03)
        if not has_path(here(), hosts["head"], "mgmt") or dice.random() < weather.trouble:
            raise Unavailable("Unable to contact slurm controller")

    async def _change(self, label, change):
        await self._reach()
        if label not in queue:
            raise Unavailable("Invalid job id specified")
        with effect("slurm"):
            change(queue[label])
        await self._reach()

    async def settings(self):
        return {"MailProg": "mail"}

    async def slurm_uid(self):
        return 0

    async def requeue_delay(self):
        return REQUEUE_DELAY

    async def jobs(self, labels=None):
        await self._reach()
        found = {label: job.listed() for label, job in queue.items() if labels is None or label in labels}
        await _lag(0.02)
        return found

    async def job(self, label):
        return (await self.jobs([label])).get(label)

    async def running_on(self, job, node):
        await self._reach()
        found = queue.get(str(job))
        return found.label if found and found.state == "RUNNING" and node in found.nodes else None

    async def needs(self, label):
        await self._reach()
        if label not in queue or queue[label].listed().finished:
            raise Unavailable(f"job {label} has left the queue")
        return model.Needs(terms=Terms(), excluded=queue[label].excluded, arguments=(str(queue[label].width),))

    async def nodes(self):
        await self._reach()
        return {
            name: model.Node(name=name, partitions=("main",), state="down" if dead else "mixed", address=name, port=1)
            for name, dead in down.items()
        }

    async def would_start(self, user, partitions, needs):
        await self._reach()
        if len(down.keys() - set(needs.excluded)) < int(needs.arguments[0]):
            raise Refused("Requested node configuration is not available")
        return now()

    async def update(self, label, **fields):
        def change(job):
            if job.listed().finished or (job.state != "PENDING" and {"ExcNodeList", "StartTime"} & fields.keys()):
                raise Unavailable("Job is no longer pending execution")
            job.admin_comment = fields.pop("AdminComment", job.admin_comment)
            job.comment = fields.pop("Comment", job.comment)
            if "ExcNodeList" in fields:
                job.excluded = tuple(filter(None, fields.pop("ExcNodeList").split(",")))
            if fields.pop("StartTime", None):
                job.eligible = now()
            assert not fields

        await self._change(label, change)

    async def update_terms(self, label, old, new, **fields):
        await self.update(label, **fields)

    async def requeue(self, label):
        await self._change(label, Job.requeue)

    async def hold(self, label):
        await self._change(label, lambda job: setattr(job, "held", "JobHeldUser"))

    async def release(self, label):
        await self._change(label, lambda job: setattr(job, "held", ""))

    async def cancel(self, label):
        await self._change(label, lambda job: job.end("CANCELLED"))

    async def signal(self, label, name, batch):
        await self._change(label, lambda job: log.info("job %s is sent SIG%s", label, name))

    async def write_to_job(self, job, text):
        await self._reach()

    async def mark_down(self, node, reason):
        await self._reach()
        with effect("slurm"):
            down[node] = True
