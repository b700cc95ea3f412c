"""This host's network interfaces."""

import array
import fcntl
import ipaddress
import socket
import struct
from contextlib import suppress
from pathlib import Path

_NET = Path("/sys/class/net")
_RDMA = Path("/sys/class/infiniband")
_LIST_ADDRESSES = 0x8912
_REQUEST = struct.calcsize("16sLLHBBB0L")
_IP_MTU, _IPV6_MTU = 14, 24


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:  # A link that is down has no speed, and an empty slot of a GID table has no device.
        return ""


def by_address() -> dict[str, str]:
    buffer = array.array("B", bytes(1024 * _REQUEST))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
        reply = fcntl.ioctl(any_socket, _LIST_ADDRESSES, struct.pack("iP", len(buffer), buffer.buffer_info()[0]))
    listing = buffer.tobytes()[: struct.unpack("iP", reply)[0]]
    found = {
        socket.inet_ntoa(listing[at + 20 : at + 24]): listing[at : at + 16].split(b"\0")[0].decode().partition(":")[0]
        for at in range(0, len(listing), _REQUEST)
    }
    for words in map(str.split, _text(Path("/proc/net/if_inet6")).splitlines()):
        found[str(ipaddress.IPv6Address(int(words[0], 16)))] = words[-1]
    return found


def mtu_towards(address: str) -> int:
    """0 if there is no route. Nothing is sent."""
    six = ":" in address
    with suppress(OSError), socket.socket(socket.AF_INET6 if six else socket.AF_INET, socket.SOCK_DGRAM) as route:
        route.connect((address, 1))
        return route.getsockopt(*((socket.IPPROTO_IPV6, _IPV6_MTU) if six else (socket.IPPROTO_IP, _IP_MTU)))
    return 0


def _rdma_port(interface: str) -> Path | None:
    return next(
        (each.parents[2] for each in _RDMA.glob("*/ports/*/gid_attrs/ndevs/*") if _text(each) == interface), None
    )


def has_rdma(interface: str) -> bool:
    """InfiniBand's own interfaces, of type 32, are in no GID table."""
    return _text(_NET / interface / "type") == "32" or _rdma_port(interface) is not None


def traffic(interface: str, rdma: bool) -> tuple[int, int]:
    """The bytes received and sent. RDMA in hardware bypasses the interface's counters, and counts in fours."""
    if rdma:
        number = int(_text(_NET / interface / "dev_port") or 0) + 1
        port = _rdma_port(interface) or next((_NET / interface).glob(f"device/infiniband/*/ports/{number}"), None)
        if port and (received := _text(port / "counters/port_rcv_data")).isdigit():
            return 4 * int(received), 4 * int(_text(port / "counters/port_xmit_data") or 0)
    counters = _NET / interface / "statistics"
    return int(_text(counters / "rx_bytes") or 0), int(_text(counters / "tx_bytes") or 0)


def speed(interface: str) -> int | None:
    """In bytes for each second."""
    megabits = _text(_NET / interface / "speed")
    return int(megabits) * 125_000 or None if megabits.isdigit() else None
