"""Places the hooks, and the chains and stubs through which Slurm reaches them."""

import re
from pathlib import Path

import checkpoint_pool
from checkpoint_pool.adapters import commands
from checkpoint_pool.errors import Refused
from checkpoint_pool.install.files import filled
from checkpoint_pool.install.plan import Plan
from checkpoint_pool.install.root import Root
from checkpoint_pool.install.settings import USUAL, Settings
from checkpoint_pool.install.wiring import HOOKS, NAMES, Wiring
from checkpoint_pool.model import places

SYSTEM_PYTHON = Path("/usr/bin/python3")
STUB_LIST = places.LIBRARY / "stubs"

_MARK = "# Placed by `sckpt install`."
# A shared folder shows this file to nodes that have neither the hooks nor Python.
_STUB = f"""#!/bin/sh
{_MARK} It does nothing on a node without slurm-checkpoint-pool.
case $SLURM_SCRIPT_CONTEXT in
prolog_slurmd) {HOOKS}/prolog ;;
epilog_slurmd) {HOOKS}/epilog ;;
esac 2>/dev/null
exit 0
"""


def has_system_python(root: Root) -> bool:
    """One that can run the hooks. An image's cannot be asked, but distributions link it to its release's name."""
    path = root.at(SYSTEM_PYTHON)
    return path.exists() and not re.fullmatch(r"(platform-)?python3\.[0-8]m?", path.resolve().name)


def place_hooks(plan: Plan, wiring: Wiring, settings: Settings, scontrol: Path, own_python: Path) -> None:
    """Hooks run on the system's Python, so that a job without a pool never depends on this package's."""
    python = str(SYSTEM_PYTHON if has_system_python(plan.root) else own_python)
    modules = [places.LIBRARY / "python/checkpoint_pool" / name for name in ("__init__.py", "hooks.py")]
    source = Path(checkpoint_pool.__file__).parent
    changed = [plan.write(module, (source / module.name).read_bytes()) for module in modules]
    if plan.root.live and (any(changed) or not plan.root.at(modules[0].with_name("__pycache__")).exists()):
        # The hooks' users cannot write the compiled files themselves.
        words = (python, "-IS", "-m", "py_compile", *map(str, modules))
        plan.add(f"compile {modules[0].parent}", lambda: commands.run(*words))
    values = {
        "PYTHON": python,
        "LIBRARY": str(places.LIBRARY),
        "SCONTROL": str(scontrol),
        "SLURM_CONF": "" if settings.fetched or settings.path == USUAL else str(settings.path),
    }
    templates = places.shipped("hooks")
    for name in (*NAMES.values(), "verify"):
        plan.write(HOOKS / name, filled(templates / name, values), 0o755)
    for chain, (ours, site) in wiring.chains.items():
        plan.write(chain, filled(templates / "chain", values | {"OURS": str(ours), "SITE": site}), 0o755)


def place_stubs(plan: Plan, wanted: set[Path]) -> None:
    if not wanted:
        return
    for path in wanted:
        if plan.root.at(path).exists() and not _is_stub(plan.root, path):
            raise Refused(f"{plan.root.at(path)} is in the way of a hook, and is not ours: move it aside")
    plan.write(STUB_LIST, "".join(f"{path}\n" for path in sorted(wanted | stubs(plan.root))).encode())
    for path in sorted(wanted):
        plan.write(path, _STUB.encode(), 0o755)


def stubs(root: Root) -> set[Path]:
    return {path for path in map(Path, root.read(STUB_LIST).decode().splitlines()) if _is_stub(root, path)}


def _is_stub(root: Root, path: Path) -> bool:
    return _MARK.encode() in root.read(path)
