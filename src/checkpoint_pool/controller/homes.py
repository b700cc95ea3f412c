"""Finds the store that keeps a job's series, or chooses one for a new series."""

from collections.abc import Collection

from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.model.options import Options
from checkpoint_pool.model.series import Claim, Series
from checkpoint_pool.rpc.client import outcomes
from checkpoint_pool.rpc.store_calls import Find, Found
from checkpoint_pool.rules import jobs, stores


def _best(found: list[Series]) -> Series | None:
    newest = max(found, key=lambda each: (jobs.is_used(each), each.created), default=None)
    return max(
        (each for each in found if newest and each.key == newest.key), key=lambda each: each.authority, default=None
    )


async def _ask_all(world: World, names: Collection[str], call: Find) -> tuple[list[Found], dict[str, str]]:
    """The replies, and the problem of each store that gave none."""
    problems = world.sightings.problems
    # A store must hear from the controller, and so learn whether it was taken over from, before it starts a run.
    silent = {name: problems[name] for name in names if name in problems and len(names) > 1}
    replies = await outcomes({name: world.cluster.store(name).ask(call) for name in names if name not in silent})
    silent |= {name: str(reply) for name, reply in replies.items() if isinstance(reply, Failure)}
    return [reply for reply in replies.values() if isinstance(reply, Found)], silent


def _may_have_another(world: World, store: str, series: Series, was_asked: bool) -> bool:
    """For the same job, going by what the store last listed. A drain brings a series to one that was never asked."""
    listed = world.series.get(store)
    if listed is None:
        return was_asked
    return any(each.claim.identity == series.claim.identity and each.key != series.key for each in listed)


async def find(
    world: World, claim: Claim, options: Options, asked: Collection[str], never_ran: bool, unreachable: Collection[str]
) -> tuple[str, Series | None]:
    """The home, and the series if there is one.

    `asked` has the stores that may have been told to begin the job. One whose reply was lost may have made its series,
    and a job with two could resume from the empty one.
    """
    outlook = world.outlook(options.pool)
    names = outlook.pool.stores
    if len(names) == 1 and never_ran:
        return names[0], None
    found, silent = await _ask_all(world, names, Find(claim, options.name, options.source))
    series = [each.series for each in found if each.series]
    own = _best([each for each in series if each.claim.identity == claim.identity] or series)
    source = _best([each.source for each in found if each.source and each.source.pool == options.pool])
    # An unreachable store is never an empty one. An unused series may be a second one, and so proves nothing.
    if own and jobs.is_used(own):
        awaited = []
    elif own and own.claim.identity == claim.identity:
        awaited = [name for name in silent if _may_have_another(world, name, own, name in asked)]
    else:
        anywhere = not never_ran or options.name or (options.source and not (source and jobs.is_used(source)))
        awaited = [name for name in silent if anywhere or name in asked]
    if awaited:
        raise Unavailable(silent[awaited[0]])
    if known := own or source:
        if known.home in silent:
            raise Unavailable(silent[known.home])
        return known.home, own
    if len(names) == 1:
        return names[0], None
    choices = [name for name in names if name not in silent] or names
    # One that is known to have been told may be at it still.
    first = min(asked) if never_ran and len(asked) == 1 else ""
    [home] = stores.place(outlook, [choices], options.size, True, [unreachable], first)
    world.sightings.burden(home, options.pool, options.size)
    return home, None


async def is_second(world: World, series: Series) -> bool | None:
    """Whether it is unused, and its job or its name has run on another. None until the stores can tell."""
    pool = world.config.pools.get(series.pool)
    if jobs.is_used(series) or pool is None or len(pool.stores) == 1:
        return False
    found, silent = await _ask_all(world, pool.stores, Find(series.claim, series.options.name, None))
    if any(key != series.key for each in found for key in each.have_run):
        return True
    return None if silent else False
