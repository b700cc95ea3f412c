"""`make bench`: each figure beside its baseline, in one lab run. `PARTS="copy shared"` runs some alone."""

import sys

import basics
import saving
import stores
import writing
from driver import Cluster

import hooks
from checkpoint_pool.lab import Lab

PARTS = {
    "hooks": hooks.start_and_end,
    "no-pool": hooks.without_pool,
    "automatic": saving.automatic,
    "save": saving.explicit,
    "io": writing.speed,
    "paths": writing.two_paths,
    "amplification": writing.amplification,
    "small-files": writing.small_files,
    "idle": basics.idle_agent,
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
