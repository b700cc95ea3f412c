"""`make bench`: each figure beside its baseline, in one lab run. `PARTS="copy shared"` runs some alone."""

import sys

import basics
import stores
from driver import Cluster

from checkpoint_pool.lab import Lab

PARTS = {
    "recovery": basics.recovery,
    "watching": basics.report_watching,
    "commands": basics.report_commands,
    "copy": stores.second_copy,
    "per-node": stores.per_node,
    "shared": stores.shared,
}
# These are measured while `recovery` waits for Slurm's timers.
WITHIN_RECOVERY = ("watching", "commands")

if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    parts = [PARTS[name] for name in sys.argv[1:] or PARTS if sys.argv[1:] or name not in WITHIN_RECOVERY]
    lab = Lab(progress=print)
    lab.up()
    for part in parts:
        cluster = Cluster(lab)
        try:
            part(cluster)
        finally:
            cluster.reset()
