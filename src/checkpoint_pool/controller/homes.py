"""Finds the store that keeps a job's series, or chooses one for a new series."""

from collections.abc import Collection

from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.model.options import Options
from checkpoint_pool.model.series import Claim, Series
from checkpoint_pool.rpc.client import outcomes
from checkpoint_pool.rpc.store_calls import Find
from checkpoint_pool.rules import jobs, stores


def _best(found: list[Series]) -> Series | None:
    newest = max(found, key=lambda each: (jobs.is_used(each), each.created), default=None)
    return max(
        (each for each in found if newest and each.key == newest.key), key=lambda each: each.authority, default=None
    )


async def find(
    world: World, claim: Claim, options: Options, asked: Collection[str] | None, unreachable: Collection[str]
) -> tuple[str, Series | None]:
    """The home, and the series if there is one.

    `asked` has the stores that were told to begin the job, or is None if any may have been. One whose reply was lost
    may have made its series, and a job with two could resume from the empty one.
    """
    outlook = world.outlook(options.pool)
    names = outlook.pool.stores
    if len(names) == 1 and asked is not None:
        return names[0], None
    # A store must hear from the controller, and so learn whether it was taken over from, before it starts a run.
    silent = {
        name: world.sightings.problems[name] for name in names if name in world.sightings.problems and len(names) > 1
    }
    call = Find(claim, options.name, options.source)
    series: list[Series] = []
    sources: list[Series] = []
    for name, reply in (
        await outcomes({each: world.cluster.store(each).ask(call) for each in names if each not in silent})
    ).items():
        if isinstance(reply, Failure):
            silent[name] = str(reply)
        else:
            series += filter(None, [reply.series])
            sources += filter(None, [reply.source])
    own = _best([each for each in series if each.claim.identity == claim.identity] or series)
    source = _best([each for each in sources if each.pool == options.pool])
    # An unreachable store is never an empty one.
    anywhere = asked is None or options.name or (options.source and not source)
    if own is None and (awaited := [name for name in silent if anywhere or name in (asked or ())]):
        raise Unavailable(silent[awaited[0]])
    if known := own or source:
        if known.home in silent:
            raise Unavailable(silent[known.home])
        return known.home, own
    if len(names) == 1:
        return names[0], None
    choices = [name for name in names if name not in silent] or names
    # One that is known to have been told may be at it still.
    first = min(asked) if asked and len(asked) == 1 else ""
    [home] = stores.place(outlook, [choices], options.size, True, [unreachable], first)
    world.sightings.burden(home, options.pool, options.size)
    return home, None
