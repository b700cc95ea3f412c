from pathlib import Path
from types import SimpleNamespace

import pytest

from checkpoint_pool.adapters import nvme
from checkpoint_pool.agent.volume import Volume


@pytest.mark.parametrize(("dead", "store"), [("own", "store1"), ("peer", "store2")])
def test_an_outage_names_the_store_that_is_silent(monkeypatch, dead, store):
    own, peer = SimpleNamespace(name="own", store="store1"), SimpleNamespace(name="peer", store="store2")
    volume = SimpleNamespace(far_end=own.store, _mounts={Path("own"): own, Path("peer"): peer})
    monkeypatch.setattr(nvme, "is_reachable", lambda *names: dead not in names)
    assert Volume.is_stalled(volume)
    assert Volume.silent_end(volume) == store
