"""Records from tags alone. Every volume with our tags comes to be named by one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from checkpoint_pool.adapters.lvm import LogicalVolume
from checkpoint_pool.config import Pool
from checkpoint_pool.model.limits import MOST_KEPT
from checkpoint_pool.model.options import Keep, Options
from checkpoint_pool.model.series import Checkpoint, Claim, Run, Series, Volume
from checkpoint_pool.rules.succession import REBUILT
from checkpoint_pool.store import tags

Member = tuple[LogicalVolume, tags.Fields]
Group = Sequence[Member]


def rebuild(
    store: str, name: str, pool: Pool, volumes: Iterable[LogicalVolume], now: float
) -> list[tuple[Series, list[Checkpoint]]]:
    members: dict[str, list[Member]] = defaultdict(list)
    for volume in volumes:
        if fields := tags.read(volume):
            members[fields["series"]].append((volume, fields))
    return [_records(store, name, pool, _groups(found), now) for found in members.values()]


def _groups(members: Iterable[Member]) -> list[Group]:
    """Oldest first. An attempt that failed may have left a second volume with the same tags."""
    groups: dict[tuple[int, ...], list[Member]] = defaultdict(list)
    seen: Counter[object] = Counter()
    for volume, fields in members:
        place = (int(fields["epoch"]), int(fields.get("number", 1 << 62)), int(fields["time"]))
        seen[place, fields.get("rank")] += 1
        groups[(*place, seen[place, fields.get("rank")])].append((volume, fields))
    return [groups[place] for place in sorted(groups)]


def _records(store: str, name: str, pool: Pool, groups: Sequence[Group], now: float) -> tuple[Series, list[Checkpoint]]:
    """The job's options are not in the tags, so retention and expiry come back as lenient as they can be."""
    newest, fields = groups[-1][-1]
    numbered = {int(group[0][1]["number"]): group for group in groups if "number" in group[0][1]}
    checkpoints = [_checkpoint(store, group, now) for _, group in sorted(numbered.items())]
    removed = "number" in fields and all(each.deleted for each in checkpoints)
    placed = {group[0][0].name for group in (*numbered.values(), groups[-1])}
    for group in (group for group in groups if group[0][0].name not in placed):
        checkpoints.append(_displaced(store, group, checkpoints[-1].number + 1 if checkpoints else 1, now))
    run, (job, _, token) = _run(store, groups[-1]), fields["claim"].partition("/")
    series = Series(
        key=fields["series"],
        claim=Claim(token=token, job=int(job), label=run.job, uid=int(fields["uid"]), gid=int(fields["gid"])),
        options=Options(
            pool=name,
            size=newest.size,
            keep=Keep(MOST_KEPT),
            expire=pool.max_expire,
            name=fields.get("name", ""),
            layout="per-node" if "rank" in fields else "shared",
        ),
        created=int(groups[0][0][1]["time"]),
        size=newest.size,
        home=store,
        term=REBUILT,
        rebuilt=now,
        run=run if "number" not in fields else replace(run, state="closed", ended=run.started),
        numbered=checkpoints[-1].number if checkpoints else 0,
        fruitful_epoch=run.epoch,
    )
    return replace(series, state="deleted", ended=now, expires=now + pool.undelete) if removed else series, checkpoints


def _names(group: Group) -> tuple[str, ...]:
    """By rank. The name of one that is on another store is empty."""
    present = {fields.get("rank", "0/1"): volume.name for volume, fields in group}
    ranks = int(next(iter(present)).partition("/")[2])
    return tuple(present.get(f"{rank}/{ranks}", "") for rank in range(ranks))


def _run(store: str, group: Group) -> Run:
    fields = group[-1][1]
    return Run(
        epoch=int(fields["epoch"]),
        job=fields["job"],
        restarts=int(fields.get("restarts", -1)),
        partition="",
        nodes=tuple(each.get("node", "") for _, each in group),
        volumes=tuple(Volume(each, "", fields.get("node", ""), store if each else "") for each in _names(group)),
        started=int(fields["time"]),
        attached=int(fields["time"]),
        launched=int(fields["time"]),
        state="lost",
    )


def _checkpoint(store: str, group: Group, now: float) -> Checkpoint:
    fields = group[0][1]
    checkpoint = Checkpoint(
        series=fields["series"],
        number=int(fields.get("number", 0)),
        epoch=int(fields["epoch"]),
        time=int(fields["time"]),
        volumes=_names(group),
        stores=tuple((store,) if name else () for name in _names(group)),
        ranked="rank" in fields,
        reason=fields.get("reason", "exit"),
        pinned="pinned" in fields,
        minor="minor" in fields,
        deleted=now if "deleted" in fields else None,
    )
    if fields.get("state") == "good":
        return checkpoint
    state = "bad" if fields.get("state") == "bad" else "passed-over"
    return replace(checkpoint, state=state, detail="its tags say so")


def _displaced(store: str, group: Group, number: int, now: float) -> Checkpoint:
    """Tags do not say whether it was on its way out, or was still to be tagged anew. So it is kept."""
    found, was_a_run = _checkpoint(store, group, now), "number" not in group[0][1]
    return replace(
        found,
        number=number,
        state="passed-over",
        unsealed=was_a_run,
        overtaken=not was_a_run,
        detail=f"it is what run {found.epoch} left" if was_a_run else f"a later one has its number, {found.number}",
    )
