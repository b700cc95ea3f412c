"""The lab's hosts, networks and addresses."""

from dataclasses import dataclass
from typing import Literal

from checkpoint_pool.errors import Refused


@dataclass(frozen=True)
class Network:
    name: str
    number: int
    prefix: str
    interface: str


MGMT = Network("mgmt", 1, "203.0.113", "mgmt")
FABRICS = (Network("a", 2, "192.0.2", "fabric-a"), Network("b", 3, "198.51.100", "fabric-b"))
# Carries `lab run` alone, so that it works with the others cut.
CONTROL = Network("control", 4, "198.18.0", "control")
NETWORKS = (MGMT, *FABRICS, CONTROL)


@dataclass(frozen=True)
class Host:
    name: str
    kind: Literal["head", "store", "node"]
    number: int
    memory_mib: int

    @property
    def networks(self) -> tuple[Network, ...]:
        """In the order of the guest's network cards."""
        return (MGMT, CONTROL) if self.kind == "head" else NETWORKS

    def address(self, network: Network) -> str:
        return f"{network.prefix}.{self.number}"

    def mac(self, network: Network) -> str:
        return f"52:54:00:00:{network.number:02x}:{self.number:02x}"

    def tap(self, network: Network) -> str:
        return f"{self.name}-{network.name}"


HEAD = Host("head", "head", 10, 1536)
STORES = tuple(Host(f"store{index}", "store", 10 + index, 1536) for index in (1, 2))
NODES = tuple(Host(f"n{index}", "node", 20 + index, 4096) for index in (1, 2, 3, 4))
HOSTS = (HEAD, *STORES, *NODES)

USERS = {"user1": 2001, "user2": 2002}


def host_named(name: str) -> Host:
    for host in HOSTS:
        if host.name == name:
            return host
    raise Refused(f"the lab has no host {name!r}. Its hosts are {', '.join(host.name for host in HOSTS)}")


def network_named(host: Host, name: str) -> Network:
    """One of the host's networks that may be cut."""
    networks = {network.name: network for network in host.networks if network != CONTROL}
    if name not in networks:
        raise Refused(f"{host.name} is on no network {name!r}. It is on {', '.join(networks)}")
    return networks[name]
