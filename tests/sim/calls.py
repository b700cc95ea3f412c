"""How hooks, jobs and users reach the service on a host."""

from contextlib import contextmanager

from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model import places
from checkpoint_pool.rpc import wire
from checkpoint_pool.rpc.channel import Channel
from sim import network


@contextmanager
def connected(host):
    path = places.CONTROLLER_SOCKET if host.name == "head" else places.AGENT_SOCKET
    try:
        channel = Channel(*network.open_locally(host, path), f"the service on {host.name}")
    except OSError:
        raise Unavailable(f"no service is running on {host.name}") from None
    try:
        yield channel
    finally:
        channel.close()


async def ask(host, call, limit=900):
    with connected(host) as channel:
        await channel.write(wire.request_line(call))
        return await channel.receive(wire.reply_type(call), limit)
