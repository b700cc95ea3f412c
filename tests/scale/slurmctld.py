"""Answers the real Slurm adapter's commands from the simulation's queue, and counts them."""

import asyncio
import time
from collections import Counter

from sim.clock import background
from sim.slurm import UID, down, queue

from checkpoint_pool.adapters import commands, pyslurm
from checkpoint_pool.adapters.commands import CommandFailed
from checkpoint_pool.adapters.slurm import Slurm

COMMAND_SECONDS = 0.02
CPUS = 64

ran = Counter()
"""How many `queries` and `changes`."""
busy = Counter()
"""The jobs on each node."""
spare = set()
"""The nodes that are in the alternate partition too."""

_JOB = {
    "JobArrayID": "{0.label}",
    "UserID": str(UID),
    "State": "{0.state}",
    "SubmitTime": "{0.submitted}",
    "RestartCnt": "{0.restarts}",
    "PriorityLong": "{1}",
    "BatchFlag": "1",
    "Requeue": "1",
    "Partition": "{0.partitions}",
    "EligibleTime": "{0.eligible}",
    "admin_comment": "{0.admin_comment}",
    "Comment": "{0.comment}",
    "NumNodes": "1",
}
_NODE = {"NodeList": "{0}", "PartitionName": "{1}", "StateLong": "{2}", "Port": "1", "CPUsState": "{3}/{4}/0/{5}"}
_UPDATED = {"AdminComment": "admin_comment", "Comment": "comment", "Partition": "partitions", "ExcNodeList": "excluded"}


def _layout(options, cells):
    fields = (each.split(":") for each in options["--Format"].split(","))
    return "".join(cells.get(field, "N/A") + separator for field, separator in fields) + "\n"


def _squeue(options):
    labels = options["--jobs"].split(",") if "--jobs" in options else queue
    jobs = [queue[label] for label in labels if label in queue]
    if "--format" in options:
        return jobs[0].excluded or ""
    row = _layout(options, _JOB).format
    return "".join(row(job, int(not job.held)) for job in jobs)


def _sinfo(options):
    row = _layout(options, _NODE).format
    return "".join(
        row(node, partition, "down" if dead else "mixed", busy[node], CPUS - busy[node], CPUS)
        for node, dead in down.items()
        for partition in ("main", "spare")[: 1 + (node in spare)]
    )


def _show(words):
    if "config" in words:
        return "SlurmUser = root(0)\nMailProg = mail\n"
    return "PartitionName=main State=UP\nPartitionName=spare State=UP\n" if "partition" in words else ""


def _change(words, options):
    job = queue[options.get("JobId", words[-1])]
    if words[0] == "requeue":
        return job.requeue()
    if words[0] in ("uhold", "release"):
        job.held = "JobHeldUser" if words[0] == "uhold" else ""
    if job.state != "PENDING" and options.keys() & {"ExcNodeList", "StartTime", "Partition"}:
        raise CommandFailed("scontrol", "Job is no longer pending execution")
    if "StartTime" in options:
        job.eligible = int(time.time())
    for name in options.keys() & _UPDATED:
        setattr(job, _UPDATED[name], options[name])


async def _answer(program, words):
    await asyncio.sleep(COMMAND_SECONDS)
    options = dict(word.partition("=")[::2] for word in words)
    if program == "scontrol" and "show" not in words:
        ran["changes"] += 1
        return _change(words, options) or ""
    ran["queries"] += 1
    if "--test-only" in words:
        return f"sbatch: Job 1 to start at {int(time.time())}"
    return _show(words) if program == "scontrol" else {"squeue": _squeue, "sinfo": _sinfo}[program](options)


async def _run(program, *words, **_):
    """In a task of the harness, so that the controller is not charged for Slurm's work."""
    return "" if program == "mail" else await background(_answer(program, words))


async def _connect():
    return Slurm()


def install():
    commands.run, commands.find, commands.group_names = _run, str, lambda user: []
    pyslurm.connect = _connect
