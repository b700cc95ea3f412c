"""What a directed history is written with: jobs that do as they are told, and waiting for things to happen."""

import asyncio

from checkpoint_pool.model.ref import Ref
from sim import calls, history, network, observer, slurm, thin, workload
from sim.clock import loop
from sim.hosts import Process, hosts
from sim.workload import facts


async def boot(stores=2, copies=2, **settings):
    config = history.boot(stores, {"pool": copies}, **settings)
    await asyncio.sleep(8)
    return config


async def until(condition, patience=200, step=0.2):
    deadline = loop.now + patience
    while not (found := condition()):
        assert loop.now < deadline, f"what was awaited did not happen in {patience} s"
        await asyncio.sleep(step)
    return found


def as_user(work):
    return Process(hosts["login"], "user", slurm.UID).run(work)


def ask(call):
    return as_user(calls.ask(hosts["login"], call))


def cut(one, other=None):
    network.cuts.append((hosts[one], hosts.get(other), ("mgmt", "fabric")))


def upset_lvm(mishap, command, part_of_name="", store=None, times=1):
    """Gives the list to which each volume that meets the mishap is added."""
    met = []

    def choose(where, name, volume):
        if name == command and part_of_name in volume and store in (None, where) and len(met) < times:
            met.append(volume)
            return mishap
        return None

    thin.weather.mishap = choose
    return met


def volumes(store):
    return hosts[store].groups["sckpt-pool"]


class Puppet(workload.Script):
    def __init__(self, label, line=None, nodes=(), width=1, **options):
        options = {"pool": "pool", "keep": "5"} | options
        super().__init__(line or options.get("name", label), None, int(options["keep"]))
        self.job = workload.enqueue(label, width, options, self)
        self.job.favourites = nodes
        self.found = []
        """For each run, the state that it resumed from."""
        self.mount = self.key = self._orders = None

    async def _go_on(self, nodes, directory, mounts, state, run):
        self.found.append(state)
        self.mount, self.key, self._orders = mounts[0], directory.name, (orders := asyncio.Queue())
        while order := await orders.get():
            wait, done = order
            state = await self._write(mounts, state)
            done.set_result(state if wait is None else await self._save(nodes[0], directory, state, run, wait))
        return 0

    async def runs(self, times=1):
        await until(lambda: len(self.found) >= times)
        return self

    def save(self, wait=False):
        """Writes the next state first. Gives the save, if it was acknowledged."""
        self._orders.put_nowait((wait, done := loop.create_future()))
        return asyncio.wait_for(done, 400)

    def write(self):
        return self.save(wait=None)

    async def finish(self):
        self._orders.put_nowait(None)
        await until(lambda: self.job.listed().finished)
        assert self.job.state == "COMPLETED", self.job.state

    @property
    def dossier(self):
        found = [observer.dossiers(host).get(self.key) for host in hosts.values() if host.groups and host.up]
        return max(filter(None, found), key=lambda each: each.version)

    @property
    def series(self):
        return self.dossier.series

    @property
    def numbers(self):
        return [each.number for each in self.dossier.checkpoints if not each.deleted]


def ref(save):
    return Ref(save.line, save.number)


def files(save):
    return dict.fromkeys(facts.states[save.state].names, str(save.state))
