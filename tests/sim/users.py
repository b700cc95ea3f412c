"""What owners do meanwhile."""

import asyncio
import re

from promises import checker

from checkpoint_pool.errors import Failure
from checkpoint_pool.model.manifest import Manifest
from checkpoint_pool.model.ref import Ref, parse_ref
from checkpoint_pool.model.reports import CheckpointReport
from checkpoint_pool.rpc import wire
from checkpoint_pool.rpc.user_calls import Fetch, Pin, Remove, Verify
from checkpoint_pool.trees.blocks import digest
from checkpoint_pool.trees.request import encode_request
from sim import calls, slurm
from sim.clock import dice
from sim.hosts import Process, hosts, log
from sim.workload import facts, is_nameable, named, names

findings = []
"""What users saw that breaks a promise."""
commands = []


async def _try(call):
    try:
        reply = await calls.ask(hosts["login"], call, 60)
    except Failure as failure:
        return log.info("%s failed: %s", call, failure)
    log.info("%s is done", call)
    return reply


async def pin(save):
    if report := await _try(Pin(Ref(save.line, save.number), True)):
        save.pinned = report.state == "good"


def give_up(states):
    for number in states:
        facts.states[number].forfeited = facts.states[number].removed = True
    for save in facts.saves:
        save.forfeited |= save.state in states


async def remove_all(save):
    while any(job.script.line == save.line and not job.listed().finished for job in slurm.queue.values()):  # noqa: ASYNC110
        await asyncio.sleep(3)
    if any(each.pinned for each in facts.saves if each.line == save.line):
        return
    # The call may arrive late, and must not meet another job's checkpoints.
    names[:] = [f"{name}x" if name == save.line else name for name in names]
    give_up([number for number, state in facts.states.items() if state.line == save.line])
    await _try(Remove(Ref(save.line), now=dice.random() < 0.7))


async def remove(save):
    if any(each.pinned for each in facts.saves if (each.line, each.number) == (save.line, save.number)):
        return
    give_up([save.state])
    await _try(Remove(Ref(save.line, save.number), now=dice.random() < 0.5))


async def verify(save):
    await _try(Verify(Ref(save.line, save.number)))


async def _at_once():
    await asyncio.sleep(0)


async def fetch(ref, midway=_at_once, reading=_at_once):
    """The report and the files, checked as `sckpt get` checks them.

    `midway` runs before any file is asked for, and `reading` before any is read.
    """
    with calls.connected(hosts["login"]) as channel:
        await channel.write(wire.request_line(Fetch(ref)))
        report = await channel.receive(CheckpointReport, 60)
        await channel.receive(str)
        files = list(Manifest.decode(await channel.receive_blob(1 << 20)).distinct_files())
        await midway()
        await channel.send_blob(encode_request([0] * len(files)))
        await channel.receive(type(None))
        await reading()
        data, found = b"", {}
        while len(data) < sum(each.size for each in files if each.digests) and (more := await channel.read()):
            data += more
    for each in (each for each in files if each.digests):
        content, data = data[: each.size], data[each.size :]
        if digest(content) != each.digests:
            raise Failure(f"{each.path} does not match its checksum")
        found[each.path.decode().rpartition("/")[2]] = content.decode()
    return report, {name: content for name, content in found.items() if name != "scratch"}


async def get(save):
    """Slowly, so that retention and `rm` can meet it."""
    try:
        report, found = await fetch(Ref(save.line, save.number), lambda: asyncio.sleep(dice.random() * 20))
    except Failure as failure:
        return log.info("get of %s@%s failed: %s", save.line, save.number, failure)
    if report.state == "good" and checker.state_of(facts, found) is None:
        findings.append(f"torn: get of {save.line}@{save.number} gave {found}")


async def get_everything():
    """Every checkpoint that holds a save, also one that came back from a lost store."""
    saved = {each.state for each in facts.saves if not each.forfeited}
    for series, checkpoint, state in list(checker.checkpoints(facts)):
        if state in saved and is_nameable(series.title):
            try:
                _, found = await fetch(Ref(series.title, checkpoint.number))
            except Failure as failure:
                found = str(failure)
            facts.fetched[series.key, checkpoint.number] = found


def follow_advice(disaster):
    """A job is rightly held when a disaster or a lost store has spoilt the only checkpoint that its owner has kept.

    So is one whose first snapshot lacks a rank after a lost catalogue, since that rank may have been there.
    """
    for job in slurm.queue.values():
        advice = re.search(r"`sckpt verify (\S+)` checks it again", job.comment)
        saves = [each for each in facts.saves if each.line == job.script.line]
        removed = any(facts.states[each.state].removed for each in saves)
        spoilt = [number for number, each in facts.states.items() if each.line == job.script.line and each.forfeited]
        # Retention may have removed a save for newer ones that are spoilt now.
        spared = [each for each in saves if not each.forfeited and sum(n > each.state for n in spoilt) < each.keep]
        if advice and job.held and (removed or (disaster and not saves)) and not spared:
            give_up(spoilt)
            Process(hosts["login"], "user", slurm.UID).run(_try(Remove(parse_ref(advice[1]))))


def run(command):
    """On one of the last saves."""
    if saves := [each for each in facts.saves if is_nameable(each.line)][-4:]:
        chosen = dice.choice(saves)
        # A number that went with a lost store may have been given out again, and then means the later save.
        save = [each for each in saves if (each.line, each.number) == (chosen.line, chosen.number)][-1]
        named.add(save.line)
        commands.append(Process(hosts["login"], "user", slurm.UID).run(command(save)))


def are_busy():
    """A slow `get` keeps its checkpoint from retention."""
    return any(not task.done() and task.get_coro().__name__ == "get" for task in commands)


def act():
    choice = dice.random()
    if choice < 0.15 and slurm.queue:
        job = dice.choice(list(slurm.queue.values()))
        if job.state == "RUNNING" and hosts["head"].up:
            job.requeue() if choice < 0.12 else job.end("CANCELLED")
    else:
        run(dice.choice([pin, pin, remove, remove_all, verify, get]))
