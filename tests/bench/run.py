"""`make bench`: each figure beside its baseline, in one lab run. `PARTS="copy shared"` runs some alone."""

import sys
import time
import traceback

import basics
import growth
import reading
import saving
import starting
import stores
import writing
from driver import Cluster

from checkpoint_pool.lab import Lab

PARTS = {
    "hooks": starting.start_and_end,
    "os-brick": starting.beside_brick,
    "no-pool": starting.without_pool,
    "automatic": saving.automatic,
    "save": saving.explicit,
    "io": writing.speed,
    "paths": writing.two_paths,
    "amplification": writing.amplification,
    "small-files": writing.small_files,
    "large": reading.large,
    "small": reading.small,
    "versions": reading.versions,
    "idle": basics.idle_agent,
    "recovery": basics.recovery,
    "watching": basics.report_watching,
    "commands": basics.report_commands,
    "copy": stores.second_copy,
    "per-node": stores.per_node,
    "shared": stores.shared,
    "files": growth.files,
    "checkpoints": growth.checkpoints,
    "jobs": growth.jobs,
}
# These are measured while `recovery` waits for Slurm's timers.
WITHIN_RECOVERY = ("watching", "commands")

if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    names, failed = sys.argv[1:] or [name for name in PARTS if name not in WITHIN_RECOVERY], []
    if unknown := set(names) - PARTS.keys():
        sys.exit(f"There is no part {min(unknown)}. Choose from: {' '.join(PARTS)}")
    lab = Lab(progress=print)
    lab.up()
    for name in names:
        cluster, began = Cluster(lab), time.monotonic()
        try:
            PARTS[name](cluster)
        except Exception:
            traceback.print_exc()
            failed.append(name)
        cluster.reset()
        print(f"({name} took {time.monotonic() - began:.0f} s)\n")
    sys.exit(f"These parts failed: {' '.join(failed)}" if failed else 0)
