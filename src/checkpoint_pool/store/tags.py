"""The LVM tags that give back owner, order, state and pins when the catalogue is lost. A stored format."""

import re
from collections.abc import Sequence

from checkpoint_pool.adapters.lvm import LogicalVolume
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.series import Checkpoint, Run, Series

PREFIX = "sckpt."
VERSION = "1"
ARRIVING = f"{PREFIX}arriving"
"""The only tag of a copy that is not whole yet."""

Fields = dict[str, str]

_NUMBER = "[0-9]{1,18}"
_OF_ALL = dict.fromkeys(("uid", "gid", "epoch", "time"), _NUMBER) | {
    "series": ".+",
    "job": ".+",
    "claim": f"{_NUMBER}/.*",
}
_OF_CHECKPOINTS = {"number": _NUMBER, "reason": ".+", "state": ".+"}
_OPTIONAL = {"restarts": f"-?{_NUMBER}", "rank": "[0-9]{1,3}/[1-9][0-9]{0,2}"}


def _tags(series: Series, **fields: object) -> set[str]:
    claim = series.claim
    fields |= {"format": VERSION, "series": series.key, "name": series.options.name}
    fields |= {"uid": claim.uid, "gid": claim.gid, "job": claim.label, "claim": f"{claim.job}/{claim.token}"}
    return {f"{PREFIX}{name}={value}" for name, value in fields.items() if value != ""}


def _rank(rank: int, ranks: int, ranked: bool) -> dict[str, str]:
    return {"rank": f"{rank}/{ranks}"} if ranked else {}


def of_run(series: Series, run: Run, rank: int) -> set[str]:
    ranks = _rank(rank, len(run.volumes), series.options.layout == "per-node")
    return _tags(series, epoch=run.epoch, time=int(run.started), node=run.nodes[rank], restarts=run.restarts, **ranks)


def of_checkpoint(series: Series, checkpoint: Checkpoint, rank: int) -> set[str]:
    ranks = _rank(rank, len(checkpoint.volumes), checkpoint.ranked)
    facts = {"epoch": checkpoint.epoch, "time": int(checkpoint.time), "number": checkpoint.number}
    return _tags(series, **facts, reason=checkpoint.reason, **ranks) | changeable(checkpoint)


def are_current(before: Sequence[Checkpoint], after: Sequence[Checkpoint], store: str) -> bool:
    """Whether the tags that were right for `before` still are. A volume that is new to the list may have none."""
    tagged = {
        volume: (each.number, each.unsealed, changeable(each)) for each in before for volume in each.held_by(store)
    }
    return all(
        tagged.get(volume) == (each.number, each.unsealed, changeable(each))
        for each in after
        for volume in each.held_by(store)
    )


def changeable(checkpoint: Checkpoint) -> set[str]:
    """`checking` is tagged as `good`, which saves an LVM command for each checkpoint."""
    flags = {"pinned": checkpoint.pinned, "minor": checkpoint.minor, "deleted": checkpoint.deleted}
    state = "good" if checkpoint.state == "checking" else checkpoint.state
    return {f"{PREFIX}state={state}", *(f"{PREFIX}{name}=1" for name, value in flags.items() if value)}


def updated(present: frozenset[str], series: Series, checkpoint: Checkpoint, rank: int) -> frozenset[str]:
    """What a checkpoint's volume should be tagged. A run's last state still has the tags of the run."""
    if f"{PREFIX}number={checkpoint.number}" in present:
        stale = tuple(f"{PREFIX}{name}=" for name in ("state", "pinned", "minor", "deleted"))
        return frozenset(tag for tag in present if not tag.startswith(stale)) | changeable(checkpoint)
    return frozenset(tag for tag in present if not tag.startswith(PREFIX)) | of_checkpoint(series, checkpoint, rank)


def read(volume: LogicalVolume) -> Fields | None:
    """Of a volume that is ours. To pass over one whose tags are not whole could start its job empty."""
    ours = (tag.removeprefix(PREFIX).partition("=") for tag in volume.tags if tag.startswith(PREFIX))
    fields = {key: value for key, _, value in ours}
    if fields.get("format") != VERSION:
        return None
    forms = _OF_ALL | (_OF_CHECKPOINTS if "number" in fields else {})
    for name, form in (forms | {name: _OPTIONAL[name] for name in _OPTIONAL.keys() & fields}).items():
        if not re.fullmatch(form, fields.get(name, "")):
            raise Unavailable(
                f"cannot rebuild the catalogue: the tag {PREFIX}{name} of {volume.name} is missing or malformed. "
                f"Mend it with `lvchange --addtag`, or leave the volume out with `--deltag {PREFIX}format={VERSION}`"
            )
    return fields
