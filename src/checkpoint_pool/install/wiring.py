"""How Slurm comes to run our hooks beside the site's own.

slurmd drains its node when a Prolog or Epilog line matches no file. So a line for a cluster where only some nodes have
the product is a glob that always matches something else as well.

Each form of line spells out the site's hook, so a host that is installed after slurm.conf has changed still finds it.
"""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from checkpoint_pool.errors import Refused
from checkpoint_pool.install.settings import Release, Settings
from checkpoint_pool.model import places

HOOKS = places.LIBRARY / "hooks"
CHAINS = places.LIBRARY / "chain"
ON_CONTROLLER = {"PrologSlurmctld": "prolog-slurmctld", "EpilogSlurmctld": "epilog-slurmctld"}
ON_NODES = {"Prolog": "prolog", "Epilog": "epilog"}
NAMES = ON_CONTROLLER | ON_NODES

_REPEATS_FROM = (24, 5)
_BESIDE_TRUE, _STUB_BESIDE_TRUE = "/usr/[bl]*/true", Path("/usr/local/true")
_WIDENED = re.compile(r"(.*)\[(\w)\+\]")
# Slurm runs a glob's matches in reverse order, and stops at one that fails.
_DROP_IN = "zz-checkpoint-pool"


@dataclass
class Wiring:
    lines: dict[str, list[str]] = field(default_factory=dict)
    chains: dict[Path, tuple[Path, str]] = field(default_factory=dict)
    """Our hook and the site's, by the file that runs both."""
    stubs: set[Path] = field(default_factory=set)
    """Files that a glob matches on nodes with the product."""


def wire(settings: Settings, release: Release | None, canary: bool) -> Wiring:
    wiring = Wiring()
    for key, name in NAMES.items():
        present = settings.every(key)
        site = site_hooks(key, present)
        if site and release is None:
            raise Refused(
                f"the site has a {key}, and joining it depends on Slurm's release, which is unknown here: "
                "install libslurm-dev or slurm-devel"
            )
        repeats = release is not None and release >= _REPEATS_FROM
        site = site if repeats else site[-1:]
        # These are placed even when another form is printed, in case slurm.conf takes another host's lines.
        wiring.chains |= {Path(_chained(key, hook)): (HOOKS / name, hook) for hook in site if _is_chainable(hook)}
        if key in ON_CONTROLLER:
            # Repeated controller hooks run at once, and the first to finish releases the job. So each gets ours.
            wiring.lines[key] = [_require_chain(key, hook) for hook in site] or [_plain(key)]
        else:
            wiring.lines[key], stub = _on_nodes(key, present if repeats else present[-1:], site, repeats, canary)
            wiring.stubs |= {stub} if stub else set()
    flags = [flag for flag in settings.last("PrologFlags").split(",") if flag]
    flags += [flag for flag in ("Alloc", "DeferBatch") if flag.lower() not in map(str.lower, flags)]
    wiring.lines["PrologFlags"] = [",".join(flags)]
    return wiring


def _on_nodes(
    key: str, present: list[str], site: list[str], repeats: bool, canary: bool
) -> tuple[list[str], Path | None]:
    # Before 24.05 a later line silently replaces an earlier one, so ours may be hiding the site's.
    if site_hooks(key, present) == site:
        if stub := next(filter(None, map(_stub_named, present)), None):
            return present, stub
        if not canary and any(value.startswith(f"{places.LIBRARY}/") for value in present):
            return present, None
    if stub := next(filter(None, map(_drop_in, site)), None):
        return site, stub
    if repeats or not site:
        return ([_BESIDE_TRUE, *site], _STUB_BESIDE_TRUE) if canary else ([_plain(key), *site], None)
    chain = _require_chain(key, site[0])
    if not canary:
        return [chain], None
    widened = f"{site[0][:-1]}[{site[0][-1]}+]"
    if not (stub := _stub_named(widened)):
        raise Refused(f"{key}={site[0]} cannot be widened to a glob: give it a name that ends in a letter or digit")
    return [widened], stub


def site_hooks(key: str, values: list[str]) -> list[str]:
    """The values as they were before ours joined them."""
    chain = f"{CHAINS}/{NAMES[key]}"
    hooks = (
        "".join(widened.groups()) if (widened := _WIDENED.fullmatch(value)) else value.removeprefix(chain)
        for value in values
        if value not in (_plain(key), _BESIDE_TRUE)
    )
    return list(dict.fromkeys(hooks))


def _plain(key: str) -> str:
    return str(HOOKS / NAMES[key])


def _chained(key: str, hook: str) -> str:
    return f"{CHAINS}/{NAMES[key]}{hook}"


def _is_chainable(hook: str) -> bool:
    return bool(re.fullmatch(r'/[^*?\["\\]+', hook)) and ".." not in Path(hook).parts


def _require_chain(key: str, hook: str) -> str:
    if not _is_chainable(hook):
        raise Refused(
            f"cannot join {key}={hook}: change it to a plain absolute path"
            + (", or to a glob such as /etc/slurm/prolog.d/*" if key in ON_NODES else "")
        )
    return _chained(key, hook)


def _stub_named(value: str) -> Path | None:
    if widened := _WIDENED.fullmatch(value):
        return Path(f"{widened[1]}+")
    return _STUB_BESIDE_TRUE if value == _BESIDE_TRUE else None


def _drop_in(pattern: str) -> Path | None:
    """A new file that the site's glob matches."""
    folder, _, wanted = pattern.rpartition("/")
    name = re.sub(r"\[[^]]*(\w)\]", r"\1", wanted).replace("?", "z").replace("*", _DROP_IN, 1).replace("*", "")
    return Path(folder, name) if _is_chainable(folder) and "*" in wanted and fnmatchcase(name, wanted) else None


def as_lines(values: dict[str, list[str]]) -> list[str]:
    return [f'{key}="{each}"' if " " in each else f"{key}={each}" for key in values for each in values[key]]
