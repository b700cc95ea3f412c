"""Jobs on several nodes, with one directory for all and with a volume for each."""

import re

import pytest
from driver import until

PER_NODE = "--checkpoint-layout=per-node"

# `each COMMAND` runs it on every node, in $CHECKPOINT_DIR, with the node's rank as $R.
EACH = """
each() { srun --ntasks-per-node=1 bash -c 'cd $CHECKPOINT_DIR; R=$SLURM_NODEID; '"$1"; }
"""


def nothing_drained(cluster):
    return not [state for state in cluster.node_states().values() if state.startswith("drain")]


class TestShared:
    SHARDS = (
        EACH
        + """
        if first; then
            each 'echo "step 1 of $R" > shard$R'
            each 'sckpt save'
            each 'echo torn > shard$R'
            echo working
            each 'while echo more | dd of=scratch$R conv=fsync status=none; do sleep 0.2; done'
            await never
        fi
        each 'echo "$(hostname) sees" $(cat shard*)'
        """
    )

    @pytest.mark.parametrize("victim", [pytest.param("n1", marks=pytest.mark.story), "n2"])
    def test_either_node_is_killed_and_the_other_does_not_drain(self, cluster, lab, victim):
        job = cluster.submit(self.SHARDS, "--nodes=2")
        job.says("working")
        exported = cluster.sh("n1", "exportfs -s")
        assert sorted(re.findall(r"\s([0-9.]+)\(", exported)) == ["192.0.2.22", "198.51.100.22"]
        assert re.search(r"addr=(192.0.2|198.51.100).21\b", cluster.sh("n2", "grep checkpoint-pool /proc/mounts"))

        lab.kill(victim)

        job.ends()
        # The shards may settle while the second `srun` starts, and take the first number.
        *earlier, saved, last = job.checkpoints()
        assert [(each["state"], each["reason"]) for each in earlier] in ([], [("good", "settled")])
        assert job.output.count(f"\n{saved['ref']}") == 2, job.output
        for node in ("n3", "n4"):
            assert f"{node} sees step 1 of 0 step 1 of 1\n" in job.output
        assert (saved["state"], saved["reason"], last["state"]) == ("good", "save", "passed-over")
        assert job.story()["summary"]["failures"] == 1
        assert nothing_drained(cluster)

    def test_snapshots_wait_for_every_nodes_writers_and_a_restart_may_have_fewer_nodes(self, cluster):
        job = cluster.submit(
            """
            there() { srun --overlap --nodes=1 --ntasks=1 --nodelist=n2 bash -c 'cd $CHECKPOINT_DIR; '"$1"; }
            there 'while :; do date >> history; sleep 1; done' &
            there "exec 3> shard1; echo begun >&3; echo open; until [ -e $FLAGS.close ]; do sleep 0.3; done; echo 1 >&3" &
            await open; echo 1 > shard0; echo written; await kill
            echo 2 > shard0
            there 'exec 3> shard1; echo cut >&3; sleep 0.5; kill -9 $$'
            echo killed; await end; exit 1
            """.replace("$FLAGS", "~/flag-$SLURM_JOB_ID"),
            "--nodes=2",
            "--checkpoint-name=shards",
        )
        job.says("open")
        job.go("open")
        job.says("written")
        # A job beside it shows that writes of that age have settled.
        cluster.submit("echo 1 > state; sleep 3; echo 2 > state; await never", "--partition=spare").has(1)
        assert job.checkpoints() == []
        (cluster.lab.home / "user1" / f"flag-{job.id}.close").touch()
        job.has(1)
        job.go("kill")
        job.says("killed")
        job.go("end")
        job.ends("FAILED")
        first, last = job.checkpoints()
        assert (first["state"], last["state"]) == ("good", "passed-over")
        assert "shard1 was cut short" in last["detail"]

        cluster.sh("head", "scancel --user=user1")
        narrower = cluster.submit("echo one node sees $(cat shard*)", "--checkpoint-name=shards")
        narrower.ends()
        assert "one node sees 1 begun 1\n" in narrower.output
        cluster.sckpt("rm", "--now", "shards")

    def test_a_requeue_does_not_vouch_for_a_writer_that_was_killed_between_files_on_another_node(self, cluster):
        job = cluster.submit(
            """
            first || { echo "found [$(cat model shard | xargs)]"; exit; }
            there() { srun --nodes=1 --ntasks=1 --nodelist=n2 bash -c 'cd $CHECKPOINT_DIR; '"$1"; }
            there 'echo 1 > model; echo 1 > shard'; await go
            there 'echo 2 > new; mv new model; kill -9 $$' || scontrol requeue $SLURM_JOB_ID; await never
            """,
            "--nodes=2",
            "--checkpoint-ignore=new",
        )
        job.has(1)
        job.go()
        job.ends()
        assert "found [1 1]" in job.output
        assert [each["state"] for each in job.checkpoints()] == ["good", "passed-over"]

    def test_the_sites_own_nfs_service_is_left_alone_and_a_cut_fabric_only_stalls(self, cluster, lab):
        site = "mkdir -p /srv/site; echo ours > /srv/site/file; echo '/srv/site n3(ro,no_subtree_check)' > /etc/exports"
        cluster.sh(
            "n1",
            f"{site}; systemctl unmask nfs-server; systemctl start nfs-server; echo Y > /proc/fs/nfsd/v4_end_grace",
        )
        try:
            job = cluster.submit(
                EACH + "echo ready; await go; each 'echo $R > shard$R; sync shard$R'; sckpt save", "--nodes=2"
            )
            job.says("ready")
            cluster.sh("n1", "exportfs -r")
            directory = cluster.sh("n1", "ls -d /run/checkpoint-pool/dirs/*").strip()
            assert cluster.run("n3", f"mount -t nfs4 -o retry=0 192.0.2.21:{directory} /mnt").returncode != 0
            lab.cut("n2", "b" if "addr=198.51.100.21" in cluster.sh("n2", "cat /proc/mounts") else "a")
            job.go()
            job.ends()
            assert (job.field("RestartCnt"), cluster.read(job.id, "shard1")) == ("0", "1\n")
            assert cluster.sh("n3", "mount -t nfs4 n1:/srv/site /mnt; cat /mnt/file; umount /mnt") == "ours\n"
            assert "checkpoint-pool" not in cluster.sh("n1", "exportfs -s")
        finally:
            cluster.sh("n1", ": > /etc/exports; systemctl stop nfs-server nfs-mountd; systemctl mask nfs-server")


