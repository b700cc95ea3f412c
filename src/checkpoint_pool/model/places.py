"""Where the product keeps things on a host. The shim, the hooks and `save()` know the ones under /run too."""

from pathlib import Path

CONFIG = Path("/etc/slurm/checkpoint-pool.yaml")
KEY = Path("/etc/slurm/checkpoint-pool.key")
STATE = Path("/var/lib/checkpoint-pool")

CATALOGUE = STATE / "catalogue.sqlite"
RUN = Path("/run/checkpoint-pool")
AGENT_SOCKET = RUN / "agent.sock"
SUBMIT_SOCKET = RUN / "submit.sock"
CONTROLLER_SOCKET = RUN / "controller.sock"
JOBS = RUN / "jobs"
RECORDS = RUN / "records"
HOOKS = RUN / "hooks"
DIRS = RUN / "dirs"
PEERS = RUN / "peers"
PROBES = RUN / "probes"
SNAPSHOTS = RUN / "snapshots"

LIBRARY = Path("/usr/local/lib/checkpoint-pool")


def shipped(folder: str) -> Path:
    """`hooks`, `spank` or `etc`, as the package carries it."""
    return Path(__file__).parents[1] / "shipped" / folder
