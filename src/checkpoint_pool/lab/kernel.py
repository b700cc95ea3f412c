"""Makes the guests' kernel cheap to boot: unpacked modules and a minimal initrd."""

import lzma
import shutil
from pathlib import Path

from checkpoint_pool.lab.programs import call

_AT_BOOT = ("virtio_pci", "virtio_blk", "ext4", "virtio_net", "virtio_balloon", "9pnet_virtio", "9p")
_LATER = ("xfs", "dm_thin_pool", "dm_snapshot", "nvme_tcp", "nvmet_tcp", "nfsd", "nfsv4", "autofs4")

_INIT = """\
#!/busybox sh
set -e
for module in /modules/*; do /busybox insmod "$module"; done
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 -o noatime,discard /dev/vda /root
/busybox umount /dev
exec /busybox switch_root /root /sbin/init
"""


def _files_of(root: Path, version: str, modules: tuple[str, ...]) -> list[Path]:
    """With their dependencies, in the order of loading."""
    shown = call("chroot", root, "modprobe", "--set-version", version, "--show-depends", "--all", *modules)
    paths = [line.split()[1] for line in shown.splitlines() if line.startswith("insmod ")]
    return [root / path.lstrip("/") for path in dict.fromkeys(paths)]


def prepare(root: Path, vmlinuz: Path, initrd: Path) -> None:
    (kernel,) = root.glob("boot/vmlinuz-*")
    version = kernel.name.removeprefix("vmlinuz-")
    shutil.copy(kernel, vmlinuz)
    kernel.unlink()
    for packed in _files_of(root, version, _AT_BOOT + _LATER):
        if packed.suffix == ".xz":
            packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
            packed.unlink()
    call("chroot", root, "depmod", version)

    tree = initrd.with_suffix(".tree")
    for folder in ("dev", "modules", "root"):
        (tree / folder).mkdir(parents=True)
    for index, module in enumerate(_files_of(root, version, _AT_BOOT)):
        shutil.copy(module, tree / f"modules/{index:02}-{module.name}")
    shutil.copy(root / "usr/bin/busybox", tree)
    (tree / "init").write_text(_INIT)
    (tree / "init").chmod(0o755)
    archive = 'cd "$1" && ./busybox find . | ./busybox cpio -o -H newc >"$2"'
    call("sh", "-c", archive, "sh", tree, initrd)
    shutil.rmtree(tree)
