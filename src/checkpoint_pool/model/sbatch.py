"""Looks up an option in a submission, for advice only. Slurm alone decides what a submission means."""

import re
from collections.abc import Sequence


def option(arguments: Sequence[str], script: str, long: str, short: str) -> str | None:
    """The command line wins over the script's #SBATCH lines."""
    text = " ".join([*re.findall(r"^#SBATCH(\s[^#\n]*)", script, re.MULTILINE), *arguments])
    values: list[str] = re.findall(rf"(?<!\S)(?:--{long}[= ]|-{short})\s*([\w:.-]+)", text)
    return values[-1] if values else None
