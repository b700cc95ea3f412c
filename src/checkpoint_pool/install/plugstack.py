"""The shim's line in plugstack.conf."""

from pathlib import Path

from checkpoint_pool.adapters.plugin import PLUGIN
from checkpoint_pool.install.plan import Plan
from checkpoint_pool.install.settings import Settings

# A `required` plugin that is stale after an upgrade, or missing on a node, stops every job there.
_ENTRY = f"optional {PLUGIN}"


def _path(settings: Settings) -> Path:
    return settings.path.parent / (settings.last("PlugStackConfig") or "plugstack.conf")


def _is_fetched(settings: Settings) -> bool:
    return settings.fetched and not settings.last("PlugStackConfig").startswith("/")


def _is_ours(line: bytes) -> bool:
    return line.split() == _ENTRY.encode().split()


def _rewrite(plan: Plan, path: Path, content: bytes) -> None:
    file = plan.root.at(path)
    plan.write(path, content, file.stat().st_mode & 0o777 if file.exists() else 0o644)


def enlist(plan: Plan, settings: Settings) -> None:
    path = _path(settings)
    present = plan.root.read(path)
    if any(map(_is_ours, present.splitlines())):
        return
    if _is_fetched(settings):
        plan.remarks.append(
            f"This host gets plugstack.conf from slurmctld, and it must begin with `{_ENTRY}`: "
            "`sckpt install controller` there adds that, and `scontrol reconfigure` sends it"
        )
    else:
        # First, because pyxis enters its container in the same step in which the shim sets the job's variables.
        _rewrite(plan, path, f"{_ENTRY}\n".encode() + present)


def delist(plan: Plan, settings: Settings) -> None:
    path = _path(settings)
    lines = plan.root.read(path).splitlines(keepends=True)
    if _is_fetched(settings) or not any(map(_is_ours, lines)):
        return
    if plan.root.at(path).stat().st_dev != plan.root.at("/etc").stat().st_dev and plan.root.live:
        plan.remarks.append(f"Other hosts may share {path}, so `{_ENTRY}` stays in it: remove that after the last")
    elif others := b"".join(line for line in lines if not _is_ours(line)):
        _rewrite(plan, path, others)
    else:
        plan.remove(plan.root.real(path))
