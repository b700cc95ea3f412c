"""What a home gives to nodes: a run's volumes at Prolog, and clones of the resume point for probes."""

import time
import uuid
from contextlib import ExitStack

from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.holder_calls import Clone
from checkpoint_pool.rpc.store_calls import Attached, Collect, Grant, Judge, OpenProbe
from checkpoint_pool.rules import resume, stores
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.making import handed_out, provided
from checkpoint_pool.store.state import State
from checkpoint_pool.store.volumes import drawn

PROBE_LIMIT = 300


class Grants:
    def __init__(self, state: State, checks: Checks) -> None:
        self._state, self._catalogue, self._checks = state, state.catalogue, checks

    async def collect(self, call: Collect) -> Grant | None:
        series = self._catalogue.of_job(call.identity)
        run = series.run if series and series.home == self._state.name else None
        if (
            series is None
            or run is None
            or run.state != "live"
            or call.node not in run.nodes
            or run.restarts < call.restarts
        ):
            return None
        checkpoints, rank = self._catalogue.checkpoints(series.key), run.nodes.index(call.node)
        restored = next((each for each in checkpoints if each.number == run.restored), None)
        origin = next(iter(restored.volumes[rank:]), None) if restored else None
        own = {each.name: (each.store, origin) for each in run.volumes[rank : rank + 1]}
        peers: dict[str, tuple[str, str | None]] = {each.name: (each.store, None) for each in run.peers}
        exports = await handed_out(self._state, series.pool, own | peers, (call.node,))
        return Grant(
            series,
            exports[0] if own else None,
            exports[len(own) :],
            resume.greeting(series, checkpoints),
            restored.shape if restored and not rank else {},
        )

    async def attached(self, call: Attached) -> None:
        _, run = self._catalogue.live(call.series, call.epoch)
        hosts = run.hosts | {call.node: tuple(sorted({*run.hosts.get(call.node, ()), *call.addresses}))}
        # The script starts only when every node has its volume.
        attached = run.attached or (time.time() if len(hosts) == len(run.nodes) else None)
        self._catalogue.change_run(call.series, call.epoch, attached=attached, hosts=hosts)

    async def judge(self, call: Judge) -> None:
        series, run = self._catalogue.live(call.series, call.epoch)
        verdict = f"failed --checkpoint-verify ({call.probe.stages[0].error})" if call.probe.failed else ""
        text = f"{run.restored_ref} {verdict or 'passed --checkpoint-verify'} on {call.probe.node}"
        self._catalogue.note(series, "probe", text, probe=call.probe)
        if verdict and run.restored is not None:
            with self._catalogue.together():
                # Whatever the check wrote is no state to keep, and falling back is not a lack of progress.
                self._catalogue.change_run(series.key, run.epoch, attached=None, hosts={})
                self._catalogue.change(series.key, fruitful_epoch=run.epoch)
                self._checks.turn_down(self._catalogue.checkpoint(series.key, run.restored), f"it {verdict}")

    async def open_probe(self, call: OpenProbe, channel: Channel) -> None:
        series = self._catalogue.at_epoch(call.series, call.epoch)
        point = await self._checks.newest_good(series)
        outlook, ranks = self._state.outlook(series.pool), len(point.volumes) if point else 1
        far = [store for each in call.unreachable.values() for store in each]
        holders = stores.place(
            outlook, stores.origins(outlook, point, ranks), 0, False, [far] * ranks, self._state.name
        )
        # One volume proves the path to its store. nvmet has no read-only export, so the nodes get a clone.
        origins = {store: point.volumes[rank] if point else None for rank, store in enumerate(holders)}
        clones = [
            (
                store,
                Clone(
                    name=drawn("probe"),
                    origin=origin,
                    size=0 if origin else series.size,
                    uuid=str(uuid.uuid4()),
                    nodes=call.nodes,
                ),
            )
            for store, origin in origins.items()
        ]
        with ExitStack() as leases:
            if point:
                leases.enter_context(self._checks.kept(series, point))
            async with provided(self._state, series, clones):
                wanted = {each.name: (store, each.origin) for store, each in clones}
                await channel.send(await handed_out(self._state, series.pool, wanted, call.nodes))
                await channel.until_closed(PROBE_LIMIT)
