"""The `sckpt` command."""

import sys


def main() -> None:
    # A job waits for this one, and importing click takes longer than the snapshot does.
    if sys.argv[1:] == ["save"]:
        from checkpoint_pool import Failure, save

        try:
            return print(save())
        except Failure as failure:
            sys.exit(f"sckpt: {failure}")

    from checkpoint_pool.cli.group import sckpt

    sckpt(prog_name="sckpt")
