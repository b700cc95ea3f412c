"""What is wrong with Slurm's settings, the pools and the clocks, and how to mend it."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from checkpoint_pool.config import Config
from checkpoint_pool.model import places
from checkpoint_pool.model.checkup import Finding
from checkpoint_pool.model.load import Load
from checkpoint_pool.model.probe import Probe
from checkpoint_pool.model.slurm import Node
from checkpoint_pool.model.units import show_size, show_time
from checkpoint_pool.rules import capacity, placement

LEAST_UNKILLABLE = 60


def _set(line: str) -> str:
    return f"Set {line} in slurm.conf, and run: scontrol reconfigure"


def of_slurm(settings: Mapping[str, list[str]], partitions: Collection[str], config: Config) -> Iterator[Finding]:
    def last(key: str) -> str:
        return "".join(settings.get(key, [])[-1:])

    flags = [flag for flag in last("prologflags").split(",") if flag]
    if lacking := [flag for flag in ("Alloc", "DeferBatch") if flag.lower() not in map(str.lower, flags)]:
        problem = f"PrologFlags lacks {' and '.join(lacking)}, so a job may start before its volumes are mounted"
        yield Finding("slurm", problem, _set(f"PrologFlags={','.join([*flags, *lacking])}"))
    seconds = last("unkillablesteptimeout").partition(" ")[0]
    if seconds.isdigit() and int(seconds) < LEAST_UNKILLABLE:
        problem = f"UnkillableStepTimeout is {seconds} s, so the loss of a store may drain nodes"
        yield Finding("slurm", problem, _set(f"UnkillableStepTimeout={LEAST_UNKILLABLE}"))
    if last("jobrequeue").lower() in ("0", "no"):
        yield Finding("slurm", "JobRequeue is off, so only jobs with --requeue are recovered", _set("JobRequeue=1"))
    for name, pool in config.pools.items():
        others = (each.partition for alternates in pool.alternates.values() for each in alternates)
        for partition in dict.fromkeys([*pool.partitions, *pool.alternates, *others]):
            if partition not in partitions:
                problem = f"pool {name} names the partition {partition}, which Slurm does not have"
                yield Finding("partitions", problem, f"Correct it in {places.CONFIG}: `sinfo --all` lists them")


def pools_of(node: Node, config: Config) -> list[str]:
    """Those whose jobs may run there."""
    return [
        name
        for name, pool in config.pools.items()
        if not pool.partitions
        or set(node.partitions)
        & {*pool.partitions, *(each.partition for alternates in pool.alternates.values() for each in alternates)}
    ]


def is_expected(node: Node) -> bool:
    """Nobody misses the agent of a node that Slurm knows to be down, or on its way into or out of power saving."""
    return not node.dead and not node.state.endswith(("~", "#", "%", "^"))


def of_share(name: str, store: str, load: Load, config: Config) -> list[Finding]:
    return [Finding(*each, hosts=(store,)) for each in _share(name, store, load, config)]


def _share(name: str, store: str, load: Load, config: Config) -> Iterator[tuple[str, str, str]]:
    pool, thin = config.pool(name), config.thin_pool(name)
    if load.problem:
        yield "pool", load.problem, "Do that on the store, or see there: journalctl -u sckpt-store"
        return
    if load.paused:
        yield "pool", f"pool {name} is paused", f"Run: sckpt pool resume {name}"
    if load.draining:
        fix = f"Take it out of the pool's `stores` when it is empty, or run: sckpt pool resume {name} {store}"
        yield "pool", f"the store is being drained of pool {name}", fix
    extend = f"`vgextend {thin.partition('/')[0]} DEVICE`"
    free = f"and its volume group has {show_size(load.spare)} free"
    if load.data >= min(capacity.GROW_AT, 1 - pool.headroom):
        fix = f"Remove series, or run {extend}" + ("" if pool.grow else f" and `lvextend --size +SIZE {thin}`")
        yield "capacity", f"the data of pool {name} is {load.data:.0%} full, {free}", fix
    if load.metadata >= capacity.GROW_AT:
        fix = f"Run `lvextend --poolmetadatasize +SIZE {thin}`, if need be after {extend}"
        yield "capacity", f"the metadata of pool {name} is {load.metadata:.0%} full, {free}", fix
    if load.volumes and load.promised + pool.size > pool.overcommit * load.capacity:
        problem = f"pool {name} is overcommitted {load.overcommit:.1f} times, so a new job of the usual size waits"
        yield "capacity", problem, "Raise the pool's `overcommit`, lower its `size`, or add devices"


def of_clock(host: str, reference: str, sent: float, theirs: float, received: float, limit: int) -> list[Finding]:
    """The host read its clock at some time between `sent` and `received`."""
    if (skew := max(sent - theirs, theirs - received)) <= limit:
        return []
    problem = f"the clock is {show_time(round(skew))} {'behind' if theirs < sent else 'ahead of'} that of {reference}"
    return [Finding("clock", problem, "Have chrony or another NTP client set both", (host,))]


def of_probe(probe: Probe, config: Config) -> list[Finding]:
    if not (probe.failed or probe.dead_fabrics):
        return []
    problem = placement.finding(replace(probe, node="the node"), config.contacts)
    return [Finding("probe", problem, f"See `journalctl -k` there and on {probe.store}", (probe.node,))]


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """What many hosts have in common is said once."""
    hosts: dict[tuple[str, str, str], set[str]] = {}
    for each in findings:
        hosts.setdefault((each.check, each.problem, each.fix), set()).update(each.hosts)
    return [Finding(*said, tuple(sorted(hosts[said]))) for said in sorted(hosts)]
