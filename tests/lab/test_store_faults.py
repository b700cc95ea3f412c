"""A store or a service that is away harms no node and no checkpoint."""

import pytest
from driver import until


def test_with_the_store_down_save_fails_and_new_jobs_wait(cluster):
    running = cluster.submit(
        """
        echo 1 > state; echo ready; await down
        sckpt save || echo "save failed"
        echo 2 > state && sync state && echo "still writing"
        await up; sckpt save
        """
    )
    running.says("ready")
    cluster.sh("store1", "systemctl stop sckpt-store")
    running.go("down")
    waiting = cluster.submit("echo started; sckpt save", "--no-requeue")

    running.says("still writing")
    assert "no checkpoint was made: cannot reach store1 (connection refused)" in running.output
    waiting.held("cannot reach store1")
    assert "cannot reach store1" in cluster.refusal("sckpt list")
    assert "cannot reach store1" in cluster.json("pools")[0]["state"]

    cluster.sh("store1", "systemctl start sckpt-store")

    running.go("up")
    running.ends()
    assert cluster.read(running.id, "state") == "2\n"
    waiting.ends()
    assert waiting.output.count("started") == 1
    assert waiting.field("Requeue") == "0"


def test_after_a_stores_power_cut_jobs_resume_from_their_checkpoints(cluster, lab):
    telling = "sh -c 'echo \"$CHECKPOINT_EVENT for $2: $(cat)\" >> /var/log/lab-mail.log'"
    cluster.configure(["head"], fast_detection={"enabled": False}, notify_command=telling)
    report = 'first || { echo "found $(cat state)"; exit; }; echo 1 > state; sckpt save; echo ready; await go\n'
    patient = cluster.submit(report + "echo 2 > state; sckpt save || echo 'save failed'; await never")
    strict = cluster.submit(report + "sckpt save")
    stuck = cluster.submit(report + "echo writing; dd if=/dev/zero of=big bs=1M count=8 conv=fsync")
    for job in (patient, strict, stuck):
        job.says("ready")

    lab.kill("store1")

    for job in (patient, strict, stuck):
        job.go()
    stuck.says("writing")
    cluster.sh("head", f"scancel {stuck.id}")
    patient.says("save failed", seconds=60)
    until(lambda: stuck.state == "CANCELLED", stuck.describe, 80)
    strict.held("cannot reach store1")
    until(lambda: f"held for user1: Job {strict.id}" in cluster.mail(), cluster.mail)
    lab.boot("store1")
    for job in (patient, strict):
        job.says("found 1")
        job.ends()
    stuck.ends("CANCELLED")
    assert cluster.read(stuck.id, "state") == "1\n"


def test_a_writing_job_goes_on_through_a_stores_clean_reboot(cluster, lab):
    job = cluster.submit(
        "set -e; echo 1 > state; sync state; echo ready; await go; echo 2 > more; sync more; sckpt save"
    )
    job.says("ready")
    cluster.sh("store1", "systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl poweroff")
    until(lambda: not next(each.on for each in lab.status() if each.host == "store1"), "store1 to be off")
    job.go()
    lab.boot("store1")
    job.ends()
    assert job.field("RestartCnt") == "0"
    assert cluster.read(job.id, "state") + cluster.read(job.id, "more") == "1\n2\n"


def test_restarting_every_service_leaves_a_running_job_alone(cluster):
    job = cluster.submit(
        "echo ready; await stopped; echo 1 > state; srun cat state; await started; echo 2 > state; sckpt save",
        "--nodelist=n1",
    )
    job.says("ready")
    for host in ("n1", "head", "store1"):
        cluster.sh(host, "systemctl kill --signal=KILL --kill-whom=main 'sckpt-*'; systemctl stop 'sckpt-*'")
    job.go("stopped")
    job.says("\n1\n")
    cluster.lab.boot("store1", "head", "n1")
    job.has(1)
    job.go("started")
    job.ends()
    assert job.field("RestartCnt") == "0"
    assert [each["reason"] for each in job.checkpoints()] == ["settled", "save"]


