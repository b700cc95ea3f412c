"""Jobs that write, save and resume, and keep their own record of it."""

import asyncio
import itertools
import json
from contextlib import suppress

from promises import facts as seen
from promises.checker import state_of

from checkpoint_pool.errors import Failure
from checkpoint_pool.model import places
from checkpoint_pool.rpc.agent_calls import Save
from sim import calls, slurm
from sim.clock import dice, loop, pause
from sim.files import HostPath
from sim.hosts import log

facts = seen.Facts()
names = ["alpha", "beta"]
_labels = itertools.count(101)
_jobs = {}
"""The first job of each line."""
named = set()
"""The lines that a command or an option has named."""
reused = set()
"""The ids that two jobs have had. Nobody names those, since it is open which job is meant."""


def is_nameable(line):
    return line.rstrip("'") not in reused


def submit(pools, most_nodes, label=None):
    """A `label` is that of a job which Slurm has forgotten."""
    own = f"{label}'" if label else str(next(_labels))
    label, width = label or own, dice.choice([1, 1, 2, most_nodes])
    options = {"pool": dice.choice(pools), "keep": str(dice.randint(1, 3))}
    options["layout"] = dice.choice(["shared", "per-node"])
    line, source = dice.choice([own, own, *names]), None
    sources = [each for each in facts.saves if each.pinned and each.copied and not each.forfeited]
    if line == own and sources and dice.random() < 0.7:
        source = dice.choice(sources)
    if model := _jobs.get(source.line if source else line):
        width, options = model.width, {name: model.options[name] for name in ("pool", "keep", "layout")}
    if source:
        options["from"] = f"{source.line}@{source.number}"
    if line != own:
        options["name"] = line
    job = enqueue(label, width, options, Script(line, source and source.state, int(options["keep"])))
    _jobs.setdefault(line, job)
    return job


def enqueue(label, width, options, script):
    log.info("job %s is submitted for %d nodes with %s", label, width, options)
    slurm.queue[label] = slurm.Job(label, width, options, script)
    return slurm.queue[label]


def _term(node, directory):
    records = (json.loads(each[0]) for path, each in node.files.items() if path.startswith(f"{places.RECORDS}/"))
    return max((each["series"]["term"] for each in records if each["series"]["key"] == directory.name), default=0)


class Script:
    def __init__(self, line, source, keep):
        self.line, self._source, self._keep = line, source, keep
        self._left, self._pace = dice.randint(3, 9), dice.choice([1, 6, 12, 16])

    async def __call__(self, job, nodes):
        folder = str(places.JOBS / job.label)
        handed = [node.files.get(f"{folder}/environment") for node in nodes]
        if not all(handed):
            log.info("the shim refuses the job")
            return 1
        directory = HostPath(handed[0][0].split(b"\0")[1].decode())
        try:
            status = await self._work(nodes, directory, [node.mounts[directory] for node in nodes])
        except (OSError, KeyError) as error:
            log.info("the job fails: %r", error)
            status = 1
        HostPath(folder, "status").write_text(str(status))
        return status

    async def _work(self, nodes, directory, mounts):
        found = {}
        for mount in mounts:
            found |= {name: each.decode() for name, each in (await mount.read()).items() if name != "scratch"}
        volumes = [each.volume.name for each in mounts if each.volume]
        run, state = len(facts.starts), state_of(facts, found)
        facts.starts.append(seen.Start(self.line, loop.now, found, volumes, self._source, _term(nodes[0], directory)))
        log.info("%s resumes from state %s", self.line, state)
        return await self._go_on(nodes, directory, mounts, state, run)

    async def _go_on(self, nodes, directory, mounts, state, run):
        while self._left > 0:
            await asyncio.sleep(dice.random() * self._pace)
            state = await self._write(mounts, state)
            self._left -= 1
            if self._left or dice.random() < 0.5:
                await self._save(dice.choice(nodes), directory, state, run, dice.random() < 0.4)
        return 0

    async def _write(self, mounts, parent):
        state = len(facts.states) + 1
        files = {f"{rank}{part}": mount for rank, mount in enumerate(mounts) for part in "ab"}
        facts.states[state] = seen.State(self.line, parent, frozenset(files))
        await mounts[0].write("scratch", dice.choice([None, b"\0", b"x"]))
        for name, mount in files.items():
            mount.open_files.add(name)
            await mount.write(name, str(state).encode())
            await pause(0.1)
            mount.open_files.discard(name)
        return state

    async def _save(self, node, directory, state, run, wait):
        with suppress(Failure):
            ref = await calls.ask(node, Save(str(directory), wait=wait))
            log.info("state %d is saved as %s%s", state, ref, ", and copied" * wait)
            number = int(ref.partition("@")[2])
            save = seen.Save(self.line, directory.name, number, state, loop.now, run, self._keep, wait)
            save.forfeited = facts.states[state].forfeited
            facts.saves.append(save)
            return save
