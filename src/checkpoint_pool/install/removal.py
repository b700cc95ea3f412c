"""The steps of `sckpt uninstall`."""

import os
import shutil
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from checkpoint_pool.adapters import commands
from checkpoint_pool.errors import Refused
from checkpoint_pool.install import hook_files, manual, plugstack, settings, units, wiring
from checkpoint_pool.install.plan import Plan
from checkpoint_pool.install.roles import COMMAND, COMPLETION, ENROOT_HOOK, UDEV_RULES, is_command_ours
from checkpoint_pool.install.root import Root
from checkpoint_pool.install.settings import Settings
from checkpoint_pool.model import places
from checkpoint_pool.model.fabric import NQN_PREFIX

_SUBSYSTEMS = Path("/sys/kernel/config/nvmet/subsystems")


async def uninstall(plan: Plan, slurm_conf: Path | None) -> list[str]:
    """Fills the plan, and gives the lines that slurm.conf goes back to."""
    root = plan.root
    _require_idle(root)
    entries = _entries(root)
    site = await settings.read(root, slurm_conf) if entries else Settings()
    needed = await _needed(plan, site, entries)

    placed = units.placed(root)
    if placed and root.live:
        plan.add(f"stop {' and '.join(placed)}", lambda: _stop(root, placed))
    for unit in placed:
        plan.remove(units.WANTED / unit)
        plan.remove(units.FOLDER / unit)
    if placed and root.live:
        units.reload(plan)
    if root.live and root.at(places.RUN).exists():
        plan.add(f"remove {root.at(places.RUN)}/", lambda: _clear_run(root))
    plugstack.delist(plan, site)
    stubs = hook_files.stubs(root)
    for path in (*sorted(stubs - needed), *_conveniences(root)):
        plan.remove(path)
    plan.remove_tree(places.LIBRARY, but=needed | ({hook_files.STUB_LIST} if stubs & needed else set()))

    plan.remarks.append(
        f"All data is kept: volumes, the catalogue and manifests in {places.STATE}, {places.KEY} and {places.CONFIG}"
    )
    return _advise(plan, site, needed)


def _require_idle(root: Root) -> None:
    mounted = [path.name for path in root.glob(places.RECORDS, "[!.]*")]
    exported = [path.name.removeprefix(NQN_PREFIX) for path in root.glob(_SUBSYSTEMS, f"{NQN_PREFIX}*")]
    if volumes := sorted({*mounted, *exported}):
        raise Refused(
            f"jobs with a pool still have volumes on this host ({', '.join(volumes[:5])}{', ...' * (len(volumes) > 5)})"
            ", and nothing would release them. Find the jobs with `sckpt list` as root, wait for them or cancel "
            "them while the services run, then run this again"
        )


async def _stop(root: Root, placed: list[str]) -> None:
    running = [unit for unit in placed if "@" not in unit and await units.is_active(unit)]
    await commands.run("systemctl", "stop", *(unit.replace("@.", "@*.") for unit in placed), limit=300)
    try:
        # A job may have started since the plan was made.
        _require_idle(root)
    except Refused:
        if running:
            await commands.run("systemctl", "start", *running, limit=300)
        raise


def _clear_run(root: Root) -> None:
    """Never descends where a volume could be mounted."""
    shutil.rmtree(root.at(places.JOBS), ignore_errors=True)
    for path in (*root.at(places.RUN).iterdir(), root.at(places.RUN)):
        with suppress(OSError):
            (path.rmdir if path.is_dir() else path.unlink)()


def _conveniences(root: Root) -> list[Path]:
    pages = [
        page
        for section, patterns in manual.PATTERNS.items()
        for pattern in patterns
        for page in root.glob(manual.FOLDER / section, pattern)
    ]
    return [*pages, COMPLETION, ENROOT_HOOK, UDEV_RULES, *([COMMAND] if is_command_ours(root) else [])]


def _entries(root: Root) -> set[Path]:
    """The files of ours that Slurm may be told to run."""
    folder = root.at(wiring.CHAINS)
    chains = (wiring.CHAINS / path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    hooks = (wiring.HOOKS / name for name in wiring.NAMES.values())
    return {*chains, *(hook for hook in hooks if root.at(hook).exists()), *hook_files.stubs(root)}


async def _needed(plan: Plan, site: Settings, entries: set[Path]) -> set[Path]:
    """Even a glob's match must stay: slurmd lists the matches first, and drains the node if one is then gone."""
    if not entries:
        return set()
    running = await settings.in_force(plan.root) if plan.root.live else site
    if running is None or not running.values:
        advice = "slurmctld does not answer" if plan.root.live else "No slurm.conf was found (see --slurm-conf)"
        plan.remarks.append(f"{advice}, so Slurm may still run any of the hooks")
        return entries
    patterns = {
        os.path.normpath(each) for known in (site, running) for key in wiring.NAMES for each in known.every(key)
    }
    named = {path for path in entries if any(fnmatchcase(str(path), pattern) for pattern in patterns)}
    # Nothing runs in an image, and each of these globs matches another file too.
    return named if plan.root.live else named - hook_files.stubs(plan.root)


def _advise(plan: Plan, site: Settings, needed: set[Path]) -> list[str]:
    if not needed:
        return []
    plan.remarks += [f"keep {plan.root.at(path)}" for path in sorted(needed)]
    plan.remarks.append(
        "Slurm drains a node whose hook is missing, so these stay, and now run nothing but the site's own hooks. "
        "When slurm.conf no longer names them and `scontrol reconfigure` has run, run `sckpt uninstall` again. "
        "One that the site's own glob matches can be deleted while the node is idle"
    )
    if not hook_files.has_system_python(plan.root):
        plan.remarks.append("They run on this package's Python: keep that until they are gone")
    lines = wiring.as_lines({key: wiring.site_hooks(key, site.every(key)) for key in wiring.NAMES})
    if lines:
        plan.remarks.append("Without the product, slurm.conf's lines for hooks are:")
    return lines