def test_a_volume_is_thawed_when_the_agent_or_lvm_hangs_during_a_snapshot(cluster):
    job = cluster.submit(
        """
        echo 1 > state; echo "ready in $PWD"; await go
        sckpt save || echo "save failed"
        await again; sckpt save
        """,
        "--nodelist=n1",
        "--checkpoint-when=request",
    )
    job.says("ready in")
    # LVM waits for this lock, with the volume frozen.
    locker = cluster.sh("store1", "setsid flock -F /run/lock/lvm/V_sckpt-fast sleep 300 >/dev/null 2>&1 & echo $!")
    job.go()
    until(lambda: cluster.run("store1", "pgrep -f '[l]vcreate --snapshot'").returncode == 0, "the snapshot to begin")
    cluster.sh("n1", "systemctl kill --signal=STOP --kill-whom=main sckpt-agent")

    cluster.sh("n1", f"mkdir {job.output.split()[-1]}/thawed", timeout=40)

    cluster.sh("store1", f"kill {locker}")
    cluster.sh("n1", "systemctl kill --signal=CONT --kill-whom=main sckpt-agent")
    job.go("again")
    job.ends()
    for each in job.checkpoints():
        assert "thawed" in cluster.sckpt("ls", each["ref"])
    assert job.checkpoints()[0]["number"] > 1


READING_ALL = 600
"""After a rebuild, the store reads the checkpoints of all earlier tests again."""


@pytest.mark.early
@pytest.mark.parametrize(
    "blow",
    ["rm catalogue*", "dd if=/dev/urandom of=catalogue.sqlite bs=4k seek=1 count=8 conv=notrunc; rm *-wal"],
    ids=["lost", "corrupt"],
)
def test_the_catalogue_is_rebuilt_from_the_tags(cluster, blow):
    job = cluster.submit(
        'first || { echo "found $(cat state)"; exit; }; for step in 1 2; do echo $step > state; sckpt save; done; await never'
    )
    job.has(2)
    cluster.sckpt("pin", f"{job.id}@1")
    until(lambda: "pinned" in cluster.sh("store1", f"lvs -o lv_tags sckpt-fast/{cluster.volume_of(job, 1)}"), "the tag")

    cluster.sh(
        "store1", f"systemctl stop sckpt-store; cd /var/lib/checkpoint-pool; {blow}; systemctl start sckpt-store"
    )

    job.says("found 2")
    job.ends()
    cluster.keeps_its_promises(seconds=READING_ALL)
    assert [(each["number"], each["pinned"]) for each in job.checkpoints("good")] == [(1, True), (2, False)]
    assert "you have no series" in cluster.refusal(f"sckpt list {job.id}", "user2")


@pytest.mark.early
def test_a_rebuilt_series_that_has_lost_what_it_ignores_is_held_and_not_started_empty(cluster):
    job = cluster.submit(
        "first || echo again; mkdir tmp; printf 'PK\\3\\4cut short' > tmp/x.npz; echo 1 > state; await never",
        "--checkpoint-ignore=tmp/*",
    )
    job.has(1)
    assert job.checkpoints("good")
    cluster.sh(
        "store1", "systemctl stop sckpt-store; rm /var/lib/checkpoint-pool/catalogue*; systemctl start sckpt-store"
    )
    job.held("")
    assert "again" not in job.output
    assert cluster.read(f"{job.id}@1", "state") == "1\n"
    cluster.run("head", f"scancel {job.id}")
    cluster.keeps_its_promises(seconds=READING_ALL)


def test_a_host_with_the_right_name_and_no_secret_is_refused(cluster):
    job = cluster.submit("echo ready; await never", "--nodelist=n1")
    job.says("ready")
    export, host = cluster.sh("n1", "cd $(ls -d /sys/class/nvme/* | head -1); cat subsysnqn hostnqn").split()
    done = cluster.run("n2", f"modprobe nvme-tcp; nvme connect -t tcp -a 192.0.2.11 -s 4420 -n {export} -q {host}")
    assert done.returncode != 0
    assert "authentication" in cluster.sh("n2", "dmesg | tail -5")
