"""`sckpt controller`"""

import asyncio
import logging
import time
from contextlib import suppress

from checkpoint_pool.adapters import journal, pyslurm, systemd, tasks
from checkpoint_pool.adapters.slurm import Slurm
from checkpoint_pool.config import Config
from checkpoint_pool.controller.agents import Agents, shrink_tls_buffers
from checkpoint_pool.controller.bounces import Bounces
from checkpoint_pool.controller.checkup import Checkups
from checkpoint_pool.controller.detection import Detection
from checkpoint_pool.controller.drains import Drains
from checkpoint_pool.controller.health import Health
from checkpoint_pool.controller.holds import Holds
from checkpoint_pool.controller.mail import Mail
from checkpoint_pool.controller.reconciler import Reconciler
from checkpoint_pool.controller.signals import Signals
from checkpoint_pool.controller.starts import Starts
from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model import places
from checkpoint_pool.rpc import server
from checkpoint_pool.rpc.client import Cluster
from checkpoint_pool.rpc.tls import ClusterKey
from checkpoint_pool.rules.outlook import Sightings

ELECTION_PERIOD = 3

log = logging.getLogger(__name__)


async def serve(config: Config, key: ClusterKey, name: str) -> None:
    """Beside a backup slurmctld it listens on nothing, so hooks and agents find the one that is in control."""
    slurm = await pyslurm.connect()
    if len(config.controllers) == 1:
        return await _control(config, key, slurm, name)
    systemd.ready()
    log.info("standing by until the slurmctld on %s is in control", name)
    await _until(slurm, name, active=True)
    log.info("in control")
    controlling = asyncio.ensure_future(_control(config, key, slurm, name))
    await asyncio.wait(
        [controlling, asyncio.ensure_future(_until(slurm, name, active=False))], return_when=asyncio.FIRST_COMPLETED
    )
    if controlling.done():
        return controlling.result()
    log.info("another slurmctld has taken control")
    systemd.start_anew()


async def _until(slurm: Slurm, name: str, active: bool) -> None:
    while True:
        with suppress(Unavailable):
            if await slurm.is_active_controller(name) == active:
                return
        await asyncio.sleep(ELECTION_PERIOD)


async def _control(config: Config, key: ClusterKey, slurm: Slurm, name: str) -> None:
    shrink_tls_buffers()
    world = World(config, Cluster(config, key), slurm, Agents(), Sightings(config, time.monotonic()))
    mail = Mail(world)
    holds = Holds(world, mail)
    starts, signals = Starts(world, holds), Signals(world)
    cycles = [tasks.Cycle(Reconciler(world, starts, holds, signals, mail).step, rest=0.2)]
    world.wake = cycles[0].wake
    if config.fast_detection.enabled:
        cycles.append(tasks.Cycle(Detection(world).step))
    health, checkups = Health(world, starts), Checkups(name, config, key, world.agents)
    journal.series_of.append(health.series_of)
    cycles.append(tasks.Cycle(health.step))
    remote = server.Routes(world.agents, Bounces(world, holds, starts), Drains(world), signals, health, checkups)
    listeners = [
        await server.listen(config.controller_port, key, remote.answer),
        await server.listen_locally(places.CONTROLLER_SOCKET, server.Routes(starts).answer, slurm.slurm_uid),
    ]
    systemd.ready()
    try:
        await asyncio.gather(*(cycle.run() for cycle in cycles))
    finally:
        for listener in listeners:
            listener.close()
