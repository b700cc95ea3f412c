"""Passes calls between the nodes of one run."""

from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.rpc import wire
from checkpoint_pool.rpc.channel import Channel
from checkpoint_pool.rpc.client import outcomes
from checkpoint_pool.rpc.crew_calls import Join, PassOn
from checkpoint_pool.rpc.link import Link, Links
from checkpoint_pool.rpc.server import Relayed, Routes
from checkpoint_pool.store.catalogue import Catalogue

RECONNECT = 2


class Crews:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._links: Links[tuple[str, int, str]] = Links()
        self._routes = Routes(self)

    async def join(self, call: Join, channel: Channel) -> Relayed:
        self._catalogue.live(call.series, call.epoch)
        await channel.send(None)
        await self._links.serve((call.series, call.epoch, call.node), Link(channel, self._routes))
        return Relayed()

    async def pass_on(self, call: PassOn) -> dict[str, bytes]:
        self._catalogue.live(call.series, call.epoch)

        async def ask(node: str) -> bytes:
            name, peer = (call.series, call.epoch, node), f"sckpt-agent on {node}"
            link = await self._links.awaited(name, RECONNECT)
            if link is None:
                self._links.forget(name)
                raise Unavailable(f"{peer} is not connected")
            return await link.exchange(call.line, call.seconds, peer)

        found = await outcomes({node: ask(node) for node in call.nodes})
        return {node: wire.error_line(line) if isinstance(line, Failure) else line for node, line in found.items()}
