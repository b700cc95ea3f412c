"""`python -m scale.links N` prints the MiB that N agents' links cost the controller, over real TLS on the loopback."""

import asyncio
import multiprocessing
import resource
import sys
import tempfile
from functools import partial
from pathlib import Path

from checkpoint_pool.controller import agents
from checkpoint_pool.install.files import place
from checkpoint_pool.install.key import new_key
from checkpoint_pool.model.units import MIB
from checkpoint_pool.rpc import server
from checkpoint_pool.rpc.client import Peer
from checkpoint_pool.rpc.controller_calls import Attend
from checkpoint_pool.rpc.link import Link
from checkpoint_pool.rpc.tls import ClusterKey
from scale.memory import resident

HOST = "127.0.0.1"


async def _attend(controller, node):
    async with controller.converse(Attend(node)) as channel:
        await Link(channel, server.Routes()).run(dialled=True)


def _be_agents(count, port, path):
    async def attend_all():
        controller = Peer("the controller", [HOST], port, ClusterKey(path))
        async with asyncio.TaskGroup() as group:
            for number in range(count):
                group.create_task(_attend(controller, f"node{number}"))
                await asyncio.sleep(0.005)

    asyncio.run(attend_all())


async def _measure(count, path):
    agents.shrink_tls_buffers()
    links = agents.Agents()
    listener = await server.listen(0, ClusterKey(path), server.Routes(links).answer)
    before, port = resident(), listener.sockets[0].getsockname()[1]
    others = multiprocessing.get_context("spawn").Process(target=_be_agents, args=(count, port, path))
    others.start()
    try:
        async with asyncio.timeout(300):
            while len(links.connected()) < count:
                assert others.is_alive()
                await asyncio.sleep(0.2)
        return (resident() - before) / MIB
    finally:
        others.kill()
        while links.connected():  # noqa: ASYNC110
            await asyncio.sleep(0.1)


if __name__ == "__main__":
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    asyncio.start_server = partial(asyncio.start_server, host=HOST)
    with tempfile.TemporaryDirectory() as directory:
        place(key := Path(directory, "key"), new_key(), 0o600)
        print(asyncio.run(_measure(int(sys.argv[1]), key)))
