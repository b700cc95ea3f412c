"""The systemd units."""

import hashlib
import os
from functools import partial
from pathlib import Path

import checkpoint_pool
from checkpoint_pool.adapters import commands
from checkpoint_pool.errors import Failure
from checkpoint_pool.install.files import filled, place
from checkpoint_pool.install.plan import Plan
from checkpoint_pool.install.root import Root
from checkpoint_pool.install.settings import Settings
from checkpoint_pool.model import places

FOLDER = Path("/etc/systemd/system")
WANTED = FOLDER / "multi-user.target.wants"

_OF_ROLE = {"controller": "controller", "login": "agent", "node": "agent", "store": "store"}
_ON_DEMAND = "sckpt-nfs*.service"


def services(roles: set[str]) -> list[str]:
    return sorted({f"sckpt-{_OF_ROLE[role]}.service" for role in roles})


def placed(root: Root) -> list[str]:
    return [path.name for name in (*services(set(_OF_ROLE)), _ON_DEMAND) for path in root.glob(FOLDER, name)]


async def install(plan: Plan, roles: set[str], python: Path, scontrol: Path | None, settings: Settings) -> None:
    templates, enabled = places.shipped("etc") / "systemd", services(roles)
    on_demand = sorted(path.name for path in templates.glob(_ON_DEMAND)) if "node" in roles else []
    values = {"PYTHON": str(python), "VARIABLES": _variables(scontrol, settings)}
    texts = {unit: filled(templates / unit, values) for unit in (*enabled, *on_demand)}
    changed = [plan.write(FOLDER / unit, text) for unit, text in texts.items()]
    changed += [plan.link(WANTED / unit, FOLDER / unit) for unit in enabled]
    if not plan.root.live:
        return
    root = plan.root
    due = [
        unit for unit in enabled if root.read(_stamp(unit)) != _inputs(root, texts[unit]) or not await is_active(unit)
    ]

    def note_start(unit: str) -> None:
        # Not known while the plan is made: an earlier step may make the key.
        place(root.at(_stamp(unit)), _inputs(root, texts[unit]))

    if due or any(changed):
        reload(plan)
    if due:
        plan.add(f"start or restart {' and '.join(due)}", lambda: _restart(due))
    for unit in due:
        plan.add(f"write {root.at(_stamp(unit))}", partial(note_start, unit))


def reload(plan: Plan) -> None:
    plan.add("reload systemd's units", lambda: commands.run("systemctl", "daemon-reload", limit=300))


def _stamp(unit: str) -> Path:
    return places.LIBRARY / f"{unit}.started"


def _inputs(root: Root, unit: bytes) -> bytes:
    """Changes whenever a file that a service reads at its start is written."""
    code = sorted(Path(checkpoint_pool.__file__).parent.rglob("*.py"))
    own = map(root.at, (places.CONFIG, places.KEY, Path("/etc/default/sckpt")))
    paths = (path for path in (*own, *code) if path.exists())
    versions = [(str(path), (facts := path.stat()).st_size, facts.st_ctime_ns) for path in paths]
    return hashlib.sha256(repr(versions).encode() + unit).hexdigest().encode()


def _variables(scontrol: Path | None, settings: Settings) -> str:
    folders = [*([str(scontrol.parent)] if scontrol else []), "/usr/local/sbin", "/usr/local/bin", "/usr/sbin"]
    variables = f"PATH={':'.join(dict.fromkeys([*folders, '/usr/bin']))}"
    # slurmd makes its cache after the agent has started, and a command waits a minute for a missing SLURM_CONF.
    name = "SLURM_CONF_SERVER" if settings.fetched else "SLURM_CONF"
    if name in os.environ:
        variables += f' "{name}={os.environ[name]}"'
    return variables


async def is_active(unit: str) -> bool:
    try:
        await commands.run("systemctl", "is-active", unit)
    except commands.CommandFailed:
        return False
    return True


async def _restart(units: list[str]) -> None:
    try:
        await commands.run("systemctl", "restart", *units, limit=300)
    except commands.CommandFailed:
        said = await commands.run("journalctl", "--lines=5", "--output=cat", *(f"--unit={unit}" for unit in units))
        raise Failure(f"{' or '.join(units)} did not start:\n{said.strip()}") from None
