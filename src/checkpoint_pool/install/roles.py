"""The steps of `sckpt install`."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import checkpoint_pool
from checkpoint_pool import config
from checkpoint_pool.adapters import commands
from checkpoint_pool.adapters.plugin import PLUGIN
from checkpoint_pool.errors import Failure
from checkpoint_pool.install import shim
from checkpoint_pool.install.files import filled, place
from checkpoint_pool.model import places
from checkpoint_pool.rpc.tls import ClusterKey

HOOKS = places.LIBRARY / "hooks"
SLURM_LINES = [
    f"PrologSlurmctld={HOOKS}/prolog-slurmctld",
    f"EpilogSlurmctld={HOOKS}/epilog-slurmctld",
    f"Prolog={HOOKS}/prolog",
    f"Epilog={HOOKS}/epilog",
    "PrologFlags=Alloc,DeferBatch",
]

_SERVICES = {"controller": "controller", "login": "agent", "node": "agent", "store": "store"}
_STORE_NEEDS = ("lvm", "dmsetup", "thin_check", "mkfs.xfs", "modprobe", "ss")
_NODE_NEEDS = ("bash", "fsfreeze", "modprobe")
_NOBODY = commands.User(65534, 65534)
_COMMAND = Path("/usr/local/bin/sckpt")
_ENROOT_HOOKS = Path("/etc/enroot/hooks.d")

Tell = Callable[[str], None]


async def install(roles: set[str], tell: Tell) -> list[str]:
    """Gives the lines for slurm.conf."""
    os.umask(0o022)
    config.load()
    with_slurm = bool(roles - {"store"})
    for program in ("systemctl", *_STORE_NEEDS * ("store" in roles), *_NODE_NEEDS * ("node" in roles)):
        commands.find(program)
    scontrol = commands.find("scontrol") if with_slurm else ""
    if "controller" in roles and not places.KEY.exists():
        from checkpoint_pool.install.key import new_key

        place(places.KEY, new_key(), 0o600)
        tell(f"made {places.KEY}: copy it to every host, as you do munge.key")
    ClusterKey(places.KEY)

    if with_slurm:
        await _place_hooks(scontrol)
        tell(f"placed the hooks in {HOOKS}")
    if roles & {"login", "node"}:
        tell(f"{'built' if await shim.build() else 'kept'} {PLUGIN}, and listed it in {shim.enlist()}")
        await _require_open_to_users()
        _place_conveniences()
    if "node" in roles and _ENROOT_HOOKS.is_dir():
        name = "60-checkpoint-pool.sh"
        place(_ENROOT_HOOKS / name, (places.shipped("etc") / "enroot" / name).read_bytes(), 0o755)
        tell(f"placed {_ENROOT_HOOKS / name}")
    units = await _start_services({_SERVICES[role] for role in roles}, scontrol)
    tell(f"started {' and '.join(units)}")
    if with_slurm:
        tell("Add these lines to slurm.conf on every host, then run `scontrol reconfigure`:")
    return SLURM_LINES if with_slurm else []


async def _place_hooks(scontrol: str) -> None:
    """Hooks run on the system's Python, so that a job without a pool never depends on this package's."""
    python = "/usr/bin/python3" if Path("/usr/bin/python3").exists() else sys.executable
    package = places.LIBRARY / "python" / "checkpoint_pool"
    for name in ("__init__.py", "hooks.py"):
        place(package / name, (Path(checkpoint_pool.__file__).parent / name).read_bytes())
    # The hooks' users cannot write the compiled files themselves.
    await commands.run(python, "-IS", "-m", "py_compile", *map(str, package.glob("*.py")))
    values = {"PYTHON": python, "LIBRARY": str(places.LIBRARY), "SCONTROL": scontrol}
    for template in places.shipped("hooks").iterdir():
        if template.is_file():
            place(HOOKS / template.name, filled(template, values), 0o755)


async def _require_open_to_users() -> None:
    try:
        await commands.run(sys.executable, "-I", "-c", "import checkpoint_pool", user=_NOBODY)
    except (Failure, OSError):
        raise Failure(
            f"users cannot run {sys.executable} or import this package from it: "
            "install it where everyone can read it, such as a virtual environment in /opt"
        ) from None


def _place_conveniences() -> None:
    own = Path(sys.executable).with_name("sckpt")
    if own.exists() and not _COMMAND.is_symlink() and not shutil.which("sckpt", path="/usr/local/bin:/usr/bin"):
        _COMMAND.symlink_to(own)
    completion = (places.shipped("etc") / "completion.bash").read_bytes()
    place(Path("/usr/local/share/bash-completion/completions/sckpt"), completion)


async def _start_services(services: set[str], scontrol: str) -> list[str]:
    folders = [os.path.dirname(scontrol), "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin"]
    variables = f"PATH={':'.join(dict.fromkeys(filter(None, folders)))}"
    if "SLURM_CONF" in os.environ:
        variables += f' "SLURM_CONF={os.environ["SLURM_CONF"]}"'
    units = sorted(f"sckpt-{service}.service" for service in services)
    for unit in units:
        text = filled(places.shipped("etc") / "systemd" / unit, {"PYTHON": sys.executable, "VARIABLES": variables})
        place(Path("/etc/systemd/system", unit), text)
    await commands.run("systemctl", "enable", *units)
    try:
        await commands.run("systemctl", "restart", *units, limit=300)
    except commands.CommandFailed:
        said = await commands.run("journalctl", "--lines=5", "--output=cat", *(f"--unit={unit}" for unit in units))
        raise Failure(f"{' or '.join(units)} did not start:\n{said.strip()}") from None
    return units
