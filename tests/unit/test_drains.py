import asyncio
from types import SimpleNamespace

import pytest

from checkpoint_pool.controller import drains
from checkpoint_pool.model import places
from checkpoint_pool.rpc.controller_calls import HookKilled

HOOK_BEGAN = 1000


class Site:
    def __init__(self, monkeypatch, drained, slurms_delay=0, hook="Epilog"):
        self.now, self.drained, self.slurms_delay = HOOK_BEGAN + 5, drained, slurms_delay
        self.hook, self.reason = hook, f"{hook} error"
        monkeypatch.setattr(drains, "time", SimpleNamespace(time=lambda: self.now))

    async def settings(self):
        self.now += self.slurms_delay
        return {f"{self.hook}[0]": str(places.LIBRARY / "hooks" / self.hook.lower())}

    async def drain_of(self, node):
        return self.reason, self.drained

    async def undrain(self, node):
        self.drained = None

    def report(self, on_the_way=0):
        call = HookKilled("n1", self.hook, 7, self.now - HOOK_BEGAN)
        self.now += on_the_way
        return asyncio.run(drains.Drains(SimpleNamespace(slurm=self, wake=lambda: None)).hook_killed(call))


def test_a_killed_hooks_drain_is_undone_though_slurm_is_slow(monkeypatch):
    site = Site(monkeypatch, HOOK_BEGAN + 1, slurms_delay=30)
    assert site.report() and site.drained is None


def test_a_report_that_was_slow_to_arrive_is_asked_for_again(monkeypatch):
    site = Site(monkeypatch, HOOK_BEGAN + 1)
    assert not site.report(on_the_way=10)
    assert site.report() and site.drained is None


@pytest.mark.parametrize("earlier", [5, 3600])
def test_an_earlier_drain_stays(monkeypatch, earlier):
    site = Site(monkeypatch, HOOK_BEGAN - earlier)
    site.report()
    assert site.drained == HOOK_BEGAN - earlier


def test_a_report_ends_at_a_much_earlier_drain_and_does_not_wait_for_the_next(monkeypatch):
    site = Site(monkeypatch, HOOK_BEGAN - 100)
    assert site.report() and site.drained


def test_a_drain_that_an_administrator_makes_meanwhile_stays(monkeypatch):
    site = Site(monkeypatch, HOOK_BEGAN + 1, hook="Prolog")

    async def jobs(labels):
        site.reason = "bad DIMM"
        return {}

    site.jobs = jobs
    site.report()
    assert site.report() and site.drained
