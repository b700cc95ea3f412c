"""The `sckpt` command."""


def main() -> None:
    from checkpoint_pool.cli.group import sckpt

    sckpt(prog_name="sckpt")
