"""What a host can tell about its way to an address."""

import asyncio
import errno
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress


def source_for(address: str) -> str | None:
    """This host's own address on the route there, if it has one. Nothing is sent."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as route:
        route.connect((address, 1))
        return str(route.getsockname()[0])
    return None


def sources(fabrics: Mapping[str, str]) -> dict[str, str]:
    return {name: source for name, address in fabrics.items() if (source := source_for(address))}


async def knock(address: str, port: int, limit: float) -> None:
    """Raises OSError unless something listens there."""
    async with asyncio.timeout(limit):
        _, writer = await asyncio.open_connection(address, port)
    writer.close()


async def answers(address: str, port: int, limit: float) -> bool:
    """The kernel answers for a service that is busy or stopped, so only silence counts against the host."""
    try:
        await knock(address, port, limit)
    except OSError as error:
        return not (isinstance(error, TimeoutError) or error.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH))
    return True


async def any_answers(addresses: Iterable[str], port: int, limit: float) -> bool:
    knocks = [asyncio.ensure_future(answers(address, port, limit)) for address in addresses]
    try:
        for each in asyncio.as_completed(knocks):
            if await each:
                return True
        return False
    finally:
        for pending in knocks:
            pending.cancel()
