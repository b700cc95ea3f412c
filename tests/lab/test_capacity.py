"""Pools that fill up, quotas, and pools of other makes. They are built on files, on store2."""

import pytest
from driver import HOSTS, until

SMALL = {"stores": ["store2"], "size": "2G"}


def loop(name, size):
    return f"$(modprobe loop; truncate -s {size} /var/tmp/{name}.disk; losetup -f --show /var/tmp/{name}.disk)"


def dismantle(cluster, *groups):
    cluster.sh("head", "squeue -h -o %F | sort -u | xargs -r scancel")

    def ours():
        return [each for each in cluster.json("list", "--deleted", user="root") if each["pool"] not in ("fast", "safe")]

    until(lambda: all(each["state"] != "active" for each in ours()), ours)
    for each in ours():
        cluster.sckpt("rm", "--now", each["job"], user="root")
    listing = f"lvs --noheadings -o lv_name {' '.join(groups)}"
    until(lambda: b"job" not in cluster.run("store2", listing).stdout, "their volumes to go")
    cluster.run("store2", f"vgremove -ffy {' '.join(groups)}; losetup -D; rm /var/tmp/*.disk")


def pool(cluster, name, user="user1"):
    return next(each for each in cluster.json("pools", user=user) if each["name"] == name)


class TestSmallPools:
    @pytest.fixture(scope="class")
    @classmethod
    def small(cls, shared_cluster):
        cluster = shared_cluster
        pools = {
            "small": SMALL,
            "adopted": SMALL
            | {"thin_pool": "site/thin", "file_system": "ext4", "quotas": {"users": {"user1": "100M"}}},
            "private": SMALL
            | {"groups": ["user2"], "accounts": ["research"], "partitions": ["spare"], "overcommit": 3},
        }
        cluster.configure(HOSTS, pools=pools)
        try:
            cluster.sh(
                "store2",
                f"""set -e
                sckpt pool create small {loop("small", "900M")} --metadata {loop("metadata", "300M")} --size 600M
                sckpt pool create private {loop("private", "1200M")}
                vgcreate site {loop("site", "1G")}
                lvcreate -q -T -L 800M -Zn site/thin; lvcreate -q -T -V 1G -n blank-theirs site/thin
                """,
            )
            until(lambda: "sckpt pool adopt adopted" in pool(cluster, "adopted")["state"], "the refusal of old blocks")
            cluster.sh("store2", "sckpt pool adopt adopted")
            until(lambda: all(each["state"] == "up" for each in cluster.json("pools")), "the pools")
            yield cluster
        finally:
            dismantle(cluster, "sckpt-small", "sckpt-private", "site")

    def test_pool_create_puts_metadata_where_it_is_told_and_refuses_a_device_with_data(self, small):
        devices = small.sh("store2", "lvs -a --noheadings -o lv_name,devices sckpt-small")
        assert (
            small.sh("store2", "losetup -nO NAME -j /var/tmp/metadata.disk").strip()
            in devices.split("tmeta]")[1].split()[0]
        )
        done = small.run("store2", "sckpt pool create small /dev/vda")
        assert done.returncode == 1 and b"holds data (ext4)" in done.stderr

    def test_a_new_volume_holds_none_of_a_removed_ones_blocks(self, small):
        secret = small.submit("yes TOP-SECRET | head -c 40M > secret; sckpt save", pool="small")
        secret.ends()
        small.sckpt("rm", "--now", secret.id)
        until(lambda: "job" not in small.sh("store2", "lvs sckpt-small"), "its volumes to go")

        # Each of these takes a whole chunk, and writes only a little of it.
        script = "fallocate -l 60M a; python3 -c \"f = open('a', 'r+b', 0); [(f.seek(n << 16), f.write(b'x')) for n in range(900)]\"; sync a; echo done; await never"
        job = small.submit(script, "--checkpoint-when=request", pool="small", user="user2")

        job.says("done")
        volume = small.sh("store2", f"ls /dev/sckpt-small/job{job.id}-run1-*").strip()
        assert (
            small.sh("store2", f"dd if={volume} bs=4M count=150 iflag=direct status=none | grep -c TOP-SECRET; true")
            == "0\n"
        )
        assert float(small.sh("store2", f"lvs --noheadings -o data_percent {volume}")) > 5.5
        small.sh("head", f"scancel {job.id}")
        job.ends("CANCELLED")
        small.sckpt("rm", "--now", job.id, user="user2")

    def test_one_user_floods_the_pool_and_anothers_job_and_checkpoints_survive(self, small):
        small.sh("store2", "dmesg --clear")
        victim = small.submit(
            """set -e
            for step in 1 2; do head -c 10M /dev/urandom > model; sckpt save --wait; done
            sckpt rm $SLURM_JOB_ID@1; echo ready
            until [ -e ~/flooded-$SLURM_JOB_ID ]; do date > beat; sync beat; read -t 1 -u 9 || true; done
            sckpt save --wait
            """,
            "--nodelist=n1",
            pool="small",
        )
        victim.says("ready")
        before = pool(small, "small")["capacity"]

        flood = small.submit(
            "while dd if=/dev/zero of=junk$((++n)) bs=1M count=16 oflag=direct status=none; do sleep 0.5; done; exit 1",
            "--nodelist=n2",
            "--checkpoint-when=request",
            pool="small",
            user="user2",
        )

        until(lambda: flood.state != "PENDING" and small.run("head", f"sckpt list {flood.id}").returncode == 0, "it")
        until(lambda: flood.events("stopped"), flood.describe)
        flood.held("it had written the most")
        (small.lab.home / "user1" / f"flooded-{victim.id}").touch()
        victim.ends()
        assert victim.field("RestartCnt") == "0"
        assert [each["number"] for each in small.json("list", "--deleted", victim.id)] == [2, 3]
        assert "matches" in small.sckpt("verify", f"{victim.id}@2")
        assert pool(small, "small")["capacity"] > before
        until(lambda: pool(small, "small")["used"] < before / 3, "the flood's blocks to be free")
        assert "out-of-data-space" not in small.sh("store2", "dmesg")

    def test_quotas_count_snapshots_on_an_adopted_pool_with_ext4(self, small):
        job = small.submit(
            """set -e
            echo "fresh:" $(ls -A) on $(findmnt -no FSTYPE .)
            for step in 1 2 3 4; do head -c 26M /dev/urandom | dd of=model bs=1M conv=notrunc status=none; sckpt save --wait; done
            sckpt resize $SLURM_JOB_ID 3G; until [ $(df --output=size . | tail -1) -gt 2500000 ]; do sleep 1; done
            await more; head -c 20M /dev/urandom > more; sync more; await never
            """,
            pool="adopted",
        )
        until(lambda: "Above 110% of it" in small.mail(), job.describe)
        assert "fresh: on ext4\n" in job.output
        assert pool(small, "adopted")["quota_used"] > 100 << 20
        waiting = small.submit("echo started", pool="adopted")
        waiting.held("a quota of 100 MiB")
        small.submit("true", pool="adopted", user="user2").ends()

        job.go("more")

        job.held("it was stopped because user user1 has")
        for number in (1, 2, 3):
            small.sckpt("rm", f"{job.id}@{number}")
        waiting.says("started")
        assert "matches" in small.sckpt("verify", job.id)
        assert "blank-theirs" in small.sh("store2", "lvs site")

    def test_a_pool_is_limited_to_groups_partitions_and_its_overcommit(self, small):
        assert "is for the groups user2" in small.refusal("sbatch --checkpoint-pool=private --wrap true")
        elsewhere = small.submit("true", "--partition=main", pool="private", user="user2")
        first = small.submit(
            "echo on $SLURM_JOB_PARTITION; await go", "--partition=main,spare", pool="private", user="user2"
        )
        elsewhere.held("serves the partitions spare")
        first.says("on spare")

        second = small.submit("echo started", "--partition=spare", pool="private", user="user2")

        second.held("more than 3 times")
        first.go()
        second.says("started")


