"""How a home has its holders make a group of volumes, all or none."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from checkpoint_pool.model.probe import Export
from checkpoint_pool.model.series import Checkpoint, Series
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.client import replies
from checkpoint_pool.rpc.holder_calls import Capture, Clone, HandOut, Provide
from checkpoint_pool.store import tags
from checkpoint_pool.store.state import State


@asynccontextmanager
async def provided(
    state: State, series: Series, clones: Sequence[tuple[str, Clone]], newcomer: bool = False
) -> AsyncIterator[dict[str, int]]:
    """Each clone is exported by its store. Gives their sizes. Those that no record names afterwards are removed."""
    calls = {
        store: Provide(series.pool, state.order(series), [each for holder, each in clones if holder == store], newcomer)
        for store, _ in clones
    }
    async with AsyncExitStack() as stack:
        stack.enter_context(state.volumes(series).lease(*(each.name for _, each in clones)))

        async def provide(store: str) -> list[int]:
            channel = await stack.enter_async_context(state.store(store).converse(calls[store]))
            return await channel.receive(list[int], Provide.limit)

        sizes = await replies({store: provide(store) for store in calls})
        yield {each.name: size for store in calls for each, size in zip(calls[store].clones, sizes[store], strict=True)}


async def handed_out(
    state: State, pool: str, volumes: Mapping[str, tuple[str, str | None]], nodes: tuple[str, ...]
) -> list[Export]:
    """`volumes` has each one's store, and the snapshot of which it should hold a sample."""
    calls = {
        store: HandOut(pool, {name: origin for name, (holder, origin) in volumes.items() if holder == store}, nodes)
        for store, _ in volumes.values()
    }
    found = await replies({store: state.store(store).ask(call) for store, call in calls.items()})
    exports = {each.name: each for listed in found.values() for each in listed}
    return [exports[name] for name in volumes]


@asynccontextmanager
async def capturing(
    state: State, series: Series, names: Sequence[str], origins: Sequence[tuple[str, str]], live: bool
) -> AsyncIterator[Callable[[Checkpoint], Awaitable[None]]]:
    """Has the turn at LVM on each store of `origins`, and gives what takes the snapshots."""
    channels: dict[str, Channel] = {}

    async def take(checkpoint: Checkpoint) -> None:
        labels = {name: tags.of_checkpoint(series, checkpoint, rank) for rank, name in enumerate(names)}
        for channel in channels.values():
            await channel.send(labels)
        await replies({store: channel.receive(type(None), Capture.limit) for store, channel in channels.items()})

    async with AsyncExitStack() as stack:
        stack.enter_context(state.volumes(series).lease(*names))
        # Always in the same order, so that no two jobs wait for each other's turn.
        for store in sorted({store for store, _ in origins}):
            held = {name: origin for name, (holder, origin) in zip(names, origins, strict=True) if holder == store}
            call = Capture(series.pool, state.order(series), held, live)
            channels[store] = await stack.enter_async_context(state.store(store).converse(call))
            await channels[store].receive(type(None), Capture.limit)
        yield take
