"""The programs that each role runs, apart from Slurm's, NFS's and those that make file systems."""

PROGRAMS = {
    "node": ("bash", "fsfreeze", "modprobe"),
    "store": ("lvm", "dmsetup", "thin_check", "thin_delta", "thin_dump", "thin_ls", "thin_restore", "modprobe", "ss"),
}
