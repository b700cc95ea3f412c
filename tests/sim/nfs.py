"""The first node's volume, as the other nodes of a job reach it. Their writes are not cached."""

import asyncio
import errno

from sim.clock import pause
from sim.files import HostPath
from sim.hosts import effect, here, hosts
from sim.network import has_path


class Server:
    async def export(self, directory, uuid, clients):
        await pause(0.05)
        with effect("mount"):
            if clients:
                here().shares.setdefault(directory, set()).update(clients)

    async def drop_strays(self):
        pass

    async def unexport(self, directory):
        with effect("mount"):
            here().shares.pop(directory, None)


class Mount:
    volume = None

    def __init__(self, server, path):
        self._client, self.server, self._path, self.dead = here(), server, path, False
        self._served = server.mounts[path]

    async def _reached(self):
        while not (self.dead or has_path(self._client, self.server, "fabric")):  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        if self.dead or self.server.mounts.get(self._path) is not self._served:
            raise OSError(errno.ESTALE, "Stale file handle")
        return self._served

    @property
    def open_files(self):
        return self._served.open_files

    async def read(self):
        return await (await self._reached()).read()

    async def write(self, name, content):
        await (await self._reached()).write(name, content)

    async def flush(self):
        if self.dead:
            raise OSError(errno.EIO, "Input/output error")


def mount(address, path, directory):
    server, path = next(each for each in hosts.values() if each.address == address), HostPath(path)
    if here().address not in server.shares.get(path, ()) or path not in server.mounts:
        raise OSError(errno.EACCES, "Permission denied")
    with effect("mount"):
        here().mounts[directory] = Mount(server, path)


def address_of(directory):
    return here().mounts[directory].server.address if directory in here().mounts else None


def sever(directory):
    if directory in here().mounts:
        here().mounts[directory].dead = True
