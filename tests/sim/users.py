"""What owners do meanwhile."""

from checkpoint_pool.errors import Failure
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.rpc.user_calls import Pin, Remove, Verify
from sim import calls, slurm
from sim.clock import dice
from sim.hosts import Process, hosts, log
from sim.workload import facts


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


async def remove(save):
    if any(each.pinned for each in facts.saves if (each.line, each.number) == (save.line, save.number)):
        return
    save.forfeited = facts.states[save.state].forfeited = True
    await _try(Remove(Ref(save.line, save.number), now=dice.random() < 0.5))


async def verify(save):
    await _try(Verify(Ref(save.line, save.number)))


def act():
    choice = dice.random()
    if choice < 0.15 and slurm.queue:
        job = dice.choice(list(slurm.queue.values()))
        if job.state == "RUNNING" and hosts["head"].up:
            job.requeue() if choice < 0.12 else job.end("CANCELLED")
    elif facts.saves:
        command = dice.choice([pin, pin, remove, verify])
        Process(hosts["login"], "user", slurm.UID).run(command(dice.choice(facts.saves[-4:])))