def test_a_pool_on_an_appliances_multipath_namespace_serves_a_job_through_a_reboot(cluster, lab):
    """store1 plays the appliance, with an export that is not the product's."""
    export = """set -e; cd /sys/kernel/config/nvmet; modprobe loop; truncate -s 1G /var/tmp/appliance
        mkdir -p subsystems/appliance/namespaces/1; echo 1 > subsystems/appliance/attr_allow_any_host
        losetup -f --show /var/tmp/appliance | tr -d '\\n' > subsystems/appliance/namespaces/1/device_path
        echo 1 > subsystems/appliance/namespaces/1/enable
        for address in 192.0.2.11 198.51.100.11; do
            port=ports/${address%%.*}; mkdir $port; echo tcp > $port/addr_trtype; echo ipv4 > $port/addr_adrfam
            echo $address > $port/addr_traddr; echo 4430 > $port/addr_trsvcid; ln -s $PWD/subsystems/appliance $port/subsystems/
        done"""
    unexport = """cd /sys/kernel/config/nvmet; rm ports/19[28]/subsystems/*; rmdir ports/19[28] subsystems/appliance{/namespaces/1,}
        losetup -D; rm /var/tmp/appliance"""
    connect = """set -e; printf -- '-t tcp -s 4430 -a %s\\n' 192.0.2.11 198.51.100.11 > /etc/nvme/discovery.conf
        echo 'softdep nvme-fabrics post: nvme-tcp' > /etc/modprobe.d/appliance.conf; modprobe nvme-tcp
        systemctl enable nvmf-autoconnect; systemctl start nvmf-autoconnect; udevadm settle"""
    cluster.configure(HOSTS, pools={"array": SMALL})
    try:
        cluster.sh("store1", export)
        cluster.sh("store2", connect)
        assert cluster.sh("store2", "cat /sys/class/nvme/*/state").split() == ["live", "live"]
        cluster.sh("store2", "sckpt pool create array /dev/nvme?n1")
        job = cluster.submit(
            "set -e; echo 1 > state; sckpt save; await go; echo 2 > more; sync more; await up; sckpt save", pool="array"
        )
        job.has(1)

        cluster.sh("store2", "systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl poweroff")
        until(lambda: not next(each.on for each in lab.status() if each.host == "store2"), "store2 to be off")
        job.go()
        lab.boot("store2")

        job.go("up")
        job.ends()
        assert job.field("RestartCnt") == "0"
        assert cluster.read(job.id, "state") + cluster.read(job.id, "more") == "1\n2\n"
    finally:
        lab.boot("store2")
        dismantle(cluster, "sckpt-array")
        cluster.run(
            "store2",
            "systemctl disable nvmf-autoconnect; nvme disconnect -n appliance; rm /etc/nvme/discovery.conf /etc/modprobe.d/appliance.conf",
        )
        cluster.run("store1", unexport)
