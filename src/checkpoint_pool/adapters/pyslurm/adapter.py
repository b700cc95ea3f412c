"""A `Slurm` whose listings come from a reader process."""

import asyncio
import importlib.util
import logging
import os
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Collection
from contextlib import suppress

import msgspec

from checkpoint_pool.adapters import plugin
from checkpoint_pool.adapters.pyslurm.messages import Answer, Question
from checkpoint_pool.adapters.slurm import Slurm
from checkpoint_pool.errors import Refused, Unavailable
from checkpoint_pool.model.slurm import Job, Node

log = logging.getLogger(__name__)

_LIMIT = 30
_LONGEST_ANSWER = 1 << 30


class PySlurm(Slurm):
    def __init__(self) -> None:
        super().__init__()
        self._reader: Process | None = None
        self._turn = asyncio.Lock()
        self.uses_pyslurm = True

    @classmethod
    async def start(cls) -> PySlurm:
        """Refused, with the reason, where pyslurm cannot be used."""
        if importlib.util.find_spec("pyslurm") is None:
            raise Refused("pyslurm cannot be imported: it is not installed")
        adapter = cls()
        await adapter._ask(Question("release"))
        return adapter

    async def close(self) -> None:
        if reader := self._reader:
            self._reader = None
            with suppress(ProcessLookupError):
                reader.kill()
            await reader.communicate()

    async def jobs(self, labels: Collection[str] | None = None) -> dict[str, Job]:
        if labels is not None and not labels:
            return {}
        answer = await self._listing(Question("jobs", None if labels is None else frozenset(labels)))
        if answer is None or (labels is not None and answer.unclear_arrays):
            return await super().jobs(labels)
        return {job.label: job for job in answer.jobs} | await super().jobs(answer.unclear_arrays)

    async def nodes(self) -> dict[str, Node]:
        answer = await self._listing(Question("nodes"))
        return {node.name: node for node in answer.nodes} if answer else await super().nodes()

    async def partitions(self) -> list[str]:
        answer = await self._listing(Question("partitions"))
        return list(answer.partitions) if answer else await super().partitions()

    async def _listing(self, question: Question) -> Answer | None:
        """None once pyslurm has broken, as it does when Slurm is upgraded beneath it."""
        if self.uses_pyslurm:
            try:
                return await self._ask(question)
            except Refused as refusal:
                log.warning("using Slurm's commands from now on: %s", refusal)
                self.uses_pyslurm = False
        return None

    async def _ask(self, question: Question) -> Answer:
        try:
            async with asyncio.timeout(_LIMIT), self._turn:
                try:
                    if self._reader is None or self._reader.returncode is not None:
                        await self._start_reader()
                    return await self._exchange(question)
                except BaseException:
                    # A late answer would be taken for the next one. A new reader also reads slurm.conf anew.
                    await self.close()
                    raise
        except TimeoutError:
            raise Unavailable(f"Slurm did not list its {question.about} within {_LIMIT} s") from None

    async def _start_reader(self) -> None:
        # Without SLURM_BITSTR_LEN, libslurm cuts an array's list of waiting tasks short.
        self._reader = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", f"{__package__}.reader"),
            stdin=PIPE,
            stdout=PIPE,
            env={**os.environ, "SLURM_BITSTR_LEN": "0"},
            limit=_LONGEST_ANSWER,
        )
        built_for, running = (await self._exchange(Question("release"))).release, await plugin.slurm_release()
        if built_for != running:
            raise Refused(f"pyslurm is for Slurm {built_for}, and this is {running}")

    async def _exchange(self, question: Question) -> Answer:
        assert self._reader and self._reader.stdin and self._reader.stdout
        self._reader.stdin.write(msgspec.json.encode(question) + b"\n")
        line = await self._reader.stdout.readline()
        if not line.endswith(b"\n"):
            raise Refused("pyslurm ended the process that called it")
        answer = msgspec.json.decode(line, type=Answer)
        if answer.broken:
            raise Refused(answer.broken)
        if answer.unavailable:
            raise Unavailable(answer.unavailable)
        return answer


async def connect() -> Slurm:
    """Through pyslurm where it can be imported and is for this host's Slurm, and else through Slurm's commands."""
    try:
        return await PySlurm.start()
    except (Refused, Unavailable) as reason:
        log.info("using Slurm's commands: %s", reason)
        return Slurm()
