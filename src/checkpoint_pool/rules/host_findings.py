"""What is wrong with one host, and how to mend it."""

from collections.abc import Iterator

from msgspec.structs import replace

from checkpoint_pool.config import Config
from checkpoint_pool.model import places
from checkpoint_pool.model.checkup import Facts, Finding, Hook, Way

_RELOAD = "systemctl reload 'sckpt-*'"
_PACKAGES = {"exportfs": "nfs-utils (Debian: nfs-kernel-server)"}


def of_host(facts: Facts, reference: Facts, config: Config) -> list[Finding]:
    found = [*_sameness(facts, reference), *_equipment(facts), *_slurm(facts), *_nfs(facts)]
    found += filter(None, (_way(each, config) for each in facts.ways))
    return [replace(each, hosts=(facts.host,)) for each in found]


def _sameness(facts: Facts, reference: Facts) -> Iterator[Finding]:
    if facts.release != reference.release:
        problem = f"the release is {facts.release}, and {reference.host} has {reference.release}"
        yield Finding("release", problem, "Install the same one everywhere, and run `sckpt install` again")
    if facts.replaced:
        problem = "the package has changed since the service started"
        yield Finding("release", problem, f"Run: sckpt install {facts.role}; systemctl try-restart 'sckpt-*'")
    if facts.unreadable:
        yield Finding("configuration", facts.unreadable, "Mend it, or the service will not start again")
    elif reference.written and facts.written != reference.written:
        problem = f"{places.CONFIG} differs from that on {reference.host}"
        yield Finding("configuration", problem, f"Make them the same, then run: {_RELOAD}")
    elif facts.written != facts.running:
        yield Finding("configuration", f"{places.CONFIG} has changed since the service read it", f"Run: {_RELOAD}")


def _equipment(facts: Facts) -> Iterator[Finding]:
    for module in facts.missing_modules:
        fix = "Install the running kernel's modules, and see that nothing in /etc/modprobe.d disables it"
        yield Finding("modules", f"the kernel module {module} cannot be loaded", fix)
    for program in facts.missing_programs:
        if program in _PACKAGES:
            problem = f"{program} is missing, so jobs on several nodes cannot share a volume"
            yield Finding("nfs", problem, f"Install {_PACKAGES[program]}")
        else:
            yield Finding("programs", f"{program} is not installed, or not on the PATH", "Install it")
    if facts.multipath_off:
        yield Finding("multipath", "native NVMe multipath is off", "Boot with nvme_core.multipath=Y")
    for address in facts.unassigned:
        problem = f"the store does not have its fabric address {address}"
        yield Finding("path", problem, f"Give it to an interface, or correct `fabrics` in {places.CONFIG}")
    for address in facts.without_rdma:
        yield Finding("path", f"no RDMA device has the address {address}", "Load its driver, or use `transport: tcp`")


def _slurm(facts: Facts) -> Iterator[Finding]:
    install = f"sckpt install {facts.role}"
    if facts.shim:
        yield Finding("shim", facts.shim, f"Run: {install}")
    if facts.plugstack == "":
        yield Finding("plugstack", "plugstack.conf does not list the SPANK plugin", f"Run: {install}")
    if facts.plugstack == "required":
        problem = "the SPANK plugin is `required`, so after an upgrade of Slurm it would stop every job"
        yield Finding("plugstack", problem, "Make it `optional` in plugstack.conf")
    fix = f"Run `{install}`, put the lines that it prints in slurm.conf, and run `scontrol reconfigure`"
    for key in dict.fromkeys(each.key for each in facts.hooks):
        if problem := _hook_problem(key, [each for each in facts.hooks if each.key == key]):
            yield Finding("hooks", problem, fix)


def _hook_problem(key: str, lines: list[Hook]) -> str:
    for each in lines:
        if each.value and not each.exists:
            return f"{key}={each.value} matches no program"
    if not any(each.runs_ours for each in lines):
        return f"no {key} runs the hook of slurm-checkpoint-pool"
    for each in lines if key.endswith("Slurmctld") else ():
        if not each.runs_ours:
            return f"{key}={each.value} is not chained, and may release a job before it has its volume"
    return ""


def _nfs(facts: Facts) -> Iterator[Finding]:
    if {"-4", "-4.0"} & set(facts.nfs.versions):
        problem = "the site's NFS server has version 4.0 off, and jobs on several nodes need it"
        yield Finding("nfs", problem, "Set vers4=y and vers4.0=y under [nfsd] in /etc/nfs.conf, and restart it")
    for root in facts.nfs.roots:
        if root != "/":
            problem = f"the export of {root} with fsid=0 hides the volumes that jobs on several nodes share"
            yield Finding("nfs", problem, "Take fsid=0 off it, and run: exportfs -r")


def _way(way: Way, config: Config) -> Finding | None:
    store, where = config.stores[way.store], f"{way.store} on fabric {way.fabric} ({way.address})"
    ask = f"Ask {config.contacts.network} to"
    match way.fault:
        case "route":
            return Finding("path", f"there is no route to {where}", "Give the host an address on that fabric")
        case "rdma":
            return Finding("path", f"no RDMA device leads to {where}", "Load its driver: `rdma link` must list it")
        case "silent":
            problem = f"{where} does not answer on port {store.port}: {way.detail}"
            return Finding("path", problem, f"{ask} check the link, the route and the firewall")
        case "filtered":
            return Finding("path", f"{where} is silent on port {store.nvme_port}", f"{ask} open that port")
        case "frames":
            problem = f"small frames reach {where}, but those of {min(way.mtu, way.far_mtu)} bytes do not"
            return Finding("mtu", problem, f"{ask} raise the MTU of every switch between, or lower it at both ends")
    if way.far_mtu and way.mtu != way.far_mtu:
        problem = f"the MTU towards {where} is {way.mtu}, and the store's is {way.far_mtu}"
        return Finding("mtu", problem, "Give all hosts on the fabric the same MTU")
    return None
