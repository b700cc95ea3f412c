"""The checker and `doctor` find what is broken on purpose."""

from contextlib import ExitStack

import pytest
from driver import until
from promises import checker
from test_doctor import doctor, has

STRAY = "sckpt-fast/job1-c1-abcdef"


def test_broken_promises_and_leaks_are_named(cluster):
    job = cluster.submit("for step in 1 2; do echo $step > state; sckpt save; done", "--checkpoint-when=request")
    job.ends()
    cluster.keeps_its_promises()
    first, second = (f"sckpt-fast/{cluster.volume_of(job, number)}" for number in (1, 2))
    prefix = cluster.sh("store1", "python3 -c 'from checkpoint_pool.model.fabric import *; print(NQN_PREFIX)'").strip()
    export, mount = f"/sys/kernel/config/nvmet/subsystems/{prefix}stray", "/run/checkpoint-pool/dirs/stray"
    with ExitStack() as undoing:
        for host, mistake, remedy in (
            ("store1", f"lvrename {first} {STRAY}", f"lvrename {STRAY} {first}"),
            ("store1", f"lvchange --addtag sckpt.pinned=1 {second}", f"lvchange --deltag sckpt.pinned=1 {second}"),
            ("store1", f"mkdir {export}", f"rmdir {export}"),
            ("store2", "lvchange -Zn sckpt-safe/pool", "lvchange -Zy sckpt-safe/pool"),
            ("n2", f"mount -m -t tmpfs stray {mount}", f"umount {mount}; rmdir {mount}"),
            (
                "head",
                "scontrol update NodeName=n4 State=DRAIN Reason=test",
                "scontrol update NodeName=n4 State=UNDRAIN",
            ),
        ):
            cluster.sh(host, mistake)
            undoing.callback(cluster.sh, host, remedy)
        kinds = {line.partition(":")[0] for line in checker.broken(cluster.facts())}
        report = doctor(cluster, "head")
    leftovers = {"leftover attachments", "leftover exports and mounts"}
    assert kinds >= {"lost", "damaged", "drained", "exposed", "volume", "tags", *leftovers}
    assert has(report, "leak", "store1", f"the volume {STRAY}") and has(report, "leak", "store1", "the export stray")
    assert has(report, "leak", "n2", f"the mount {mount}"), report
    assert has(report, "volumes", "store1", first.partition("/")[2]), report


def test_a_volume_that_is_held_open_is_named_and_does_not_stop_the_removal_of_others(cluster):
    job = cluster.submit("for step in 1 2 3; do echo $step > state; sckpt save; done", "--checkpoint-when=request")
    job.ends()
    cluster.keeps_its_promises()
    first = cluster.volume_of(job, 1)
    hold = f"lvchange -ay -K sckpt-fast/{first}; setsid sleep 600 < /dev/sckpt-fast/{first} >/dev/null 2>&1 & echo $!"
    holder = cluster.sh("store1", hold)
    try:
        cluster.sckpt("rm", "--now", job.id)
        until(lambda: not cluster.volume_of(job, 2) and not cluster.volume_of(job, 3), "the others to go")
        assert has(doctor(cluster, "head"), "leak", "store1", f"the stuck volume sckpt-fast/{first}")
    finally:
        cluster.sh("store1", f"kill {holder}")
    until(lambda: not cluster.volume_of(job, 1), "it to go")


def test_a_kernel_oops_is_reported_once(cluster, lab):
    cluster.sh("n4", "echo 128 > /proc/sys/kernel/tainted")
    with pytest.raises(AssertionError, match="of n4, boot"):
        cluster.has_sound_kernels()
    cluster.has_sound_kernels()
    lab.kill("n4")
