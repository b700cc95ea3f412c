"""A real Slurm, NVMe-oF and LVM cluster in QEMU guests on one machine."""

from checkpoint_pool.lab.cluster import HostStatus, Lab

__all__ = ["HostStatus", "Lab"]
