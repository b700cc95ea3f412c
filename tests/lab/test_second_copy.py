"""Pools on several stores: placement, the second copy, and the loss of a store."""

import json
import secrets

import pytest
from driver import HOSTS, STORES, until

STEPS = """
first || { echo "found $(cat state)"; echo new > state; sckpt save; await end; exit; }
echo 1 > state; sckpt save --wait; echo copied; await go
head -c 8M /dev/urandom > big; echo 2 > state; sckpt save; echo saved; await again
echo 3 > state; sckpt save; await never
"""


def other(store):
    return next(each for each in STORES if each != store)


@pytest.mark.story
def test_a_job_resumes_from_the_copy_and_the_store_that_returns_cannot_overrule_it(cluster, lab):
    cluster.configure(HOSTS, pools={"safe": {"lost_after": "20s", "copy_rate": "64K"}})
    job = cluster.submit(STEPS, "--checkpoint-keep=1", pool="safe")
    job.says("copied")
    assert job.checkpoints()[0]["stores"] == STORES
    primary = job.home
    job.go()
    job.says("saved")

    lab.kill(primary)

    job.says("found 1")
    assert f"passed over {job.id}@2: it was not copied before {primary} was lost" in job.output
    job.has(4)
    assert "only one copy" in cluster.refusal(f"CHECKPOINT_DIR= sckpt save --wait {job.id}")
    newcomer = cluster.submit("echo started", pool="safe")
    newcomer.says("started")

    lab.boot(primary)

    until(lambda: cluster.run("head", f"sckpt ls {job.id}@2", "user1").returncode == 0, "the store to serve again")
    assert cluster.read(f"{job.id}@2", "state") == "2\n"
    assert (job.home, job.state, job.field("RestartCnt")) == (other(primary), "RUNNING", "1")
    job.go("end")
    job.ends()
    assert cluster.read(job.id, "state") == "new\n"
    job.copies(job.checkpoints("good")[-1]["number"])
    assert not [state for state in cluster.node_states().values() if state.startswith("drain")]


def test_a_short_outage_only_stalls_and_after_a_long_one_jobs_move_or_wait(cluster, lab):
    cluster.configure(HOSTS, pools={"safe": {"lost_after": "25s"}, "fast": {"lost_after": "25s"}})
    script = """
    first || { echo "found $(cat state)"; exit; }
    echo 1 > state; sckpt save --wait; echo ready; await cut
    echo writing; echo 2 > state; sync state; sckpt save --wait; echo saved; await never
    """
    # With store2 out of this node's reach, the volume goes to store1.
    cluster.sh("n1", "ip route add unreachable 192.0.2.12; ip route add unreachable 198.51.100.12")
    try:
        safe, fast = (cluster.submit(script, "--exclude=n2", pool=pool) for pool in ("safe", "fast"))
        for job in (safe, fast):
            job.says("ready")
    finally:
        cluster.sh("n1", "ip route del 192.0.2.12; ip route del 198.51.100.12")
    assert safe.home == "store1"

    for net in ("a", "b"):
        lab.cut("store1", net)
    for job in (safe, fast):
        job.go("cut")
    until(lambda: "live" not in cluster.sh("n1", "cat /sys/class/nvme/*/state"), "the paths to be down")
    for net in ("a", "b"):
        lab.mend("store1", net)
    for job in (safe, fast):
        job.says("saved")
        assert job.field("RestartCnt") == "0"

    for net in ("a", "b"):
        lab.cut("store1", net)
    safe.says("found 2")
    fast.held("can read its checkpoint")
    assert "found" not in fast.output
    for net in ("a", "b"):
        lab.mend("store1", net)
    fast.says("found 2")


def test_a_deputy_with_stale_records_purges_nothing_while_the_home_is_lost(cluster, lab):
    cluster.configure(HOSTS, pools={"safe": {"lost_after": "20s", "undelete": "60s"}})
    name = f"model-{secrets.token_hex(3)}"
    first = cluster.submit("echo 1 > state; sckpt save --wait", f"--checkpoint-name={name}", pool="safe")
    first.ends()
    home, deputy = first.home, other(first.home)
    cluster.sckpt("rm", name)
    deleted = f"lvs --noheadings -o lv_tags -S lv_tags=sckpt.job={first.id}"
    until(lambda: "sckpt.deleted" in cluster.sh(deputy, deleted), "the deputy to hear of the removal")
    cluster.sh(deputy, "systemctl stop sckpt-store")
    assert "undelete it again" in cluster.sckpt("undelete", name)
    second = cluster.submit("echo 2 > state; sckpt save; echo saved", f"--checkpoint-name={name}", pool="safe")
    second.ends()
    assert "saved" in second.output

    lab.kill(home)
    cluster.sh(deputy, "systemctl start sckpt-store")

    def is_taken_over():
        listed = json.loads(cluster.run("head", "sckpt list --deleted --json", "user1").stdout or "[]")
        return any(each["ref"] == name and each["store"] == deputy for each in listed)

    until(is_taken_over, "the deputy to take over")
    # This one is removed later, so its purge shows that the other's time is up.
    later = cluster.submit("echo 1 > state", pool="safe")
    later.ends()
    cluster.sckpt("rm", later.id)
    until(lambda: f"job{later.id}-" not in cluster.sh(deputy, "lvs"), "the later series to be purged")
    cluster.sckpt("undelete", name)
    lab.boot(home)

    until(lambda: cluster.run("head", f"sckpt ls {name}@2", "user1").returncode == 0, "the home to hand in its save")
    assert [cluster.read(f"{name}@{number}", "state") for number in (1, 2)] == ["1\n", "2\n"]


