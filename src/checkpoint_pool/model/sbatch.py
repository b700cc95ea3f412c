"""Looks up an option in a submission, for advice only. Slurm alone decides what a submission means."""

import re
from collections.abc import Sequence
from itertools import pairwise


def option(arguments: Sequence[str], script: str, long: str, short: str) -> str | None:
    """`arguments` end with the script's name. They win over its #SBATCH lines."""
    directives = " ".join(re.findall(r"^#SBATCH(\s[^#\n]*)", script, re.MULTILINE)).split()
    value = None
    for before, word in pairwise(["", *directives, *arguments]):
        if before in (f"--{long}", f"-{short}"):
            value = word
        elif before != "--wrap" and (joined := re.fullmatch(rf"(?:--{long}=|-{short})(.+)", word)):
            value = joined[1]
    return value.strip("\"'") if value else None
