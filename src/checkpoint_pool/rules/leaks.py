"""What is left behind: things that a host holds, and that no run or record accounts for."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from checkpoint_pool.model.checkup import Finding
from checkpoint_pool.model.leaks import Held
from checkpoint_pool.model.series import Series

_RESTART = "If it stays, run: systemctl restart sckpt-{}"
_FIXES = {
    "mount": "See what uses it with `fuser -vm`. " + _RESTART.format("agent"),
    "connection": _RESTART.format("agent"),
    "share": _RESTART.format("agent"),
    "export": _RESTART.format("store"),
    "volume": "See whose it is with `lvs -o +lv_tags`, rescue what is needed, and `lvremove` it",
    "stuck volume": "`journalctl -u sckpt-store` says why it cannot be removed. It goes once nothing has it open",
}


def in_use(series: Iterable[Series]) -> dict[str, set[str]]:
    """By host, the names that runs account for."""
    names: dict[str, set[str]] = {}
    for each in series:
        if (run := each.run) and run.state != "closed":
            volumes = (*run.volumes, *run.peers)
            for host in {*run.nodes, *(volume.store for volume in volumes)}:
                names.setdefault(host, set()).update([each.key], (volume.name for volume in volumes))
    return names


def unowned(things: Mapping[str, Iterable[str]], owned: Collection[str]) -> Iterator[tuple[str, str]]:
    """Gives kinds and names. A path is owned if any of its parts is."""
    for kind, names in things.items():
        yield from ((kind, name) for name in sorted(names) if not any(part in owned for part in name.split("/")))


def findings(held: Collection[tuple[str, Held]], series: Iterable[Series]) -> Iterator[Finding]:
    running, passing = in_use(series), {name for _, each in held for name in each.passing}
    for host, each in held:
        for kind, name in unowned(each.things, passing | running.get(host, set())):
            yield Finding("leak", f"the {kind} {name} belongs to no job or checkpoint", _FIXES[kind], (host,))
        for name in each.missing:
            fix = "Run `sckpt verify` on that job's checkpoints, which makes a copy again where there is another"
            yield Finding("volumes", f"the checkpoint's volume {name} is gone", fix, (host,))
        for pool, why in each.unsaved.items():
            fix = f"Mend that, and run: sckpt pool backup {pool}"
            yield Finding("backup", f"the metadata of pool {pool} is not backed up: {why}", fix, (host,))
