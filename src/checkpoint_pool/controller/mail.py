"""Reaches a job's owner through Slurm's MailProg, or the site's own command."""

import logging
import pwd
import shlex
import time

from checkpoint_pool.adapters import commands
from checkpoint_pool.adapters.commands import User
from checkpoint_pool.controller.world import World
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.text import printable

QUIET = 900
"""The same words go to one user once in this time, however many of their jobs they are about."""

log = logging.getLogger(__name__)


class Mail:
    def __init__(self, world: World) -> None:
        self._world = world
        self._sent: dict[tuple[int, str], float] = {}

    async def send(self, uid: int, job: str, kind: str, text: str) -> None:
        now, text = time.monotonic(), printable(text)
        self._sent = {letter: at for letter, at in self._sent.items() if now - at < QUIET}
        if (uid, text) in self._sent:
            return
        self._sent[uid, text] = now
        try:
            settings = await self._world.slurm.settings()
            site = self._world.config.notify_command
            user, domain = commands.user_name(uid), settings.get("MailDomain", "(null)")
            sender = pwd.getpwuid(await self._world.slurm.slurm_uid())
            await commands.run(
                *(shlex.split(site) if site else [settings["MailProg"]]),
                *("-s", f"Slurm job {job}: {text}"[:200]),
                user if domain == "(null)" else f"{user}@{domain}",
                text=f"Job {job}: {text}\n",
                user=User(sender.pw_uid, sender.pw_gid),
                variables={"SLURM_JOB_ID": job, "SLURM_JOB_USER": user, "CHECKPOINT_EVENT": kind},
                limit=30,
            )
        except Failure as failure:
            log.warning("job %s: cannot tell its owner: %s", job, failure)
