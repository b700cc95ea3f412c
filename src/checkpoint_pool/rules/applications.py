"""What is known about how applications write checkpoints. The `applications` key of the configuration adds to it."""

import re
from collections.abc import Iterable, Mapping

from checkpoint_pool.config import Application
from checkpoint_pool.rules.globs import Globs

KNOWN = {
    "lightning": Application(
        # Not `*.ckpt`: other scripts write several of those for one checkpoint.
        complete=("*=*.ckpt", "last.ckpt", "last-v*.ckpt", "hpc_ckpt_*.ckpt"),
        ignore=("hparams.yaml", "version_*/metrics.csv"),
    ),
    "huggingface": Application(
        complete=("checkpoint-*/trainer_state.json",),
        # Numbered ones only: `save_model("checkpoint-best")` writes no trainer_state.json.
        parts=("checkpoint-[0-9]*/training_args.bin",),
        unfinished=("checkpoint-is-incomplete.txt", "tmp-checkpoint-*"),
    ),
    "torch-distributed": Application(complete=(".metadata",), parts=("*.distcp",), unfinished=(".metadata.tmp",)),
    "deepspeed": Application(complete=("latest",), parts=("*_model_states.pt", "*_optim_states.pt")),
    "megatron": Application(complete=("latest_checkpointed_iteration.txt",), parts=("iter_*/mp_rank_*/*",)),
    "orbax": Application(unfinished=("*.orbax-checkpoint-tmp*",)),
    # state_stepN.cpt is not `unfinished`: with -cpnum it keeps that name.
    "gromacs": Application(complete=("*.cpt",), ignore=("*.xtc", "*.trr", "*.tng", "*.edr", "*.xvg")),
    "logs": Application(ignore=("*.log", "*.log.[0-9]*", "slurm-*.out", "*_log.out", "*_log.err")),
    "nfs": Application(ignore=(".nfs[0-9a-f]*",)),
    "trackers": Application(
        ignore=("*.tfevents.*", ".aim", ".cometml-runs", ".neptune", "dvclive", "mlflow.db*", "mlruns", "wandb")
    ),
}

NEVER_TRAJECTORIES = Globs(["*.ckpt", "*.cpt", "*.distcp", "*.npz", "*.pt", "*.pth", "*.safetensors"])
"""Formats that are of no use until they are whole."""

_BACKUP = re.compile(r"(?:[._-](?:bak|backup|old|prev)|~)(?=(?:\.[^./]+)?$)")


def is_backup(path: str, of: str) -> bool:
    """As `state_prev.cpt` and `state.cpt.bak` are of `state.cpt`."""
    return _BACKUP.sub("", path) == of != path


class Knowledge:
    """The table above with a site's entries and a job's --checkpoint-ignore, ready for matching."""

    def __init__(self, site: Mapping[str, Application], ignore: Iterable[str] = (), completes: bool = True) -> None:
        """`completes`: this volume gets the completion files. Among ranks, only the first one's does."""
        table = list((KNOWN | dict(site)).values())
        self.ignore = Globs([*ignore, *(glob for each in table for glob in each.ignore)])
        self.complete = Globs(glob for each in table for glob in each.complete)
        self.unfinished = Globs(glob for each in table for glob in each.unfinished)
        self.sequences = [
            (Globs(each.parts), Globs(each.complete), each.complete[0])
            for each in table
            if each.parts and each.complete and completes
        ]
