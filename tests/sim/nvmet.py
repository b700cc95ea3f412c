"""The NVMe target of a store."""

from dataclasses import dataclass

from checkpoint_pool.errors import Unavailable
from sim import thin
from sim.hosts import effect, here


@dataclass
class Subsystem:
    volume: thin.Volume
    uuid: str
    nodes: dict
    linked: bool = False


class Target:
    def __init__(self, store):
        self._addresses = list(store.fabrics.values())

    async def load(self):
        pass

    def secret_of(self, node):
        return next((each.nodes[node] for each in here().subsystems.values() if node in each.nodes), "")

    def exports(self):
        return list(here().subsystems)

    def define(self, name, device, uuid, nodes):
        try:
            volume = thin.at(device)
        except OSError as error:
            raise Unavailable(f"nvmet cannot export {name}: {error}") from None
        with effect("nvmet"):
            here().subsystems.setdefault(name, Subsystem(volume, uuid, {})).nodes.update(nodes)
            # The kernel has one key for each host, whatever the subsystem.
            for each in here().subsystems.values():
                each.nodes.update({node: secret for node, secret in nodes.items() if node in each.nodes})

    def publish(self, names):
        for name in names:
            with effect("nvmet"):
                if name not in here().subsystems:
                    return self._addresses
                here().subsystems[name].linked = True
        return []

    def close_ports(self, names):
        for name in here().subsystems.keys() & set(names):
            here().subsystems[name].linked = False

    def withdraw(self, name):
        with effect("nvmet"):
            here().subsystems.pop(name, None)

    def announce_size(self, name):
        pass

    async def silence(self):
        return {}
