"""QEMU's command line, and the choice between KVM and emulation."""

import subprocess
from pathlib import Path

from checkpoint_pool.lab import cache, clock, state
from checkpoint_pool.lab.image import Image
from checkpoint_pool.lab.progress import Progress, step
from checkpoint_pool.lab.topology import Host

_ACCELERATION = {
    "kvm": ("-accel", "kvm", "-cpu", "host"),
    # With no room for a second CPU, QEMU drops memory barriers, and a virtio queue can lose its interrupts for good.
    "tcg": ("-accel", "tcg,tb-size=256", "-cpu", "Nehalem,+rdtscp", "-smp", "1,maxcpus=2"),
}
_KERNEL_OPTIONS = (
    "console=ttyS0 quiet mitigations=off net.ifnames=0 no_timer_check tsc=reliable nowatchdog "
    "possible_cpus=1 cryptomgr.notests init_on_alloc=0 audit=0 lsm=yama norandmaps systemd.show_status=error"
)
_PROBE_SECONDS = 8


def _machine(image: Image, accelerator: str, kernel_options: str) -> list[str]:
    return [
        *("qemu-system-x86_64", "-nodefaults", "-no-user-config", "-display", "none", "-machine", "pc"),
        *_ACCELERATION[accelerator],
        *("-kernel", str(image.vmlinuz), "-initrd", str(image.initrd)),
        *("-append", f"{_KERNEL_OPTIONS} {kernel_options}"),
    ]


def _kvm_boots(image: Image) -> bool:
    machine = _machine(image, "kvm", "rdinit=/busybox -- poweroff -f")
    try:
        done = subprocess.run(
            [*machine, "-m", "256", "-no-reboot", "-serial", "stdio"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return False
    return b"Power down" in done.stdout


def choose_accelerator(image: Image, progress: Progress) -> str:
    """Some machines have a /dev/kvm that cannot run a guest, so try one. The answer holds until a reboot."""

    def probe(folder: Path) -> None:
        with step(progress, "trying whether KVM boots a guest"):
            (folder / "name").write_text("kvm" if _kvm_boots(image) else "tcg")

    boot = {"boot": Path("/proc/sys/kernel/random/boot_id").read_bytes()}
    return (cache.built("accelerator", boot, probe) / "name").read_text()


def data_files(host: Host) -> list[Path]:
    """What backs the guest's data disks, in their order."""
    return [state.folder_of(host) / f"data{number}.raw" for number in (1, 2) if host.kind == "store"]


def command_line(host: Host, image: Image, accelerator: str, machine_id: str) -> list[str]:
    folder = state.folder_of(host)
    # With cache=unsafe a guest's flush still reaches this machine's page cache, which outlives QEMU.
    drive = "if=virtio,cache=unsafe,discard=unmap"
    options = f"systemd.hostname={host.name} systemd.machine_id={machine_id}"
    if accelerator == "tcg":
        # QEMU 7.2's cmpxchg16b can fill the flags with an earlier operand, which crashes the kernel's allocator.
        options += f" tsc_early_khz={clock.counter_khz()} clearcpuid=cx16"
    argv = [
        *_machine(image, accelerator, options),
        *("-name", f"sckpt-lab-{host.name}", "-m", str(host.memory_mib)),
        *("-chardev", f"file,id=console,path={folder}/console.log,append=on", "-serial", "chardev:console"),
        *("-device", "virtio-balloon-pci,free-page-reporting=on"),
        *("-virtfs", f"local,path={state.HOME},mount_tag=home,security_model=passthrough,multidevs=remap"),
        *("-drive", f"file={folder}/root.qcow2,format=qcow2,{drive}"),
    ]
    for disk in data_files(host):
        argv += ["-drive", f"file={disk},format=raw,{drive}"]
    for network in host.networks:
        argv += ["-netdev", f"tap,id={network.name},ifname={host.tap(network)},script=no,downscript=no"]
        argv += ["-device", f"virtio-net-pci,netdev={network.name},mac={host.mac(network)},romfile="]
    return argv
