"""Runs outside programs, never through a shell."""

import asyncio
import grp
import os
import pwd
import shutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from checkpoint_pool.errors import Failure, Unavailable
from checkpoint_pool.model.text import printable

PATH = f"{os.environ.get('PATH') or '/usr/bin'}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class User(NamedTuple):
    uid: int
    gid: int


class CommandFailed(Failure):
    def __init__(self, program: str, said: str, errors: str = "") -> None:
        super().__init__(f"{os.path.basename(program)} failed: {said}")
        self.said, self.errors = said, errors


def find(program: str) -> str:
    path = shutil.which(program, path=PATH)
    if path is None:
        raise Failure(f"{program} is not installed, or not on the PATH: install it")
    return path


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _groups(user: User) -> list[int]:
    return os.getgrouplist(user_name(user.uid), user.gid)


def group_names(user: User) -> list[str]:
    names = []
    for gid in _groups(user):
        with suppress(KeyError):
            names.append(grp.getgrgid(gid).gr_name)
    return names


async def run(
    *words: str,
    limit: float | None = 60,
    user: User | None = None,
    variables: Mapping[str, str] = {},
    text: str = "",
    errors_too: bool = False,
) -> str:
    """Gives the program's output. `text` is its input. With a `limit`, it never outlives this call."""
    environment = {"PATH": PATH, "LC_ALL": "C.UTF-8", **variables}
    environment |= {name: os.environ[name] for name in ("SLURM_CONF", "SLURM_CONF_SERVER") if name in os.environ}
    identity: dict[str, Any] = {}
    if user:
        groups = await asyncio.to_thread(_groups, user)
        identity = {"user": user.uid, "group": user.gid, "extra_groups": groups}
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        find(words[0]), *words[1:], stdin=pipe, stdout=pipe, stderr=pipe, env=environment, cwd="/", **identity
    )
    try:
        output, errors = await asyncio.wait_for(process.communicate(text.encode()), limit)
    except TimeoutError:
        raise Unavailable(f"{words[0]} did not finish within {limit:g} s") from None
    finally:
        if limit is not None and process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        lines = [line.strip() for line in (errors or output).decode(errors="replace").strip().splitlines()]
        raise CommandFailed(
            words[0], printable("; ".join(lines[-4:])) or f"status {process.returncode}", "\n".join(lines)
        )
    return (output + errors if errors_too else output).decode(errors="replace")
