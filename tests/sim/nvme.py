"""The NVMe host of a node."""

import errno
from dataclasses import dataclass

from checkpoint_pool.adapters.nvme import Connection
from sim.hosts import Host, effect, here, hosts
from sim.network import has_path, port_is_open


@dataclass(eq=False)
class Controller:
    node: Host
    store: Host
    export: str
    name: str
    secret: str

    @property
    def subsystem(self):
        found = self.store.subsystems.get(self.export)
        return found if found and found.linked and found.nodes.get(self.name) == self.secret else None

    @property
    def is_gone(self):
        """A host that asks an open port for a subsystem that it does not have is told not to ask again."""
        if self.node.controllers.get(self.export) is not self:
            return True
        if has_path(self.node, self.store, "fabric") and port_is_open(self.store) and not self.subsystem:
            del self.node.controllers[self.export]
            return True
        return False

    @property
    def is_live(self):
        return not self.is_gone and has_path(self.node, self.store, "fabric") and self.subsystem is not None


async def load(transport):
    pass


def connections(export=None):
    found = [each for each in list(here().controllers.values()) if export in (None, each.export) and not each.is_gone]
    return [Connection("nvme0", each.export, each.store.address) for each in found]


def is_reachable(*exports):
    return all(name in here().controllers and here().controllers[name].is_live for name in exports)


def connect(export, address, store, node, secret, queues):
    target = next(each for each in hosts.values() if each.address == address)
    controller = Controller(here(), target, export, node, secret or "")
    if not (has_path(here(), target, "fabric") and controller.subsystem):
        raise OSError(errno.EIO, "Input/output error")
    with effect("nvme"):
        here().controllers.setdefault(export, controller)


def device(export, uuid):
    controller = here().controllers.get(export)
    return controller if controller and controller.is_live and controller.subsystem.uuid == uuid else None


def in_flight(connection):
    return 0 if is_reachable(connection.export) else None


def bypass_schedulers(export):
    pass


def disconnect(connection):
    with effect("nvme"):
        here().controllers.pop(connection.export, None)
