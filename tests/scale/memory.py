"""Tells a service's memory from the harness's, with which it shares a process."""

import asyncio
import gc
import sys
from pathlib import Path
from types import ModuleType

from sim import clock, hosts, network, thin

_NOT_ITS_OWN = (type, ModuleType, clock.Loop, hosts.Host, hosts.Process, network.End, thin.Volume)


def resident(field="VmRSS"):
    """Of this process. `VmHWM` is its peak."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) << 10


def held_by(host):
    """The bytes of every object that the service's tasks can reach without passing through the harness."""
    seen = {id(vars(module)) for module in list(sys.modules.values())}
    found, total = [task for task in asyncio.all_tasks() if task.process is host.service], 0
    while found:
        each = found.pop()
        if id(each) not in seen and not isinstance(each, _NOT_ITS_OWN):
            seen.add(id(each))
            total += sys.getsizeof(each)
            found += gc.get_referents(each)
    return total
