"""What the parts of an agent share."""

from dataclasses import dataclass

from checkpoint_pool.adapters import nfs
from checkpoint_pool.adapters.slurm import Slurm
from checkpoint_pool.agent.fabric import Fabric
from checkpoint_pool.config import Config
from checkpoint_pool.rpc.client import Cluster


@dataclass(frozen=True)
class Host:
    name: str
    config: Config
    cluster: Cluster
    slurm: Slurm
    fabric: Fabric
    server: nfs.Server
