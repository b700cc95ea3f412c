"""What the agent relies on in the NVMe host, in mounts and in the freezer.

It runs against the simulation's adapters, and on a store of the lab, which connects to itself.
"""

import asyncio
import errno
import os
import sys
import time
import uuid

from checkpoint_pool.adapters import lvm, mounts, nvme, nvmet, tasks
from checkpoint_pool.adapters.freezer import freezer
from checkpoint_pool.config import Store
from checkpoint_pool.model import places
from checkpoint_pool.model.units import GIB

VOLUME, SNAPSHOT, NODE = "contract-volume", "contract-frozen", "contract-node"


class Files:
    """What a job does. The simulation has its own."""

    freezer, close = staticmethod(freezer), staticmethod(os.close)

    async def write(self, directory, name, content):
        await tasks.in_thread((directory / name).write_bytes, content)

    async def read(self, directory):
        return await tasks.in_thread(lambda: {each.name: each.read_bytes() for each in directory.iterdir()})


async def error_of(work):
    try:
        await work
    except OSError as error:
        return error.errno
    raise AssertionError("no OSError was raised")


async def until(condition):
    deadline = time.monotonic() + 45
    while not (value := condition()):
        assert time.monotonic() < deadline
        await asyncio.sleep(0.1)
    return value


async def _connecting(store, address, identity):
    def connect(export, node):
        return tasks.in_thread(nvme.connect, export, address, store, node, None, 1)

    await error_of(connect(VOLUME, "contract-stranger"))
    await error_of(connect("contract-missing", NODE))
    assert not nvme.connections(VOLUME) and not nvme.is_reachable(VOLUME)
    for _ in range(2):
        await connect(VOLUME, NODE)
    [connection] = nvme.connections(VOLUME)
    assert (connection.export, connection.address) == (VOLUME, address)
    device = await until(lambda: nvme.device(VOLUME, identity))
    assert nvme.is_reachable(VOLUME) and not nvme.is_reachable(VOLUME, "contract-missing")
    assert nvme.device(VOLUME, str(uuid.uuid4())) is None
    await until(lambda: nvme.in_flight(connection) == 0)
    return connection, device


async def _freezing(group, files, root, directory):
    """A freeze flushes what was written, and holds back what comes after."""
    await files.write(directory, "before", b"1")
    async with files.freezer(root) as watchdog:
        await watchdog.freeze()
        writing = asyncio.ensure_future(files.write(directory, "after", b"2"))
        assert not (await asyncio.wait([writing], timeout=1))[0]
        await group.snapshot(VOLUME, SNAPSHOT, [])
        assert await watchdog.thaw()
    await writing


async def _mounting(group, files, device, directory):
    await tasks.in_thread(mounts.mount, device, directory)
    assert mounts.mounted_under(directory.parent) == [directory]
    root = mounts.open_root(directory)
    try:
        assert mounts.device_size(root) == GIB
        assert await files.read(directory) == {}
        await _freezing(group, files, root, directory)
        await tasks.in_thread(mounts.flush, root)
        mounts.shut_down(root)
        await error_of(files.write(directory, "late", b"3"))
    finally:
        files.close(root)
    for let_go in (mounts.release, mounts.unmount):
        await tasks.in_thread(let_go, directory)
        assert mounts.mounted_under(directory.parent) == [] and not directory.exists()
    await tasks.in_thread(mounts.mount, device, directory)
    assert await files.read(directory) == {"before": b"1", "after": b"2"}
    await tasks.in_thread(mounts.release, directory)


async def _reading_the_snapshot(group, files, directory):
    await group.activate(SNAPSHOT)
    device = group.device(SNAPSHOT)
    assert await error_of(tasks.in_thread(mounts.mount, device, directory)) in (errno.EACCES, errno.EROFS)
    await tasks.in_thread(mounts.mount_snapshot, device, directory)
    assert await files.read(directory) == {"before": b"1"}
    await tasks.in_thread(mounts.unmount, directory)


async def _fencing(target, connection):
    target.withdraw(VOLUME)
    await until(lambda: not nvme.is_reachable(VOLUME))
    assert nvme.in_flight(connection) is None
    for _ in range(2):
        await tasks.in_thread(nvme.disconnect, connection)
        await until(lambda: not nvme.connections(VOLUME))


async def check(thin_pool, group_kind, target_kind, files, address):
    store, identity, directory = Store({"a": address}), str(uuid.uuid4()), places.RUN / "contract" / "mount"
    group, target = group_kind(thin_pool), target_kind(store)
    await target.load()
    await nvme.load(store.transport)
    directory.parent.mkdir(exist_ok=True)
    try:
        await group.create(VOLUME, GIB)
        await error_of(tasks.in_thread(mounts.mount, group.device(VOLUME), directory))
        await mounts.make_file_system(group.device(VOLUME), "xfs")
        target.define(VOLUME, group.device(VOLUME), identity, {NODE: ""})
        assert target.publish([VOLUME]) == []
        connection, device = await _connecting(store, address, identity)
        await _mounting(group, files, device, directory)
        await _reading_the_snapshot(group, files, directory)
        await _fencing(target, connection)
    finally:
        for each in nvme.connections(VOLUME):
            nvme.disconnect(each)
        mounts.unmount(directory)
        directory.parent.rmdir()
        target.withdraw(VOLUME)
        for name in (SNAPSHOT, VOLUME):
            await group.remove(name)
    print("the contract holds")


if __name__ == "__main__":
    from checkpoint_pool import config

    settings = config.load()
    first = next(iter(settings.stores[sys.argv[1]].fabrics.values()))
    asyncio.run(check(settings.thin_pool("fast"), lvm.Group, nvmet.Target, Files(), first))
