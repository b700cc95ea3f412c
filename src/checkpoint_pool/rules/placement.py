"""Where a requeued job may run, and which nodes are asked to prove it."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from checkpoint_pool.config import Alternate, Contacts, Pool
from checkpoint_pool.model.options import Options
from checkpoint_pool.model.probe import Probe
from checkpoint_pool.model.series import Detour, Terms
from checkpoint_pool.model.slurm import Job, Needs, Node

PROBED_AT_ONCE = 3
MOST_PROBED = 12
"""Nodes of each partition, in one recovery."""


def home(job: Job, detour: Detour) -> tuple[str, ...]:
    """The partitions that the job's owner chose."""
    if detour.home and set(job.partitions) <= {*detour.partitions, *detour.home}:
        return detour.home
    return tuple(name for name in job.partitions if name not in detour.partitions) or job.partitions


def own_needs(asked: Needs, detour: Detour) -> Needs:
    """The job's request without what recovery has changed in it."""
    excluded = tuple(node for node in asked.excluded if node not in detour.excluded)
    return replace(asked, terms=detour.terms or asked.terms, excluded=excluded)


def alternates(options: Options, pool: Pool, own: Sequence[str]) -> list[Alternate]:
    """In order. A partition that the owner named gets the terms that the administrator gave it."""
    offered = [each for name in own for each in pool.alternates.get(name, ())]
    if options.partitions is not None:
        known = offered + [each for others in pool.alternates.values() for each in others]
        offered = [
            next((each for each in known if each.partition == name), Alternate(name)) for name in options.partitions
        ]
    offered = [each for each in offered if not pool.partitions or each.partition in pool.partitions]
    unique = {each.partition: each for each in reversed(offered) if each.partition not in own}
    return [each for each in dict.fromkeys(offered) if unique.get(each.partition) == each]


def as_far_as_needed(starts: Mapping[Alternate, float], soon: float) -> list[Alternate]:
    """Slurm picks among a job's partitions by its own priorities, so order is kept by leaving the later ones out."""
    needed = []
    for alternate, start in starts.items():
        needed.append(alternate)
        if start <= soon:
            break
    return needed


def terms_on(alternate: Alternate, own: Terms) -> Terms:
    gres = own.gres
    if gres and alternate.gres_type:
        gres = re.sub(r"\bgpu\b(?::(?![0-9]+(?:[,(]|$))[^:,]+)?", lambda _: f"gpu:{alternate.gres_type}", gres)
    minutes = own.minutes
    if alternate.time_limit:
        minutes = min(minutes or alternate.time_limit, -(-alternate.time_limit // 60))
    return Terms(
        qos=alternate.qos or own.qos,
        gres=gres,
        constraint=alternate.constraint or own.constraint,
        minutes=minutes,
        reservation=alternate.reservation or own.reservation,
    )


def candidates(nodes: Iterable[Node], partition: str, excluded: Collection[str], suspects: Sequence[str]) -> list[str]:
    """The nodes to probe: those that gave trouble before, then those where the job is likeliest to start."""
    usable = [node for node in nodes if partition in node.partitions and node.usable]
    usable.sort(key=lambda node: -node.idle_cpus)
    names = [node.name for node in usable if node.name not in excluded]
    again = [name for name in suspects if name in names][: MOST_PROBED // 2]
    return (again + [name for name in names if name not in again])[:MOST_PROBED]


def finding(probe: Probe, contacts: Contacts) -> str:
    failed = probe.failed
    if failed is None:
        seconds = sum(stage.seconds for stage in probe.stages)
        text = f"{probe.node} can read from {probe.store} ({seconds:.1f} s)"
        if probe.dead_fabrics:
            text += f", but not on fabric {' or '.join(probe.dead_fabrics)}: tell {contacts.network}"
        return text
    mender = {"resolve": contacts.network, "connect": contacts.network, "application": "the job's owner"}
    return (
        f"{probe.node} failed at stage {failed.name} with {probe.store}: {failed.error}. "
        f"This is for {mender.get(failed.name, contacts.storage)} to mend"
    )
