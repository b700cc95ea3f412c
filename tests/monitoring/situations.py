"""A cluster with one pool, and the alerts that each change to it must raise."""

import time

from msgspec.structs import replace

from checkpoint_pool.config import Config, Pool, Store
from checkpoint_pool.model.load import Load
from checkpoint_pool.model.status import Link, Paths, PoolStatus, Share, Status
from checkpoint_pool.model.units import HOUR, TIB

CONFIG = Config(("head",), {"store1": Store({"a": "192.0.2.11"})}, {"fast": Pool(("store1",))})

SITUATIONS = [
    ({}, ""),
    ({"data": 0.69}, ""),
    ({"data": 0.7}, "Data70"),
    ({"data": 0.8}, "Data70 Data80"),
    ({"data": 0.9}, "Data70 Data80 Data90"),
    ({"metadata": 0.7}, "Metadata70"),
    ({"metadata": 0.85}, "Metadata70 Metadata85"),
    ({"promised": 89 * TIB}, ""),
    ({"promised": 90 * TIB}, "Overcommit"),
    ({"spare": 0}, ""),
    ({"spare": TIB // 11, "data": 0.6}, "GroupFull"),
    ({"problem": "it is silent", "capacity": 0}, "StoreDown"),
    ({"problem": "it is silent", "lost": True, "data": 0.7}, "Data70 StoreDown StoreLost"),
    ({"copy_lag": 900}, ""),
    ({"copy_lag": 901}, "CopyLag"),
    ({"down": 1}, "PathsDown"),
    ({"recent_losses": 2}, ""),
    ({"recent_losses": 3}, "PathsFlapping"),
    ({"checkpoint_age": 13 * HOUR}, "CheckpointOld"),
]


def status(**changes):
    def changed(record):
        return replace(record, **{name: changes[name] for name in changes.keys() & set(record.__struct_fields__)})

    load = changed(Load(capacity=TIB, data=0.3, metadata=0.1, spare=TIB, volumes=1, promised=TIB))
    share = changed(Share(store="store1", load=load, lost=False, growth=1000))
    pool = PoolStatus(
        name="fast", shares=[share], running=1, waiting=0, checkpoint_age=60, uncopied=0, copy_lag=0, recoveries=1
    )
    return Status(
        time=time.time(),
        agents=5,
        silent_agents=0,
        pools=[changed(pool)],
        paths=[changed(Paths(store="store1", fabric="a", live=1))],
        links=[changed(Link(store="store1", fabric="a", received=10, sent=10, speed=10**9))],
        timings=[],
    )