def test_a_copy_that_is_cut_halfway_goes_on_and_only_changes_are_sent(cluster, lab):
    cluster.configure(STORES, pools={"safe": {"copy_rate": "4M"}})
    job = cluster.submit(
        """
        head -c 48M /dev/urandom > model; sckpt save; await go
        dd if=/dev/urandom of=model bs=1M seek=7 count=2 conv=notrunc status=none; sckpt save --wait
        echo "wrote $(sha256sum < model)"
        """,
        pool="safe",
    )
    job.has(1)
    target = other(job.home)
    arrived = "lvs --noheadings --units m --nosuffix -o lv_size,data_percent -S lv_tags=sckpt.arriving"
    mapped = f"dmsetup status --target thin | awk '/-job{job.id}--c1-/ {{ sum += $5 / 2048 }} END {{ print int(sum) }}'"
    until(lambda: cluster.sh(target, arrived).strip() and int(cluster.sh(target, mapped)) >= 28, "half of the copy")

    lab.kill(target)

    assert job.checkpoints()[0]["copies"] == 1
    lab.boot(target)
    assert job.copies(1)["sent"] < 36 << 20
    job.go()
    job.ends()
    assert 2 << 20 < job.copies(2)["sent"] < 3 << 20
    volume = f"sckpt-safe/{until(lambda: cluster.volume_of(job, 2, target), 'its tags')}"
    cluster.deactivate(target, volume)
    rescue = f"lvchange -ay -K {volume}; mount -o ro,norecovery,nouuid /dev/{volume} /mnt; sha256sum < /mnt/model"
    assert f"wrote {cluster.sh(target, f'{rescue}; umount /mnt; lvchange -an {volume}')}" in job.output


def test_both_copies_are_kept_pinned_mended_and_removed_alike(cluster):
    job = cluster.submit(
        "for step in 1 2 3; do echo $step > state; sckpt save --wait; [ $step = 1 ] && sckpt pin $SLURM_JOB_ID; done; true",
        "--checkpoint-keep=1",
        pool="safe",
    )
    job.ends()

    def tagged(store):
        listing = cluster.sh(store, f"lvs --noheadings -o lv_tags -S lv_tags=sckpt.job={job.id}").split()
        return sorted(
            (next(tag for tag in tags.split(",") if "number" in tag), "pinned" in tags)
            for tags in listing
            if "number" in tags
        )

    for store in STORES:
        until(lambda: tagged(store) == [("sckpt.number=1", True), ("sckpt.number=3", False)], lambda: tagged(store))  # noqa: B023
    cluster.corrupt(job, 3, "state", job.home, "safe")

    cluster.configure(STORES, pools={"safe": {"scrub": "20s"}})

    until(lambda: job.events("mending"), "the scrub")
    assert job.copies(3)["state"] == "good"
    assert cluster.read(job.id, "state") == "3\n"
    cluster.sckpt("unpin", f"{job.id}@1")
    cluster.sckpt("rm", "--now", job.id)
    for store in STORES:
        until(lambda: f"job{job.id}-" not in cluster.sh(store, "lvs"), "its volumes to go")  # noqa: B023


def test_a_store_is_added_drained_and_replaced_while_a_job_runs(cluster, lab):
    pool = {"stores": ["store1"], "size": "2G", "copies": 1}
    make = "modprobe loop; truncate -s 2G /var/tmp/more; sckpt pool create more $(losetup -f --show /var/tmp/more)"
    unmake = "vgremove -ffy sckpt-more; losetup -D; rm /var/tmp/more"
    cluster.configure(HOSTS, pools={"more": pool})
    try:
        cluster.sh("store1", make)
        job = cluster.submit(
            'first || { echo "found $(cat state)"; await end; exit; }; echo 1 > state; sckpt save; await never',
            pool="more",
        )
        job.has(1)
        assert "only store" in cluster.refusal("sckpt pool drain more store1", "root")

        cluster.configure(HOSTS, pools={"more": pool | {"stores": STORES}})
        cluster.sh("store2", make)
        until(lambda: cluster.json("pools")[-1]["stores"] == dict.fromkeys(STORES, "up"), "the new store")
        assert (job.state, job.field("RestartCnt")) == ("RUNNING", "0")
        assert "store1 holds nothing" in cluster.sh("head", "sckpt pool drain more store1 --requeue")

        assert f"job{job.id}-" not in cluster.sh("store1", "lvs")
        job.says("found 1")
        assert (job.home, job.checkpoints()[0]["stores"]) == ("store2", ["store2"])
        job.go("end")
        job.ends()
        cluster.sh("head", "sckpt pool resume more store1")
        cluster.configure(HOSTS, pools={"more": pool | {"stores": STORES, "copies": 2}})
        job.copies(1)

        cluster.sh("store2", f"systemctl stop sckpt-store; {unmake}; rm /var/lib/checkpoint-pool/catalogue*; {make}")
        cluster.sh("store2", "systemctl start sckpt-store")

        until(lambda: cluster.volume_of(job, 1, "store2"), "the copy to be made again")
        job.copies(1)
        assert cluster.read(job.id, "state") == "1\n"
        cluster.sckpt("rm", "--now", job.id)
        for store in STORES:
            until(lambda: f"job{job.id}-" not in cluster.sh(store, "lvs"), "its volumes to go")  # noqa: B023
    finally:
        cluster.sh("head", "squeue -h -o %F | xargs -r scancel")
        for store in STORES:
            cluster.run(store, unmake)
