"""Tries the way to a store on one fabric. It uses TCP, since sites filter ICMP and images lack `ping`."""

import asyncio

from msgspec.structs import replace

from checkpoint_pool.adapters import interfaces, network
from checkpoint_pool.config import Store
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.checkup import Way
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.client import Peer
from checkpoint_pool.rpc.health_calls import Echo
from checkpoint_pool.rpc.tls import ClusterKey

LIMIT = 8
LONGEST_ECHO = 1 << 20
_HEADERS = 200


async def tried(name: str, store: Store, fabric: str, key: ClusterKey, for_volumes: bool) -> Way:
    address = store.fabrics[fabric]
    way = Way(store=name, fabric=fabric, address=address, mtu=interfaces.mtu_towards(address))
    if not (source := network.source_for(address)):
        return replace(way, fault="route")
    if for_volumes and store.transport == "rdma" and not interfaces.has_rdma(interfaces.by_address().get(source, "")):
        return replace(way, fault="rdma")
    try:
        async with Peer(name, [address], store.port, key).converse(Echo(source)) as channel:
            way = replace(way, far_mtu=await channel.receive(int, LIMIT))
            if not await _carries(channel, min(way.mtu, way.far_mtu)):
                return replace(way, fault="frames")
    except Failure as failure:
        return replace(way, fault="silent", detail=str(failure))
    # nvmet listens only while it exports something, so a refusal is an answer too.
    if for_volumes and store.transport == "tcp" and not await network.answers(address, store.nvme_port, LIMIT):
        return replace(way, fault="filtered")
    return way


async def _carries(channel: Channel, mtu: int) -> bool:
    """One frame that is nearly full comes first, since a virtual switch passes a train of segments whole."""
    try:
        async with asyncio.timeout(LIMIT):
            for size in (max(mtu - _HEADERS, 1), max(4 * mtu, 1)):
                await channel.send_blob(bytes(size))
                await channel.receive_blob(size)
    except TimeoutError:
        return False
    await channel.send_blob(b"")
    return True


async def echo(call: Echo, channel: Channel) -> None:
    await channel.send(interfaces.mtu_towards(call.source))
    try:
        async with asyncio.timeout(4 * LIMIT):
            while blob := await channel.receive_blob(LONGEST_ECHO):
                await channel.send_blob(blob)
    except TimeoutError:
        pass  # The caller reports it.
