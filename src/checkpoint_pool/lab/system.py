"""Turns a stock Debian tree into the lab's guest system."""

import os
import shutil
from pathlib import Path

from checkpoint_pool.lab import network
from checkpoint_pool.lab.programs import call
from checkpoint_pool.lab.topology import HOSTS, MGMT, USERS

_HERE = Path(__file__).parent

_ENABLED = ("lab-network.service", "lab-commands.service", "dm-event.socket", "lvm2-monitor.service")
_MASKED = """
    nfs-server.service getty.target systemd-logind.service ldconfig.service kmod-static-nodes.service
    dev-hugepages.mount sys-fs-fuse-connections.mount sys-kernel-debug.mount sys-kernel-tracing.mount
    proc-sys-fs-binfmt_misc.automount systemd-binfmt.service systemd-firstboot.service
    systemd-hwdb-update.service systemd-journal-catalog-update.service systemd-sysusers.service
    systemd-update-done.service systemd-random-seed.service systemd-remount-fs.service
    systemd-tmpfiles-setup-dev-early.service systemd-tmpfiles-setup-dev.service systemd-tmpfiles-clean.timer
    systemd-ask-password-console.path systemd-ask-password-wall.path systemd-modules-load.service
    systemd-udev-load-credentials.service modprobe@drm.service modprobe@efi_pstore.service
    modprobe@fuse.service
"""
# Those that handle block devices stay, since LVM and the product meet them on real hosts.
_UDEV_RULES_KEPT = """
    50-udev-default 55-dm 56-lvm 60-block 60-nfs 60-persistent-storage 60-persistent-storage-dm 64-xfs
    69-lvm 80-drivers 95-dm-notify 99-nfs 99-systemd
"""
_GENERATORS_KEPT = ("systemd-fstab-generator",)


def files() -> dict[str, bytes]:
    """What the lab adds to every guest, by path from the root."""
    rootfs = _HERE / "rootfs"
    names = "".join(f"{host.address(MGMT)} {host.name}\n" for host in HOSTS)
    return {
        **{str(path.relative_to(rootfs)): path.read_bytes() for path in rootfs.rglob("*") if path.is_file()},
        **{f"etc/lab-network/{host.name}": network.guest_commands(host).encode() for host in HOSTS},
        "usr/local/lib/lab_command_server.py": (_HERE / "command_server.py").read_bytes(),
        "etc/hosts": f"127.0.0.1 localhost\n::1 localhost\n{names}".encode(),
        "etc/resolv.conf": b"",
        "etc/machine-id": b"",
        "var/log/lab-mail.log": b"",
    }


def _mask(folder: Path, names: list[str]) -> None:
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / name).symlink_to(os.devnull)


def customise(root: Path) -> None:
    for name, content in files().items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_bytes(content)
        path.chmod(0o755 if content.startswith(b"#!") else 0o644)
    for identity in ("etc/hostname", "etc/munge/munge.key", "var/lib/dbus/machine-id"):
        (root / identity).unlink(missing_ok=True)
    for host_key in root.glob("etc/ssh/ssh_host_*"):
        host_key.unlink()
    call("chroot", root, "chown", "slurm:", "/var/log/lab-mail.log")
    for user, uid in USERS.items():
        call("chroot", root, "groupadd", f"--gid={uid}", user)
        call("chroot", root, "useradd", f"--uid={uid}", f"--gid={uid}", "--shell=/bin/bash", user)

    for wanted in root.glob("etc/systemd/system/*.wants"):
        shutil.rmtree(wanted)
    (root / "etc/systemd/system/sshd.service").unlink(missing_ok=True)
    call("chroot", root, "systemctl", "--root=/", "enable", *_ENABLED)
    _mask(root / "etc/systemd/system", _MASKED.split())
    rules = root.glob("usr/lib/udev/rules.d/*.rules")
    _mask(root / "etc/udev/rules.d", [each.name for each in rules if each.stem not in _UDEV_RULES_KEPT.split()])
    generators = root.glob("usr/lib/systemd/system-generators/*")
    unused = [each.name for each in generators if each.name not in _GENERATORS_KEPT]
    _mask(root / "etc/systemd/system-generators", unused)
