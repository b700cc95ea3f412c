"""A stock Debian tree, whose Python also prepares files for the guests at native speed."""

import platform
from dataclasses import dataclass
from pathlib import Path

from checkpoint_pool.lab import cache, releases
from checkpoint_pool.lab.prerequisites import KEYRING
from checkpoint_pool.lab.programs import call
from checkpoint_pool.lab.progress import Progress, step

_DEFAULT_MIRROR = "http://deb.debian.org/debian"
_PACKAGES = (
    "linux-image-amd64,initramfs-tools,busybox-static,systemd-sysv,udev,dbus,kmod,"
    "slurmctld,slurmd,slurm-client,slurmdbd,mariadb-server,libslurm-dev,munge,gcc,libc6-dev,"
    "nvme-cli,lvm2,thin-provisioning-tools,xfsprogs,e2fsprogs,nfs-kernel-server,fio,"
    "python3,python3-pip-whl,procps,iproute2,less,strace,"
    "python3-venv,rsync,restic,openssh-server,openssh-client"
)
_LEFT_OUT = (
    "/usr/share/doc/*",
    "/usr/share/locale/*",
    "/usr/lib/modules/*/kernel/sound/*",
    "/usr/lib/modules/*/kernel/drivers/gpu/*",
    "/usr/lib/modules/*/kernel/drivers/media/*",
    "/usr/lib/modules/*/kernel/drivers/net/ethernet/*",
    "/usr/lib/modules/*/kernel/drivers/net/wireless/*",
)


@dataclass(frozen=True)
class Debian:
    root: Path

    @property
    def pip(self) -> Path:
        """For `python` to run."""
        (wheel,) = self.root.glob("usr/share/python-wheels/pip-*.whl")
        return wheel / "pip"

    @property
    def authenticates_hosts(self) -> bool:
        """Debian 12's kernel is built without DH-HMAC-CHAP."""
        return any("CONFIG_NVME_TARGET_AUTH=y" in each.read_text() for each in self.root.glob("boot/config-*"))

    @property
    def slurm_release(self) -> tuple[int, int]:
        header = (self.root / "usr/include/slurm/slurm_version.h").read_text()
        year, month, _ = bytes.fromhex(header.partition("#define SLURM_VERSION_NUMBER 0x")[2][:6])
        return year, month

    def python(self, *arguments: str | Path, advice: str = "") -> None:
        """Run Debian's Python outside a chroot, where it sees this machine's pip and CA settings."""
        libraries = self.root / "usr/lib/x86_64-linux-gnu"
        loader = (libraries / "ld-linux-x86-64.so.2", "--library-path", libraries)
        call(*loader, self.root / "usr/bin/python3", "-IS", *arguments, advice=advice)


def choose_mirror(apt_targets: str, codename: str, suffix: str = "") -> str:
    """Pick the Debian archive, or with `-security` that one, among lines of "URI suite component"."""
    for line in apt_targets.splitlines():
        match line.split():
            case [uri, suite, "main"] if suite in (codename + suffix, "stable" + suffix) and "debian" in uri:
                return uri
    return _DEFAULT_MIRROR + suffix


def _mirror(suffix: str = "") -> str:
    release = platform.freedesktop_os_release()
    if release["ID"] != "debian":
        return _DEFAULT_MIRROR + suffix
    columns = "$(REPO_URI) $(RELEASE) $(COMPONENT)"
    targets = call("apt-get", "indextargets", "--no-release-info", "--format", columns)
    return choose_mirror(targets, release.get("VERSION_CODENAME", ""), suffix)


def _mirror_options() -> list[str]:
    """A mirror of snapshots serves expired indexes. Accept them only where this machine's apt does."""
    if platform.freedesktop_os_release()["ID"] != "debian":
        return []
    return [f"--aptopt={line}" for line in call("apt-config", "dump", "Acquire::Check-Valid-Until").splitlines()]


def bootstrap(progress: Progress) -> Debian:
    release = releases.chosen()
    options = [
        "--variant=apt",
        f"--include={','.join((_PACKAGES, *release.packages))}",
        *(f"--dpkgopt=path-exclude={pattern}" for pattern in _LEFT_OUT),
        release.suite,
    ]

    def build(folder: Path) -> None:
        mirror = _mirror()
        security = f"deb {_mirror('-security')} {release.suite}-security main"
        with step(progress, f"installing Debian {release.name} from {mirror} (once; a minute or two)"):
            # In a mount namespace of its own, an interrupted build leaves no /dev or /proc mounted.
            call(
                *("unshare", "--mount", "mmdebstrap", "--mode=root", f"--keyring={KEYRING}", *_mirror_options()),
                *options,
                folder / "root",
                mirror,
                *([security] if release.security_updates else []),
                env={"INITRD": "No"},
                advice="Check that the mirror answers, and that debian-archive-keyring is 2023.3 or newer",
            )

    return Debian(cache.built(f"debian-{release.name}", {"options": " ".join(options).encode()}, build) / "root")
