"""The LVM tags that give back owner, order, state and pins when the catalogue is lost. A stored format."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

from msgspec.structs import replace

from checkpoint_pool.adapters.lvm import LogicalVolume
from checkpoint_pool.config import Pool
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.limits import MOST_KEPT
from checkpoint_pool.model.options import Keep, Options
from checkpoint_pool.model.series import Checkpoint, Claim, Run, Series, Volume
from checkpoint_pool.rules.succession import REBUILT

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


def rebuild(
    store: str, name: str, pool: Pool, volumes: Iterable[LogicalVolume], now: float
) -> list[tuple[Series, list[Checkpoint]]]:
    """The jobs' options are not in the tags, so retention and expiry come back as lenient as they can be."""
    members: dict[str, list[tuple[LogicalVolume, Fields]]] = defaultdict(list)
    for volume in volumes:
        ours = (tag.removeprefix(PREFIX).partition("=") for tag in volume.tags if tag.startswith(PREFIX))
        fields = {key: value for key, _, value in ours}
        if fields.get("format") == VERSION:
            _require_whole(volume, fields)
            members[fields["series"]].append((volume, fields))
    rebuilt = []
    for key, found in members.items():
        found.sort(key=lambda member: (int(member[1]["epoch"]), int(member[1].get("number", 1 << 40))))
        groups = [
            list(group) for _, group in groupby(found, lambda member: (member[1]["epoch"], member[1].get("number")))
        ]
        checkpoints = [_checkpoint(store, group, now) for group in groups if "number" in group[0][1]]
        newest, fields = found[-1]
        names = _names(groups[-1])
        job, _, token = fields["claim"].partition("/")
        run = Run(
            epoch=int(fields["epoch"]),
            job=fields["job"],
            restarts=int(fields.get("restarts", -1)),
            partition="",
            nodes=tuple(each.get("node", "") for _, each in groups[-1]),
            volumes=tuple(Volume(each, "", fields.get("node", ""), store if each else "") for each in names),
            started=int(fields["time"]),
            attached=int(fields["time"]),
            launched=int(fields["time"]),
            state="lost",
        )
        series = Series(
            key=key,
            claim=Claim(token=token, job=int(job), label=run.job, uid=int(fields["uid"]), gid=int(fields["gid"])),
            options=Options(
                pool=name,
                size=newest.size,
                keep=Keep(MOST_KEPT),
                expire=pool.max_expire,
                name=fields.get("name", ""),
                layout="per-node" if "rank" in fields else "shared",
            ),
            created=int(found[0][1]["time"]),
            size=newest.size,
            home=store,
            term=REBUILT,
            rebuilt=now,
            run=run if "number" not in fields else replace(run, state="closed", ended=run.started),
            numbered=max((each.number for each in checkpoints), default=0),
            fruitful_epoch=run.epoch,
        )
        if "number" in fields and all(each.deleted for each in checkpoints):
            series = replace(series, state="deleted", ended=now, expires=now + pool.undelete)
        rebuilt.append((series, checkpoints))
    return rebuilt


def _require_whole(volume: LogicalVolume, fields: Fields) -> None:
    """To pass over such a volume could start its job empty."""
    forms = _OF_ALL | (_OF_CHECKPOINTS if "number" in fields else {})
    for name, form in (forms | {name: _OPTIONAL[name] for name in _OPTIONAL.keys() & fields}).items():
        if not re.fullmatch(form, fields.get(name, "")):
            raise Unavailable(
                f"cannot rebuild the catalogue: the tag {PREFIX}{name} of {volume.name} is missing or malformed. "
                f"Mend it with `lvchange --addtag`, or leave the volume out with `--deltag {PREFIX}format={VERSION}`"
            )


def _names(group: Sequence[tuple[LogicalVolume, Fields]]) -> tuple[str, ...]:
    """By rank. The name of one that is on another store is empty."""
    present = {fields.get("rank", "0/1"): volume.name for volume, fields in group}
    ranks = int(next(iter(present)).partition("/")[2])
    return tuple(present.get(f"{rank}/{ranks}", "") for rank in range(ranks))


def _checkpoint(store: str, group: Sequence[tuple[LogicalVolume, Fields]], now: float) -> Checkpoint:
    fields = group[0][1]
    checkpoint = Checkpoint(
        series=fields["series"],
        number=int(fields["number"]),
        epoch=int(fields["epoch"]),
        time=int(fields["time"]),
        volumes=_names(group),
        stores=tuple((store,) if name else () for name in _names(group)),
        ranked="rank" in fields,
        reason=fields["reason"],
        pinned="pinned" in fields,
        minor="minor" in fields,
        deleted=now if "deleted" in fields else None,
    )
    if fields["state"] == "good":
        return checkpoint
    state = "bad" if fields["state"] == "bad" else "passed-over"
    return replace(checkpoint, state=state, detail="its tags say so")
