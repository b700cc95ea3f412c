"""LVM's commands are killed, a pool is full, and its metadata is damaged."""

from pathlib import Path

import pytest
from driver import until
from small_pool import fill, small_pool

# The store finds this before the real one. It kills the next command that matches, and notes that.
WRAPPER = """#!/bin/bash
if read -r at pattern 2>/dev/null < /run/kill-lvm && [[ "$*" == $pattern ]] && rm /run/kill-lvm; then
    KILL_AT=$at LD_PRELOAD=/run/killer.so /usr/sbin/lvm "$@"; status=$?; echo $status >> /run/killed-lvm; exit $status
fi
exec /usr/sbin/lvm "$@"
"""
SAVING = """
for ((step = 1; ; step++)); do
    await $step; echo $step > state; sync state
    until sckpt save --wait; do echo again; done; echo "saved $step."
done
"""


def test_a_job_goes_on_when_lvm_is_killed_before_any_of_its_steps(cluster):
    points = [
        *((at, "lvcreate --snapshot*-c*") for at in (1, 2, 3, 4)),
        (1, "lvremove*"),
        *((at, "lvchange --activate y*") for at in (1, 2)),
        (2, "lvremove*"),
    ]
    cluster.sh(
        "store1", "cc -shared -fPIC -o /run/killer.so -x c -", input=Path(__file__).with_name("killer.c").read_bytes()
    )
    cluster.sh("store1", "rm -f /run/killed-lvm; install /dev/stdin /usr/local/sbin/lvm", input=WRAPPER.encode())
    try:
        job = cluster.submit(SAVING, "--checkpoint-when=request", "--checkpoint-keep=1")
        job.says("new, empty volume")
        for step, (at, command) in enumerate(points, 1):
            cluster.sh("store1", f"echo '{at} {command}' > /run/kill-lvm")
            job.go(step)
            job.says(f"saved {step}.")
            until(lambda n=step: cluster.run("store1", "cat /run/killed-lvm").stdout.count(b"\n") == n, command)
        # A new blank is deactivated at once, and a checkpoint only after minutes.
        cluster.sh("store1", "echo '1 lvchange --activate n*' > /run/kill-lvm")
        cluster.submit("true", "--checkpoint-size=1033M").ends()
        until(lambda: cluster.run("store1", "cat /run/killed-lvm").stdout.count(b"\n") > len(points), "a deactivation")
        job.go(len(points) + 1)
        job.says(f"saved {len(points) + 1}.")
        assert cluster.read(job.id, "state") == f"{len(points) + 1}\n"
        assert cluster.sh("store1", "cat /run/killed-lvm").split() == ["137"] * (len(points) + 1)
        assert job.field("RestartCnt") == "0"
    finally:
        cluster.sh("store1", "rm -f /usr/local/sbin/lvm /run/kill-lvm")


@pytest.mark.parametrize("size", ["1T", "1031M"], ids=["a clone", "a new blank"])
def test_a_new_volume_does_not_inherit_a_device_that_lvm_has_forgotten(cluster, size):
    cluster.keeps_its_promises()
    cluster.sh(
        "store1",
        """set -e; pool=sckpt--fast-pool-tpool; id=$(($(lvs --noheadings -o thin_id sckpt-fast | sort -n | tail -1) + 1))
        dmsetup message $pool 0 "create_thin $id"; dmsetup create orphan --table "0 2048 thin /dev/mapper/$pool $id"
        yes TOP-SECRET | dd of=/dev/mapper/orphan bs=64k count=16 iflag=fullblock conv=fsync; dmsetup remove --retry orphan""",
    )
    job = cluster.submit("echo ready; await go; echo 1 > state; sckpt save", f"--checkpoint-size={size}")
    job.says("ready")
    assert cluster.sh("store1", f"head -c 1M /dev/sckpt-fast/job{job.id}-run1-* | grep -c TOP-SECRET; true") == "0\n"
    job.go()
    job.ends()
    assert job.field("RestartCnt") == "0"


class TestSmallPool:
    @pytest.fixture(scope="class")
    @classmethod
    def small(cls, shared_cluster):
        with small_pool(shared_cluster):
            yield shared_cluster

    def test_a_pool_that_is_full_can_be_read_and_deleted_from(self, small):
        kept = small.submit("echo kept > state; sckpt save --wait", pool="small")
        large = small.submit("head -c 120M /dev/zero > state; sckpt save --wait", pool="small")
        kept.ends()
        large.ends()
        fill(small)
        try:
            assert "out_of_data_space" in small.sh("store2", "dmsetup status sckpt--small-pool-tpool")
            waiting = small.submit("echo 1 > state; sckpt save", pool="small")
            waiting.held("has no room")
            assert small.read(kept.id, "state") == "kept\n"
            small.sckpt("rm", "--now", large.id)
            waiting.ends()
        finally:
            small.sh("store2", "lvremove -qy sckpt-small/filler")

    def test_a_block_that_a_power_cut_has_leaked_does_not_keep_the_pool_inactive(self, small):
        job = small.submit("echo kept > state; sckpt save --wait", pool="small")
        job.ends()
        small.keeps_its_promises()
        small.sh(
            "store2", "systemctl stop sckpt-store; python3 -", input=Path(__file__).with_name("leak.py").read_bytes()
        )
        assert b"Check of pool" in small.run("store2", "vgchange -an sckpt-small; vgchange -ay sckpt-small").stderr
        small.sh("store2", "systemctl start sckpt-store")
        assert small.read(job.id, "state") == "kept\n"

    def test_damaged_metadata_is_repaired_or_restored_as_the_runbook_says(self, small):
        def spoil(blocks):
            """Beneath the pool, after its service has stopped."""
            small.sh(
                "store2",
                f"""set -e; systemctl stop sckpt-store
                dd if=/dev/urandom of=/dev/mapper/sckpt--small-pool_tmeta bs=4k {blocks} oflag=direct""",
            )

        script = 'first || { echo "found $(cat state)"; await $SLURM_RESTART_COUNT; }; '
        script += 'echo $((SLURM_RESTART_COUNT + 1)) > state; sckpt save --wait; echo "saved $(cat state)"; await never'
        job = small.submit(script, pool="small")
        job.says("saved 1")
        assert "the store is running" in small.run("store2", "sckpt pool repair small").stderr.decode()
        assert "store2 has backed up" in small.sh("head", "sckpt pool backup small")

        small.sh("store2", "systemctl stop sckpt-store")
        assert "is repaired" in small.sh("store2", "sckpt pool repair small && systemctl start sckpt-store")
        job.says("found 1")
        job.go(1)
        job.says("saved 2")

        spoil("seek=1 count=8191")
        assert "--from-backup" in small.run("store2", "sckpt pool repair small").stderr.decode()
        assert "To do that, add --yes" in small.run("store2", "sckpt pool repair small --from-backup").stderr.decode()
        assert "are restored" in small.sh(
            "store2", "sckpt pool repair small --from-backup --yes && systemctl start sckpt-store"
        )
        job.says("found 1", times=2)
        job.go(2)
        job.says("saved 3")
        assert "its logical volume is gone" in small.sckpt("show", job.id)
        assert small.read(f"{job.id}@1", "state") == "1\n"
