"""Tries the way to a store on one fabric. It uses TCP, since sites filter ICMP and images lack `ping`."""

import asyncio
import os
import socket

from msgspec.structs import replace

from checkpoint_pool.adapters import interfaces, network
from checkpoint_pool.config import Store
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.checkup import Way
from checkpoint_pool.rpc import wire
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.health_calls import Echo
from checkpoint_pool.rpc.tls import ClusterKey

LIMIT = 10
SMALL_SEGMENT = 1000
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
        await network.knock(address, store.port, LIMIT)
        try:
            way = replace(way, far_mtu=await _echoed(way, store.port, source, key, None))
        except TimeoutError:
            # Even the TLS handshake can need large frames. If small ones do better, the store was not at fault.
            return replace(way, fault="frames", far_mtu=await _echoed(way, store.port, source, key, SMALL_SEGMENT))
    except (Failure, OSError) as error:
        reason = os.strerror(error.errno).lower() if isinstance(error, ConnectionError) and error.errno else str(error)
        return replace(way, fault="silent", detail=reason or "timed out")
    # nvmet listens only while it exports something, so a refusal is an answer too.
    if for_volumes and store.transport == "tcp" and not await network.answers(address, store.nvme_port, LIMIT):
        return replace(way, fault="filtered")
    return way


async def _echoed(way: Way, port: int, source: str, key: ClusterKey, segment: int | None) -> int:
    """Gives the store's MTU."""
    with socket.socket(socket.AF_INET6 if ":" in way.address else socket.AF_INET) as connection:
        connection.setblocking(False)
        if segment:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, segment)
        async with asyncio.timeout(LIMIT):
            await asyncio.get_running_loop().sock_connect(connection, (way.address, port))
            reader, writer = await asyncio.open_connection(sock=connection.dup(), ssl=key.client, server_hostname="")
            try:
                channel = Channel(reader, writer, way.store)
                await channel.write(wire.request_line(Echo(source)))
                far_mtu = await channel.receive(int)
                mtu = min(way.mtu, far_mtu)
                # One frame that is nearly full comes first, since a virtual switch passes a train of segments whole.
                for size in (max(mtu - _HEADERS, 1), max(4 * mtu, 1)):
                    await channel.send_blob(bytes(size))
                    await channel.receive_blob(size)
                await channel.send_blob(b"")
                return far_mtu
            finally:
                writer.transport.abort()


async def echo(call: Echo, channel: Channel) -> None:
    await channel.send(interfaces.mtu_towards(call.source))
    try:
        async with asyncio.timeout(4 * LIMIT):
            while blob := await channel.receive_blob(LONGEST_ECHO):
                await channel.send_blob(blob)
    except TimeoutError:
        pass  # The caller reports it.
