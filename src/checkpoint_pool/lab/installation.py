"""Installs the product on a guest with the commands that an administrator would use."""

import copy
from typing import Any

import yaml

from checkpoint_pool.lab import state
from checkpoint_pool.lab.guest import DATA_DISKS, Guest
from checkpoint_pool.lab.topology import FABRICS, HEAD, STORES

UNITS = {"head": ("sckpt-controller", "sckpt-agent"), "node": ("sckpt-agent",), "store": ("sckpt-store",)}

_ROLES = {"head": ("controller", "login"), "node": ("node",), "store": ("store",)}
_POOLS: dict[str, dict[str, Any]] = {
    "fast": {"stores": ["store1"]},
    "safe": {"stores": ["store1", "store2"], "copies": 2, "lost_after": "120s"},
}
# The disks are small, and the volumes are large.
_TERMS = {"size": "1T", "max_size": "4T", "overcommit": 2000, "alternates": {"main": ["spare"]}}
_KEY = "/etc/slurm/checkpoint-pool.key"


def configuration() -> bytes:
    settings: dict[str, object] = {
        "controllers": [HEAD.name],
        "stores": {
            store.name: {"fabrics": {fabric.name: store.address(fabric) for fabric in FABRICS}} for store in STORES
        },
        "fast_detection": {"enabled": True},
        "pools": {name: pool | copy.deepcopy(_TERMS) for name, pool in _POOLS.items()},
    }
    if (image := state.image()) and not image.debian.authenticates_hosts:
        settings["authenticate_hosts"] = False
    return yaml.safe_dump(settings, sort_keys=False).encode()


def install(guest: Guest) -> None:
    """The head goes first: it makes the key and the slurm.conf lines for the others."""
    host = guest.host
    guest.write({"/etc/slurm/checkpoint-pool.yaml": configuration()})
    if host != HEAD:
        guest.write({_KEY: state.CLUSTER_KEY.read()}, mode=0o600)
    for (name, pool), disk in zip(_POOLS.items(), DATA_DISKS, strict=True):
        if host.name in pool["stores"] and not guest.note(f"pool-{name}").read():
            guest.call("sckpt", "pool", "create", name, disk)
            guest.note(f"pool-{name}").write(b"made")
    slurm_lines = guest.call("sckpt", "install", *_ROLES[host.kind])
    if host == HEAD:
        state.PRODUCT_SLURM_LINES.write(slurm_lines)
        state.CLUSTER_KEY.write(guest.call("cat", _KEY))
