"""What the lab needs from the machine: root, an x86-64 Linux, and a few programs."""

import os
import platform
import shutil
import sys
from pathlib import Path

from checkpoint_pool.errors import Refused
from checkpoint_pool.lab.programs import call, search_path
from checkpoint_pool.lab.progress import Progress, step

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")

_PACKAGE_OF_PROGRAM = {
    "qemu-system-x86_64": "qemu-system-x86",
    "qemu-img": "qemu-utils",
    "mmdebstrap": "mmdebstrap",
    "mke2fs": "e2fsprogs",
    "ip": "iproute2",
    "nsenter": "util-linux",
}
_NEEDS_ROOT = "the lab needs root, to build its image and make its networks"
_KEPT_BY_SUDO = ("SCKPT_", "PIP_", "SSL_CERT_", "REQUESTS_CA_BUNDLE", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


def require_root() -> None:
    if os.geteuid() != 0:
        raise Refused(f"{_NEEDS_ROOT}. Run this as root or through sudo")


def become_root() -> None:
    """Run this same command again through sudo, unless it is root's already."""
    if os.geteuid() == 0:
        return
    if shutil.which("sudo") is None:
        raise Refused(f"{_NEEDS_ROOT}, and sudo is not installed. Run this as root")
    kept = [name for name in os.environ if name.upper().startswith(_KEPT_BY_SUDO)]
    options = [f"--prompt=sckpt: {_NEEDS_ROOT}. Password for %p: "]
    options += [f"--preserve-env={name}" for name in kept]
    # Without -B, root would leave __pycache__ folders that the user cannot remove.
    os.execvp("sudo", ["sudo", *options, "--", sys.executable, "-B", *sys.orig_argv[1:]])


def install_missing(progress: Progress) -> None:
    if platform.machine() != "x86_64":
        raise Refused(f"the lab runs on x86-64 only, and this machine is {platform.machine()}")
    missing = [
        package for program, package in _PACKAGE_OF_PROGRAM.items() if shutil.which(program, path=search_path()) is None
    ]
    if not KEYRING.exists():
        missing.append("debian-archive-keyring")
    if not missing:
        return
    release = platform.freedesktop_os_release()
    if not {"debian", "ubuntu"} & {release["ID"], *release.get("ID_LIKE", "").split()}:
        raise Refused(f"the lab lacks these packages, by Debian's names: {' '.join(missing)}. Install them")
    with step(progress, f"installing {' '.join(missing)}"):
        call("apt-get", "update")
        unattended = {"DEBIAN_FRONTEND": "noninteractive"}
        # A machine that has just booted may be installing its own updates.
        patient = "-oDPkg::Lock::Timeout=300"
        call("apt-get", patient, "install", "--yes", "--no-install-recommends", *missing, env=unattended)
