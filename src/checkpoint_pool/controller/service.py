"""`sckpt controller`"""

import asyncio
import time

from checkpoint_pool.adapters import systemd, tasks
from checkpoint_pool.adapters.slurm import Slurm
from checkpoint_pool.config import Config
from checkpoint_pool.controller.agents import Agents
from checkpoint_pool.controller.bounces import Bounces
from checkpoint_pool.controller.detection import Detection
from checkpoint_pool.controller.holds import Holds
from checkpoint_pool.controller.mail import Mail
from checkpoint_pool.controller.reconciler import Reconciler
from checkpoint_pool.controller.signals import Signals
from checkpoint_pool.controller.starts import Starts
from checkpoint_pool.controller.world import World
from checkpoint_pool.model import places
from checkpoint_pool.rpc import server
from checkpoint_pool.rpc.client import Cluster
from checkpoint_pool.rpc.tls import ClusterKey
from checkpoint_pool.rules.stores import Sightings


async def serve(config: Config, key: ClusterKey) -> None:
    world = World(config, Cluster(config, key), Slurm(), Agents(), Sightings(config, time.monotonic()))
    mail = Mail(world)
    holds = Holds(world, mail)
    starts, signals = Starts(world, holds), Signals(world)
    cycles = [tasks.Cycle(Reconciler(world, starts, holds, signals, mail).step, rest=0.2)]
    world.wake = cycles[0].wake
    if config.fast_detection.enabled:
        cycles.append(tasks.Cycle(Detection(world).step))
    remote = server.Routes(world.agents, Bounces(world, holds, starts), signals)
    listeners = [
        await server.listen(config.controller_port, key, remote.answer),
        await server.listen_locally(places.CONTROLLER_SOCKET, server.Routes(starts).answer),
    ]
    systemd.ready()
    try:
        await asyncio.gather(*(cycle.run() for cycle in cycles))
    finally:
        for listener in listeners:
            listener.close()
