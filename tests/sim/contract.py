"""Runs one of the lab's contracts against the in-memory adapters: `python -m sim.contract store|node|slurm`."""

import asyncio
import sys

from lab import node_contract, slurm_contract, store_contract

from sim import mounts, nvmet, scheduler, slurm, thin, wiring
from sim.clock import background, loop
from sim.hosts import Host, Process, here

POOL = "sckpt-fast/pool"


class Files:
    freezer = staticmethod(mounts.freezer)

    def close(self, root):
        pass

    async def write(self, directory, name, content):
        await here().mounts[directory].write(name, content)

    async def read(self, directory):
        return await here().mounts[directory].read()


def _submit():
    slurm.queue["1"] = slurm.Job("1", 1, {}, lambda job, nodes: asyncio.sleep(600))
    return "1"


async def _slurm():
    for name in ("node1", "node2"):
        Host(name, None).up, slurm.down[name] = True, False
    background(scheduler.schedule())
    await slurm_contract.life_of_a_job(slurm.Client(), _submit)
    await slurm_contract.no_such_job(slurm.Client())
    print("the contract holds")


CONTRACTS = {
    "store": lambda: store_contract.check(POOL, thin.Group, thin.Metadata, thin.Device, nvmet.Target, host.address),
    "node": lambda: node_contract.check(POOL, thin.Group, nvmet.Target, Files(), host.address),
    "slurm": _slurm,
}

wiring.install()
host = Host("head", None)
host.up, host.groups = True, {"sckpt-fast": {}}
loop.run_until_complete(Process(host, "contract").run(CONTRACTS[sys.argv[1]]()))
