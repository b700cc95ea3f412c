"""`sckpt agent`"""

import asyncio

from checkpoint_pool.adapters import journal, nfs, systemd, tasks
from checkpoint_pool.adapters.slurm import Slurm
from checkpoint_pool.agent.fabric import Fabric
from checkpoint_pool.agent.health import Health, Overviews
from checkpoint_pool.agent.host import Host
from checkpoint_pool.agent.jobs import Jobs
from checkpoint_pool.agent.killed_hooks import KilledHooks
from checkpoint_pool.agent.orders import Orders
from checkpoint_pool.agent.relay import Relay
from checkpoint_pool.agent.submissions import Submissions
from checkpoint_pool.config import Config
from checkpoint_pool.examination.host import Examiner
from checkpoint_pool.model import places
from checkpoint_pool.rpc import server
from checkpoint_pool.rpc.client import Cluster
from checkpoint_pool.rpc.tls import ClusterKey


async def serve(config: Config, key: ClusterKey, node: str) -> None:
    for directory, mode in (
        (places.JOBS, 0o711),
        (places.DIRS, 0o755),
        (places.PEERS, 0o755),
        (places.RECORDS, 0o700),
        (places.PROBES, 0o700),
        (places.HOOKS, 0o700),
    ):
        directory.mkdir(mode=mode, exist_ok=True)
    cluster, slurm = Cluster(config, key), Slurm()
    fabric = Fabric(config, node)
    jobs = Jobs(Host(node, config, cluster, slurm, fabric, nfs.Server()))
    health = Health(config, jobs)
    journal.series_of.append(health.series_of)
    jobs.adopt()
    listeners = [
        await server.listen_locally(
            places.AGENT_SOCKET, server.Routes(jobs, Relay(config, cluster), Overviews(cluster.controller)).answer
        ),
        await server.listen_locally(places.SUBMIT_SOCKET, Submissions(config, cluster, slurm).answer),
    ]
    systemd.ready()
    orders = Orders(cluster.controller, jobs, fabric, health, Examiner(node, config, key))
    steps = (orders.attend, jobs.tidy, health.step, KilledHooks(node, cluster.controller).step)
    try:
        await asyncio.gather(*(tasks.Cycle(step).run() for step in steps))
    finally:
        for listener in listeners:
            listener.close()
