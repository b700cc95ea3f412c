"""The process that calls pyslurm.

A thread would not do: pyslurm holds the GIL while it waits for slurmctld, and libslurm ends the process
when it dislikes slurm.conf.
"""

import importlib
import sys
from collections.abc import Collection
from typing import Any

import msgspec

from checkpoint_pool.adapters.pyslurm import records
from checkpoint_pool.adapters.pyslurm.messages import Answer, Question

_INVALID_JOB_ID = 2017


def _load_jobs(pyslurm: Any, labels: Collection[str] | None) -> list[Any]:
    """One plain job is asked for alone. `Job.load` gives only the first record of any other kind."""
    if labels and len(labels) == 1 and (label := next(iter(labels))).isdecimal():
        try:
            job = pyslurm.Job.load(int(label))
        except pyslurm.RPCError as error:
            if error.errno == _INVALID_JOB_ID:
                return []
            raise
        if not job.array_id and not job.heterogeneous_id:
            return [job]
    return list(pyslurm.Jobs.load().values())


def _jobs(pyslurm: Any, labels: Collection[str] | None) -> Answer:
    arrays = {label.partition("_")[0] for label in labels or ()}
    jobs, unclear = [], []
    for each in _load_jobs(pyslurm, labels):
        if not records.is_unclear(each):
            jobs += records.jobs(each, labels)
        elif labels is None or str(each.id) in arrays:
            unclear.append(str(each.id))
    return Answer(jobs=tuple(jobs), unclear_arrays=tuple(unclear))


def _ask(pyslurm: Any, question: Question) -> Answer:
    match question.about:
        case "release":
            major, minor = pyslurm.__version__.split(".")[:2]
            return Answer(release=f"{major}.{int(minor):02}")
        case "jobs":
            return _jobs(pyslurm, question.labels)
        case "nodes":
            # `sinfo` lists neither future nodes nor those outside every partition.
            nodes = (records.node(each) for each in pyslurm.Nodes.load().values() if each.name and each.partitions)
            return Answer(nodes=tuple(node for node in nodes if not node.state.startswith("future")))
        case "partitions":
            return Answer(partitions=tuple(each.name for each in pyslurm.Partitions.load().values()))


def _answer(question: Question) -> Answer:
    try:
        pyslurm = importlib.import_module("pyslurm")
    except ImportError as error:
        return Answer(broken=f"pyslurm cannot be imported: {error}")
    try:
        return _ask(pyslurm, question)
    except pyslurm.RPCError as error:
        return Answer(unavailable=f"Slurm did not list its {question.about}: {error}")


def main() -> None:
    for line in sys.stdin.buffer:
        sys.stdout.buffer.write(msgspec.json.encode(_answer(msgspec.json.decode(line, type=Question))) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
