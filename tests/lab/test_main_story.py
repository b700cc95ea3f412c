"""A job gets a volume, loses its node, and goes on elsewhere with the same bytes."""

import re

import pytest
from driver import until

TRAIN = """
if first; then
    stat -c 'owner %U mode %a' . && findmnt -no FSTYPE,OPTIONS .
    echo "wrote $(head -c 20M /dev/urandom | tee model | sha256sum) in $CHECKPOINT_DIR, restored '$CHECKPOINT_RESTORED'"
    sckpt save
    echo half-written > model && sync model
    echo working
    await never
fi
echo "found $(sha256sum < model) in $CHECKPOINT_DIR, restored '$CHECKPOINT_RESTORED', on $SLURM_JOB_PARTITION"
"""


@pytest.mark.story
def test_a_job_resumes_on_the_spare_partition_after_a_power_cut(cluster, lab):
    job = cluster.submit(TRAIN, "--exclude=n2")
    job.says("working")
    assert "owner user1 mode 700" in job.output
    assert re.search(r"xfs +rw,nosuid,nodev", job.output)
    assert cluster.sh("n1", "cat /sys/class/nvme/*/state").split() == ["live", "live"]
    assert cluster.sh("n1", "cat /sys/class/nvme-subsystem/*/iopolicy") == "round-robin\n"
    hosts = cluster.sh("store1", "ls /sys/kernel/config/nvmet/subsystems/*/allowed_hosts").split()
    assert [host.rpartition(":")[2] for host in hosts] == ["n1"]

    lab.kill("n1")

    job.ends()
    digest, directory = re.search(r"wrote (\w+)  - in (\S+), restored ''", job.output).groups()
    assert f"found {digest}  - in {directory}, restored '{job.id}@1', on spare" in job.output
    assert f"resumed from {job.id}@1" in job.output
    assert f"To fetch it: sckpt get {job.id}@2 DEST" in job.output
    assert [(each["state"], each["reason"]) for each in job.checkpoints()] == [
        ("good", "save"),
        ("passed-over", "exit"),
    ]
    assert cluster.read(f"{job.id}@2", "model") == "half-written\n"
    assert (
        cluster.sh("head", f"sckpt get {job.id} /tmp/{job.id} && sha256sum < /tmp/{job.id}/model", "user1")[:64]
        == digest
    )

    story = job.story()
    (recovery,) = story["recoveries"]
    steps = [recovery[step] for step in ("detected", "fenced", "validated", "queued", "started")]
    assert steps == sorted(steps)
    assert any("n1 is dead" in each["text"] for each in job.events("detected")), "it was left to SlurmdTimeout"
    assert story["summary"]["failures"] == 1
    assert 0 < story["summary"]["useful_share"] < 1
    assert "That suggests a checkpoint every" in cluster.sckpt("show", job.id)
    assert "n2" not in [each["probe"]["node"] for each in job.events("probe")]


def test_a_corrupt_newest_checkpoint_falls_back_and_none_good_holds_the_job(cluster):
    script = """
    if first; then for step in 1 2; do echo "step $step" > state$step; sckpt save; done; echo saved; await never; fi
    echo "found:" *
    """
    job, hopeless = (cluster.submit(script, "--checkpoint-when=request") for _ in range(2))
    for each in (job, hopeless):
        each.says("saved")
    cluster.corrupt(job, 2, "state2")
    for number in (1, 2):
        cluster.corrupt(hopeless, number, "state1")

    cluster.sh("head", f"scontrol requeue {job.id},{hopeless.id}")

    job.ends()
    assert "found: state1\n" in job.output
    assert f"passed over {job.id}@2: state2 does not match its checksum" in job.output
    assert [each["state"] for each in job.checkpoints()] == ["good", "bad"]
    until(lambda: f"{job.id}@2 is passed over" in cluster.mail(), "mail about the fallback")
    assert "is damaged" in cluster.refusal(f"sckpt verify {job.id}@2")
    assert "checksum" in cluster.refusal(f"sckpt get {job.id}@2 /tmp/rot-{job.id}")
    hopeless.held("passes its checks")
    assert "found" not in hopeless.output
    until(lambda: f"job {hopeless.id}: held" in cluster.mail(), "mail about the hold")


def test_writes_go_on_when_one_of_two_paths_is_cut(cluster, lab):
    job = cluster.submit(
        """
        set -e
        write() { head -c 2M /dev/urandom > /tmp/$SLURM_JOB_ID; dd if=/tmp/$SLURM_JOB_ID of=data bs=64k oflag=direct status=none; }
        echo writing
        until [ -e ~/cut-$SLURM_JOB_ID ]; do write; done
        for each in 1 2 3; do write; done
        dd if=data bs=1M iflag=direct status=none | cmp - /tmp/$SLURM_JOB_ID
        sckpt save --wait; echo saved
        await mended
        """,
        "--nodelist=n1",
    )
    job.says("writing")
    lab.cut("n1", "a")
    (lab.home / "user1" / f"cut-{job.id}").touch()
    # While the read waits for the other path, the writes may settle and take the first number.
    job.says("saved")
    assert job.checkpoints("good")[-1]["reason"] == "save"
    assert sorted(cluster.sh("n1", "cat /sys/class/nvme/*/state").split())[0] != "live"

    lab.mend("n1", "a")

    until(lambda: cluster.sh("n1", "cat /sys/class/nvme/*/state").split() == ["live", "live"], "both paths")
    job.go("mended")
    job.ends()


def test_a_run_that_is_cut_off_cannot_change_what_the_next_one_sees(cluster, lab):
    job = cluster.submit(
        """
        if first; then
            echo good > state; sckpt save; echo saved
            await cut
            while echo zombie | dd of=state conv=fsync status=none; do echo scribbling; sleep 1; done
            echo "old run lost its volume"; sckpt save || echo "old run cannot save"
            await never
        fi
        echo "new run is up"; await look
        echo "new run sees $(cat state)"
        """,
        "--exclude=n2",
    )
    job.says("saved")
    lab.cut("n1", "mgmt")
    job.go("cut")
    job.says("scribbling")

    cluster.sh("head", "scontrol update NodeName=n1 State=DOWN Reason=test")

    job.says("new run is up")
    job.says("old run cannot save")
    job.go("look")
    job.ends()
    assert "new run sees good" in job.output
    assert cluster.read(job.id, "state") == "good\n"
