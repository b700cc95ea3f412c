"""The steps of `sckpt install`."""

from dataclasses import dataclass
from pathlib import Path

import click

from checkpoint_pool.install import hook_files, manual, needs, plugstack, settings, shim, units, wiring
from checkpoint_pool.install.plan import Plan
from checkpoint_pool.install.root import Root
from checkpoint_pool.install.settings import Settings
from checkpoint_pool.model import places

COMMAND = Path("/usr/local/bin/sckpt")
COMPLETION = Path("/usr/local/share/bash-completion/completions/sckpt")
ENROOT_HOOK = Path("/etc/enroot/hooks.d/60-checkpoint-pool.sh")
UDEV_RULES = Path("/etc/udev/rules.d/12-checkpoint-pool.rules")

_COSTLY_FLAGS = {
    "serial": "a job's Prolog waits while another job's volume is mounted",
    "nohold": "salloc returns before the job's volume is mounted",
}


@dataclass(frozen=True)
class Request:
    roles: set[str]
    python: Path
    canary: bool = False
    slurm_conf: Path | None = None


def is_command_ours(root: Root) -> bool:
    """Whether it links into a Python environment, which may be gone, and not to a site's own wrapper."""
    link = root.entry(COMMAND)
    if not link.is_symlink() or link.readlink().name != COMMAND.name:
        return False
    target = COMMAND.parent / link.readlink()
    return not root.at(target).exists() or bool(root.glob(target.parent, "python*"))


async def install(plan: Plan, request: Request, sckpt: click.Command) -> list[str]:
    """Fills the plan, and gives the lines for slurm.conf."""
    roles, root, etc = request.roles, plan.root, places.shipped("etc")
    needs.configuration(plan)
    needs.programs(plan, roles)
    await needs.python(plan, roles, request.python)
    needs.key(plan, roles)

    scontrol = root.require("scontrol") if roles - {"store"} else None
    site = await settings.read(root, request.slurm_conf) if scontrol else Settings()
    wanted = await _join_slurm(plan, request, site, scontrol) if scontrol else {}
    if roles & {"login", "node"}:
        own = request.python.with_name("sckpt")
        if root.at(own).exists() and not root.at("/usr/bin/sckpt").exists():
            plan.link(COMMAND, own, replace=is_command_ours(root))
        plan.write(COMPLETION, (etc / "completion.bash").read_bytes())
    if "node" in roles and root.at(ENROOT_HOOK.parent).is_dir():
        plan.write(ENROOT_HOOK, (etc / "enroot" / ENROOT_HOOK.name).read_bytes(), 0o755)
    if roles & {"node", "store"}:
        plan.write(UDEV_RULES, (etc / "udev" / UDEV_RULES.name).read_bytes())
    for path, page in manual.pages(sckpt, (etc / places.CONFIG.name).read_text()).items():
        plan.write(path, page)
    await units.install(plan, roles, request.python, scontrol, site)
    if wanted:
        _advise(plan, site, wanted)
    return wiring.as_lines(wanted)


async def _join_slurm(plan: Plan, request: Request, site: Settings, scontrol: Path) -> dict[str, list[str]]:
    wired = wiring.wire(site, await settings.release(plan.root, scontrol), request.canary)
    hook_files.place_hooks(plan, wired, site, scontrol, request.python)
    if "node" in request.roles:
        hook_files.place_stubs(plan, wired.stubs)
    with_shim = bool(request.roles & {"login", "node"})
    if with_shim:
        shim.build(plan, scontrol)
    if with_shim or "enable_configless" in site.last("SlurmctldParameters").lower():
        plugstack.enlist(plan, site)
    return wired.lines


def _advise(plan: Plan, site: Settings, wanted: dict[str, list[str]]) -> None:
    if not site.values:
        plan.remarks.append("No slurm.conf was found. If the site has hooks, run this again with --slurm-conf FILE")
    for flag in site.last("PrologFlags").split(","):
        if flag.lower() in _COSTLY_FLAGS:
            plan.remarks.append(f"With PrologFlags={flag}, {_COSTLY_FLAGS[flag.lower()]}")
    if all(site.every(key) == values for key, values in wanted.items()):
        plan.remarks.append("slurm.conf has these lines already:")
        return
    if any(wanted[key][0].startswith(str(places.LIBRARY)) for key in wiring.ON_NODES):
        plan.remarks.append("These lines drain a node that is not installed. If some will not be, use --canary")
    replace = ", in place of all its lines for these keys" if any(map(site.every, wanted)) else ""
    plan.remarks.append(f"Put these lines in slurm.conf on every host{replace}, then run `scontrol reconfigure`:")
