"""What the controller may share among jobs, and what it may not."""

import asyncio
from types import SimpleNamespace

import pytest

from checkpoint_pool.controller import probes
from checkpoint_pool.controller.lookups import Lookups
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.probe import Probe, Stage
from checkpoint_pool.model.series import Detour

PASSED = {"n1": Probe("n1", "store1", (Stage("integrity", 1),))}
FAILED = {"n1": Probe("n1", "store1", (Stage("integrity", 1, "it does not match its checksum"),))}


def test_a_lookup_never_joins_a_query_that_is_under_way():
    queries = []

    async def jobs(labels):
        queries.append(labels)
        await asyncio.sleep(0.01)
        if len(queries) == 1:
            raise Unavailable("slurmctld is away")
        return {"1": "job 1"}

    async def look():
        lookups = Lookups(SimpleNamespace(jobs=jobs))
        first = asyncio.create_task(lookups.job("1"))
        while not queries:  # noqa: ASYNC110
            await asyncio.sleep(0)
        return await asyncio.gather(first, lookups.job("1"), lookups.job("2"), return_exceptions=True)

    first, *later = asyncio.run(look())
    assert (type(first), later, queries) == (Unavailable, ["job 1", None], [{"1"}, {"1", "2"}])


@pytest.mark.parametrize(
    ("first", "home", "nodes", "probed"),
    [
        (PASSED, "store1", ["n1"], ["a"]),
        (FAILED, "store1", ["n1"], ["a", "b"]),
        (Unavailable("the clone failed"), "store1", ["n1"], ["a", "b"]),
        (PASSED, "store2", ["n1"], ["a", "b"]),
        (PASSED, "store1", ["n2"], ["a", "b"]),
    ],
)
def test_only_a_passed_probe_of_the_same_paths_is_shared(monkeypatch, first, home, nodes, probed):
    made = []

    async def probe(world, series, candidates):
        made.append(series.key)
        await asyncio.sleep(0)
        if series.key == "a" and isinstance(first, Exception):
            raise first
        return first if series.key == "a" else PASSED

    def series(key, home):
        return SimpleNamespace(key=key, pool="fast", home=home, run=None, detour=Detour())

    async def recover():
        shared = probes.Probes(None)
        both = shared.of(series("a", "store1"), {"main": ["n1"]}), shared.of(series("b", home), {"main": nodes})
        return await asyncio.gather(*both, return_exceptions=True)

    monkeypatch.setattr(probes, "_probe", probe)
    assert (asyncio.run(recover()), made) == ([first, PASSED], probed)
