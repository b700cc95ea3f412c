"""Answers the SPANK shim when a job is submitted. The controller checks the options again."""

import asyncio
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from checkpoint_pool.adapters import commands, processes, tasks
from checkpoint_pool.adapters.commands import User
from checkpoint_pool.adapters.slurm import Slurm
from checkpoint_pool.agent.relay import store_with
from checkpoint_pool.config import Config
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model import sbatch
from checkpoint_pool.model.limits import LONGEST_LOCAL_REQUEST, SUBMISSIONS_PER_USER
from checkpoint_pool.model.options import Options
from checkpoint_pool.model.text import printable
from checkpoint_pool.rpc.channel import TOO_LARGE, Channel
from checkpoint_pool.rpc.client import Cluster
from checkpoint_pool.rpc.user_calls import ListCheckpoints
from checkpoint_pool.rules import admission, placement

ADVICE_LIMIT = 5

_FIND_SCRIPT = r"""
cd "$0" && for name; do
    [ -f "$name" ] && [ "$(head -c 2 "$name")" = "#!" ] && printf '%s\0' "$name" && exec head -c 32768 "$name"
done
"""


def option_values(request: bytes) -> dict[str, str]:
    """The shim sends its version, and then names and values, each ending in NUL."""
    if len(request) > LONGEST_LOCAL_REQUEST:
        raise Refused(TOO_LARGE)
    try:
        version, *words = request.decode().removesuffix("\0").split("\0")
    except UnicodeError:
        raise Refused("an option's value is not UTF-8 text") from None
    if version != "1":
        raise Refused("the SPANK plugin and the agent are of different releases: run `sckpt install` again")
    return dict(zip(words[::2], words[1::2], strict=False))


class Submissions:
    def __init__(self, config: Config, cluster: Cluster, slurm: Slurm) -> None:
        self._config, self._cluster, self._slurm = config, cluster, slurm
        self._turns = tasks.Locks(SUBMISSIONS_PER_USER)

    async def answer(self, channel: Channel) -> None:
        request = b""
        async with asyncio.timeout(20):
            while len(request) <= LONGEST_LOCAL_REQUEST and (more := await channel.read()):
                request += more
        pid, uid, gid = channel.credentials()
        try:
            values = option_values(request)
            async with self._turns(uid):
                options = await self._admit(values, uid)
                pool = self._config.pool(options.pool)
                if pool.groups and uid:
                    admission.require_member(
                        options.pool, pool, await asyncio.to_thread(commands.group_names, User(uid, gid))
                    )
                remarks = await self._advice(options, pid, User(uid, gid))
            reply = "+" + "".join(f"checkpoint-pool: {printable(remark)}\n" for remark in remarks)
        except Failure as failure:
            reply = f"-{printable(str(failure)[:4000])[:4000]}"
        await channel.write(reply.encode())

    async def _admit(self, values: Mapping[str, str], uid: int) -> Options:
        partitions = None
        if "partitions" in values:
            with suppress(Unavailable):
                partitions = await self._slurm.partitions()
        options = admission.admit(values, self._config, partitions)
        if options.source and not options.name:
            try:
                with suppress(Unavailable):
                    store = await store_with(self._cluster.stores_of(options.pool), options.source, uid)
                    await store.ask(ListCheckpoints(options.source, uid=uid))
            except Refused as error:
                # A job that is still queued has no series yet, and may be this one's dependency.
                with suppress(Unavailable):
                    if not (options.source.series[0].isdigit() and await self._is_queued(options.source.series)):
                        raise Refused(f"--checkpoint-from: {error}") from None
        return options

    async def _is_queued(self, label: str) -> bool:
        job = await self._slurm.job(label)
        return job is not None and not job.finished

    async def _advice(self, options: Options, pid: int, user: User) -> list[str]:
        program, *arguments = await tasks.in_thread(processes.words, pid) or [""]
        if os.path.basename(program) != "sbatch" or "--test-only" in arguments:
            return []
        try:
            directory = processes.working_directory(pid)
        except OSError:
            return []
        arguments, script = await _with_script(arguments, user, directory)
        if ":" in arguments or re.search(r"^#SBATCH\s+(het|pack)job\b", script, re.MULTILINE):
            raise Refused(admission.HETEROGENEOUS)
        questions = [
            asyncio.ensure_future(self._about_output(arguments, script)),
            asyncio.ensure_future(self._about_alternates(options, arguments, user, directory, script)),
        ]
        await asyncio.wait(questions, timeout=ADVICE_LIMIT)
        answered = [each for each in questions if not each.cancel() and not each.exception()]
        return [remark for each in answered if (remark := each.result())]

    async def _about_output(self, arguments: Sequence[str], script: str) -> str:
        if (await self._slurm.settings()).get("JobFileAppend") in ("1", "Yes", "yes"):
            return ""
        said = " ".join(arguments) + script
        if "--open-mode" in said or "--no-requeue" in said:
            return ""
        return "Slurm empties a job's output file when it requeues the job. To keep it, add --open-mode=append"

    async def _about_alternates(
        self, options: Options, arguments: Sequence[str], user: User, directory: str, script: str
    ) -> str:
        """Has Slurm try the same submission on each alternate."""
        own = sbatch.option(arguments, script, "partition", "p") or await self._slurm.default_partition()
        offered = placement.alternates(options, self._config.pool(options.pool), own.split(","))
        # On an alternate with terms of its own, the job would be another one than this.
        if not offered or any(each.has_terms for each in offered):
            return ""
        words = list(_without_partition(arguments))
        if not script and not any(word.startswith("--wrap") for word in words):
            words.append("--wrap=true")  # The script comes on standard input.
        reasons = []
        for name in (each.partition for each in offered):
            try:
                await self._slurm.test_submission(user, [name], words, directory, script)
                return ""
            except Refused as error:
                reasons.append(f"{name}: {error}")
        return f"no alternate partition could take this job after a failure ({'; '.join(reasons)})"


def _without_partition(arguments: Sequence[str]) -> Iterator[str]:
    words = iter(arguments)
    for word in words:
        if word in ("-p", "--partition"):
            next(words, None)
        elif not word.startswith(("-p", "--partition=")):
            yield word


async def _with_script(arguments: list[str], user: User, directory: str) -> tuple[list[str], str]:
    """The arguments up to the first that is a script, and the start of that script, read as the user."""
    names = [word for word in arguments if not word.startswith("-")][:32]
    if names and not any(word.startswith("--wrap") for word in arguments):
        with suppress(Failure):
            found = await commands.run("sh", "-c", _FIND_SCRIPT, directory, *names, user=user, limit=2)
            name, _, script = found.partition("\0")
            if name in arguments:
                return arguments[: arguments.index(name) + 1], script
    return arguments, ""
