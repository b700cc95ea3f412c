"""The LVM tags that give back owner, order, state and pins when the catalogue is lost. A stored format."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from checkpoint_pool.adapters.lvm import LogicalVolume
from checkpoint_pool.config import Pool
from checkpoint_pool.model.options import MOST_KEPT, Keep, Options
from checkpoint_pool.model.series import Checkpoint, Claim, Run, Series, Volume

PREFIX = "sckpt."
VERSION = "1"

Fields = dict[str, str]


def _tags(series: Series, **fields: object) -> set[str]:
    claim = series.claim
    fields |= {"format": VERSION, "series": series.key, "name": series.options.name}
    fields |= {"uid": claim.uid, "gid": claim.gid, "job": claim.label, "claim": f"{claim.job}/{claim.token}"}
    return {f"{PREFIX}{name}={value}" for name, value in fields.items() if value != ""}


def of_run(series: Series, run: Run) -> set[str]:
    return _tags(series, epoch=run.epoch, time=int(run.started), node=run.node, restarts=run.restarts)


def of_checkpoint(series: Series, checkpoint: Checkpoint) -> set[str]:
    return _tags(
        series, epoch=checkpoint.epoch, time=int(checkpoint.time), number=checkpoint.number, reason=checkpoint.reason
    ) | changeable(checkpoint)


def changeable(checkpoint: Checkpoint) -> set[str]:
    """`checking` is tagged as `good`, which saves an LVM command for each checkpoint."""
    flags = {"pinned": checkpoint.pinned, "minor": checkpoint.minor, "deleted": checkpoint.deleted}
    state = "good" if checkpoint.state == "checking" else checkpoint.state
    return {f"{PREFIX}state={state}", *(f"{PREFIX}{name}=1" for name, value in flags.items() if value)}


def updated(present: frozenset[str], series: Series, checkpoint: Checkpoint) -> frozenset[str]:
    """What a checkpoint's volume should be tagged. A run's last state still has the tags of the run."""
    if f"{PREFIX}number={checkpoint.number}" in present:
        stale = tuple(f"{PREFIX}{name}=" for name in ("state", "pinned", "minor", "deleted"))
        return frozenset(tag for tag in present if not tag.startswith(stale)) | changeable(checkpoint)
    return frozenset(tag for tag in present if not tag.startswith(PREFIX)) | of_checkpoint(series, checkpoint)


def rebuild(
    name: str, pool: Pool, volumes: Iterable[LogicalVolume], now: float
) -> list[tuple[Series, list[Checkpoint]]]:
    """The jobs' options are not in the tags, so retention and expiry come back as lenient as they can be."""
    members: dict[str, list[tuple[LogicalVolume, Fields]]] = defaultdict(list)
    for volume in volumes:
        ours = (tag.removeprefix(PREFIX).partition("=") for tag in volume.tags if tag.startswith(PREFIX))
        fields = {key: value for key, _, value in ours}
        if fields.get("format") == VERSION:
            members[fields["series"]].append((volume, fields))
    rebuilt = []
    for key, found in members.items():
        found.sort(key=lambda member: (int(member[1]["epoch"]), int(member[1].get("number", 1 << 40))))
        checkpoints = [_checkpoint(volume, fields, now) for volume, fields in found if "number" in fields]
        newest, fields = found[-1]
        job, _, token = fields["claim"].partition("/")
        run = Run(
            epoch=int(fields["epoch"]),
            job=fields["job"],
            restarts=int(fields.get("restarts", -1)),
            partition="",
            volumes=(Volume(newest.name, "", fields.get("node", "")),),
            started=int(fields["time"]),
            attached=int(fields["time"]),
            launched=int(fields["time"]),
            boot="",
            state="lost",
        )
        series = Series(
            key=key,
            claim=Claim(token=token, job=int(job), label=run.job, uid=int(fields["uid"]), gid=int(fields["gid"])),
            options=Options(
                pool=name, size=newest.size, keep=Keep(MOST_KEPT), expire=pool.max_expire, name=fields.get("name", "")
            ),
            created=int(found[0][1]["time"]),
            size=newest.size,
            run=run if "number" not in fields else replace(run, state="closed", ended=run.started),
            numbered=max((each.number for each in checkpoints), default=0),
            fruitful_epoch=run.epoch,
        )
        if "number" in fields and all(each.deleted for each in checkpoints):
            series = replace(series, state="deleted", ended=now, expires=now + pool.undelete)
        rebuilt.append((series, checkpoints))
    return rebuilt


def _checkpoint(volume: LogicalVolume, fields: Fields, now: float) -> Checkpoint:
    checkpoint = Checkpoint(
        series=fields["series"],
        number=int(fields["number"]),
        epoch=int(fields["epoch"]),
        time=int(fields["time"]),
        volumes=(volume.name,),
        reason=fields["reason"],
        pinned="pinned" in fields,
        minor="minor" in fields,
        deleted=now if "deleted" in fields else None,
    )
    if fields["state"] == "good":
        return checkpoint
    state = "bad" if fields["state"] == "bad" else "passed-over"
    return replace(checkpoint, state=state, detail="its tags say so")
