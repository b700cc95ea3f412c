"""Limits the rate of a host's link, from outside the guest."""

import json

from checkpoint_pool.lab.network import NAMESPACE
from checkpoint_pool.lab.programs import call
from checkpoint_pool.lab.topology import HOSTS, Host, Network

# Twice the largest frame that a guest with segmentation offload sends.
_SMALLEST_BURST = 128 * 1024


def _batch(program: str, *commands: str) -> str:
    script = "\n".join(commands) + "\n"
    advice = "Limiting a link needs the kernel's ifb, sch_tbf, sch_ingress, cls_u32 and act_mirred"
    return call(program, "-netns", NAMESPACE.name, "-json", "-batch", "-", stdin=script, advice=advice)


def _detour(host: Host, network: Network) -> str:
    """Only outgoing frames can be queued, so those from the guest pass through a device of their own."""
    return f"{host.tap(network)}-in"


def limited_links() -> list[tuple[Host, Network]]:
    if not NAMESPACE.exists():
        return []
    devices = {link["ifname"] for link in json.loads(_batch("ip", "link show"))}
    return [(host, network) for host in HOSTS for network in host.networks if _detour(host, network) in devices]


def limit(host: Host, network: Network, megabits: int) -> None:
    tap, detour = host.tap(network), _detour(host, network)
    bucket = f"root tbf rate {megabits}mbit burst {max(_SMALLEST_BURST, megabits * 1250)} latency 50ms"
    lift(host, network)
    _batch("ip", f"link add name {detour} up type ifb")
    _batch(
        "tc",
        f"qdisc add dev {tap} {bucket}",
        f"qdisc add dev {detour} {bucket}",
        f"qdisc add dev {tap} ingress",
        f"filter add dev {tap} ingress protocol all u32 match u32 0 0 action mirred egress redirect dev {detour}",
    )


def lift(host: Host, network: Network) -> None:
    if (host, network) not in limited_links():
        return
    tap = host.tap(network)
    # An interrupted `limit` leaves only some of them.
    present = {each["kind"] for each in json.loads(_batch("tc", f"qdisc show dev {tap}"))}
    places = {"ingress": "ingress", "tbf": "root"}
    _batch("tc", *(f"qdisc delete dev {tap} {place}" for kind, place in places.items() if kind in present))
    _batch("ip", f"link delete {_detour(host, network)}")
