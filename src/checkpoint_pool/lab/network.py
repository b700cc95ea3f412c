"""The lab's bridges and taps, in a network namespace with no route out."""

import ctypes
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from checkpoint_pool.lab.command_server import CLIENT_ADDRESS
from checkpoint_pool.lab.programs import call
from checkpoint_pool.lab.topology import CONTROL, HOSTS, NETWORKS, Host, Network

NAMESPACE = Path("/run/netns/sckpt-lab")

_CLONE_NEWNET = 0x40000000


def _ip(*commands: str) -> str:
    return call("ip", "-netns", NAMESPACE.name, "-json", "-batch", "-", stdin="\n".join(commands) + "\n")


def _bridge(network: Network) -> str:
    return f"net-{network.name}"


def create() -> None:
    """Make the networks anew. No guest may be running."""
    remove()
    call("ip", "netns", "add", NAMESPACE.name)
    commands = []
    for network in NETWORKS:
        commands += [f"link add name {_bridge(network)} type bridge", f"link set {_bridge(network)} up"]
    for host in HOSTS:
        for network in host.networks:
            tap = host.tap(network)
            commands += [f"tuntap add name {tap} mode tap", f"link set {tap} master {_bridge(network)} up"]
        commands.append(f"link set {host.tap(CONTROL)} type bridge_slave isolated on")
    _ip(
        *commands,
        f"link set {_bridge(CONTROL)} address 52:54:00:00:00:01",
        f"address add {CLIENT_ADDRESS}/24 dev {_bridge(CONTROL)}",
    )


def remove() -> None:
    if NAMESPACE.exists():
        call("ip", "netns", "delete", NAMESPACE.name)


def cut(host: Host, network: Network) -> None:
    """Take the tap off its bridge. The guest keeps its carrier, and its frames vanish."""
    _ip(f"link set {host.tap(network)} nomaster")


def mend(host: Host, network: Network) -> None:
    _ip(f"link set {host.tap(network)} master {_bridge(network)}")


def cut_links() -> list[tuple[Host, Network]]:
    if not NAMESPACE.exists():
        return []
    loose = {link["ifname"] for link in json.loads(_ip("link show")) if "master" not in link}
    return [(host, network) for host in HOSTS for network in host.networks if host.tap(network) in loose]


def guest_commands(host: Host) -> str:
    """The input of `ip -batch` that sets up the guest's side."""
    commands = []
    for index, network in enumerate(host.networks):
        commands += [
            f"link set eth{index} name {network.interface} addrgenmode none",
            f"address add {host.address(network)}/24 dev {network.interface}",
            f"link set {network.interface} up",
        ]
        # Unanswered ARP would turn a silent cut into a prompt "No route to host". A busy peer may be heard first.
        commands += [
            f"neighbour replace {peer.address(network)} lladdr {peer.mac(network)} dev {network.interface}"
            for peer in HOSTS
            if peer != host and network in peer.networks and network != CONTROL
        ]
    return "\n".join(commands) + "\n"


def inside_socket() -> socket.socket:
    """A TCP socket of the namespace. A thread enters it, so that the caller stays where it is."""

    def make() -> socket.socket:
        with NAMESPACE.open("rb") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return socket.socket()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()
