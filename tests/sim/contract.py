"""Runs the lab's contract for LVM and nvmet against the in-memory ones."""

from lab.store_contract import check

from sim import nvmet, thin, wiring
from sim.clock import loop
from sim.hosts import Host, Process

wiring.install()
host = Host("store1", None)
host.up, host.groups = True, {"sckpt-fast": {}}
checking = check("sckpt-fast/pool", thin.Group, thin.Metadata, thin.Device, nvmet.Target, host.address)
loop.run_until_complete(Process(host, "contract").run(checking))
