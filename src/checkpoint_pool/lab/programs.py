"""Runs programs on the machine that hosts the lab."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from checkpoint_pool.errors import Failure


def search_path() -> str:
    return os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"


def call(*argv: str | Path, stdin: str = "", env: Mapping[str, str] = {}, advice: str = "") -> str:
    """Return the program's output, or fail with the end of it."""
    done = subprocess.run(
        argv,
        input=stdin,
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, "PATH": search_path(), **env},
        umask=0o022,
    )
    if done.returncode != 0:
        ending = (done.stdout + done.stderr).splitlines()[-20:]
        heading = f"{Path(argv[0]).name} failed with status {done.returncode}:"
        raise Failure("\n".join([heading, *ending, advice]).rstrip())
    return done.stdout