class TestPerNode:
    def test_a_node_dies_during_a_group_snapshot_and_no_mixed_group_is_offered(self, cluster, lab):
        job = cluster.submit(
            EACH
            + """
            if first; then
                each 'echo "step 1 of $R" > shard'; each 'sckpt save --wait'
                each 'echo "step 2 of $R" > shard'; echo written; await go
                sckpt save; await never
            fi
            each 'echo "$R has $(cat shard) beside" $(cat $CHECKPOINT_PEERS/*/shard); ! touch $CHECKPOINT_PEERS/0/x 2>&-'
            """,
            "--nodes=2",
            PER_NODE,
            "--checkpoint-when=request",
            pool="safe",
        )
        job.says("written")
        for store in ("store1", "store2"):
            assert len(cluster.sh(store, "ls /sys/kernel/config/nvmet/subsystems").split()) == 1
        # One store's LVM waits for this lock, while the other takes its half of the group.
        locker = cluster.sh("store2", "setsid flock -F /run/lock/lvm/V_sckpt-safe sleep 100 >/dev/null 2>&1 & echo $!")
        job.go()
        until(lambda: cluster.volume_of(job, 2), "half of the group")

        lab.kill("n2")

        cluster.sh("store2", f"kill {locker}")
        job.ends()
        for rank in (0, 1):
            assert f"{rank} has step 1 of {rank} beside step 1 of 0 step 1 of 1\n" in job.output
        assert [(each["number"], each["ranks"], each["copies"]) for each in job.checkpoints("good")] == [(1, 2, 2)]
        assert not cluster.volume_of(job, 2) and not cluster.volume_of(job, 2, "store2")
        assert [each["path"] for each in cluster.json("ls", job.id)] == ["0", "1"]
        assert cluster.read(job.id, "1/shard") == "step 1 of 1\n"
        fetched = cluster.sh("head", f"sckpt get {job.id} /tmp/{job.id}; cd /tmp/{job.id}; grep -r . . | sort", "user1")
        assert fetched == "./0/shard:step 1 of 0\n./1/shard:step 1 of 1\n"
        assert "a directory for each rank, from 0 to 1" in cluster.refusal(f"sckpt ls {job.id}:shard")
        assert nothing_drained(cluster)

    def test_automatic_snapshots_wait_for_every_rank_and_a_restart_may_have_fewer(self, cluster):
        job = cluster.submit(
            EACH + "each 'sleep $((R * 9)); echo 1 > shard'; await go; each 'echo 2 > shard'",
            "--nodes=2",
            PER_NODE,
        )
        job.has(1)
        assert cluster.read(f"{job.id}@1", "0/shard") + cluster.read(f"{job.id}@1", "1/shard") == "1\n1\n"
        job.go()
        job.ends()
        assert [each["reason"] for each in job.checkpoints("good")] == ["settled", "exit"]

        mistaken = cluster.submit("true", f"--checkpoint-from={job.id}")
        fewer = cluster.submit(
            "echo found $(cat shard $CHECKPOINT_PEERS/1/shard)", f"--checkpoint-from={job.id}", PER_NODE
        )

        fewer.says("found 2 2")
        mistaken.held("add --checkpoint-layout=per-node")
