"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """One line with no control characters, for terminals, logs, mail and Slurm's comments."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
