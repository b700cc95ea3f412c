"""What the store relies on in LVM and nvmet. It runs on a store of the lab, and against the simulation's adapters."""

import asyncio
import sys
import uuid
from contextlib import closing, contextmanager

from checkpoint_pool.adapters import devices, lvm, nvmet, tasks, thin_metadata
from checkpoint_pool.adapters.commands import CommandFailed
from checkpoint_pool.config import Store
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.units import GIB

PIECE = 256 << 10
ORIGIN, SNAPSHOT, CLONE = NAMES = ("contract-origin", "contract-snapshot", "contract-clone")


@contextmanager
def raises(kind):
    try:
        yield
    except kind:
        return
    raise AssertionError(f"no {kind.__name__} was raised")


async def _listed(group, name):
    [volume] = await group.volumes(name)
    return volume


async def _volumes(group):
    await group.snapshot(ORIGIN, SNAPSHOT, ["b"])
    await group.clone(SNAPSHOT, CLONE, [])
    found = [await _listed(group, name) for name in NAMES]
    assert [(each.size, set(each.tags), each.writable) for each in found] == [
        (GIB, {"a"}, True),
        (GIB, {"b"}, False),
        (GIB, set(), True),
    ]
    assert [group.is_active(name) for name in NAMES] == [True, False, True]
    with raises(CommandFailed):
        await group.create(ORIGIN, GIB)
    with raises(lvm.NoSuchVolume):
        await group.clone("contract-missing", "contract-other", [])
    with raises(lvm.NoSuchVolume):
        await group.activate("contract-missing")
    await group.remove("contract-missing")
    await group.extend(CLONE, 2 * GIB)
    assert group.size(CLONE) == 2 * GIB


async def _blocks(group, metadata, open_device):
    async def changed(older, newer):
        ids = [name and (await _listed(group, name)).thin_id for name in (older, newer)]
        extents = await metadata.delta(*ids)
        return {(at // PIECE, mapped) for start, length, mapped in extents for at in range(start, start + length, 512)}

    with closing(open_device(group.device(CLONE), PIECE, writable=True)) as device:
        device.write(0, memoryview(b"x" * PIECE))
        device.discard(PIECE, PIECE)
        device.write(4 * PIECE, memoryview(b"y" * PIECE))
        await tasks.in_thread(device.flush)
        assert [device.read(index * PIECE, PIECE)[:1] for index in range(5)] == [b"x", b"\0", b"o", b"\0", b"y"]
    await group.activate(SNAPSHOT)
    with closing(open_device(group.device(SNAPSHOT), PIECE, writable=False)) as device:
        assert device.read(0, PIECE) == b"o" * PIECE
    assert await changed(None, SNAPSHOT) == {(0, True), (1, True), (2, True)}
    assert await changed(SNAPSHOT, CLONE) == {(0, True), (1, False), (4, True)}
    await group.retag(await _listed(group, ORIGIN), frozenset({"c"}))
    retagged = await _listed(group, ORIGIN)
    assert (retagged.tags, retagged.writable) == ({"c"}, False)


async def _exports(group, target):
    identity = str(uuid.uuid4())
    await target.load()
    for _ in range(2):
        target.define(CLONE, group.device(CLONE), identity, {"contract-node": ""})
        assert target.publish([CLONE]) == []
    assert CLONE in target.exports()
    for change in (group.remove, group.deactivate):
        with raises(CommandFailed):
            await change(CLONE)
    for _ in range(2):
        target.withdraw(CLONE)
    assert CLONE not in target.exports()
    await group.deactivate(CLONE)
    with raises(Unavailable):
        target.define(CLONE, group.device(CLONE), identity, {})


async def check(thin_pool, group_kind, metadata_kind, open_device, target_kind, address):
    group, target = group_kind(thin_pool), target_kind(Store({"a": address}))
    try:
        await group.create(ORIGIN, GIB, ["a"])
        with closing(open_device(group.device(ORIGIN), PIECE, writable=True)) as device:
            for index in range(3):
                device.write(index * PIECE, memoryview(b"o" * PIECE))
        await _volumes(group)
        await _blocks(group, metadata_kind(group), open_device)
        await _exports(group, target)
    finally:
        target.withdraw(CLONE)
        for name in NAMES:
            await group.remove(name)
    assert not {each.name for each in await group.volumes()} & set(NAMES)
    print("the contract holds")


if __name__ == "__main__":
    from checkpoint_pool import config

    settings = config.load()
    first = next(iter(settings.stores[sys.argv[1]].fabrics.values()))
    adapters = (lvm.Group, thin_metadata.Metadata, devices.Device, nvmet.Target)
    asyncio.run(check(settings.thin_pool("fast"), *adapters, first))
