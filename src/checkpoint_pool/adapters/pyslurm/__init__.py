"""Slurm's frequent listings through pyslurm, which saves starting a program for each."""

from checkpoint_pool.adapters.pyslurm.adapter import PySlurm, connect

__all__ = ["PySlurm", "connect"]
