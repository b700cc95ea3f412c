"""A requeued job goes only where its data can be read, and where its owner may run."""

import pytest
from driver import until

SLURMS_OWN_DELAY = 120
RESUMING = """
first || { echo "found $(cat state) on $SLURMD_NODENAME"; exit; }
echo 1 > state; sckpt save; echo ready; await never
"""


def start_on_n1(cluster, *options, script=RESUMING):
    """With n2 excluded, only the alternate is left once n1 is down."""
    job = cluster.submit(script, "--exclude=n2", *options)
    job.says("ready")
    return job


def fail_n1(cluster):
    cluster.sh("head", "scontrol update NodeName=n1 State=DOWN Reason=test")


def cut_fabrics(lab, *nodes):
    for node in nodes:
        for net in "ab":
            lab.cut(node, net)


def decisions(job):
    return "\n".join(each["text"] for each in job.story()["events"])


@pytest.mark.story
def test_a_node_without_fabric_is_passed_over_and_named(cluster, lab):
    job = start_on_n1(cluster)
    cut_fabrics(lab, "n3")
    lab.cut("n4", "b")

    fail_n1(cluster)

    job.ends()
    assert "found 1 on n4" in job.output
    assert job.field("RestartCnt") == "1"
    story = cluster.sckpt("show", job.id)
    assert "n3 failed at stage connect with store1: cannot connect on fabric a or b (timed out)" in story
    assert "for the network team to mend" in story
    assert "but not on fabric b" in story
    stages = next(each["probe"]["stages"] for each in job.events("probe") if each["probe"]["node"] == "n4")
    assert [each["name"] for each in stages] == ["resolve", "connect", "attach", "read", "integrity"]
    assert cluster.sh("head", f"squeue -h -t all -j {job.id} -o %x") == "n[2-3]\n"


def test_with_every_path_blocked_the_job_is_held_and_then_released(cluster, lab):
    job = start_on_n1(cluster, "--comment=mine")
    by_admin, by_owner = start_on_n1(cluster), start_on_n1(cluster)
    cut_fabrics(lab, "n3", "n4")
    cluster.sh("head", f"scontrol requeuehold {by_owner.id}", "user1")

    fail_n1(cluster)

    for each in (job, by_admin):
        each.held("n3 failed at stage connect")
    cluster.sh("head", f"scontrol hold {by_admin.id}")
    lab.mend("n4", "a")
    job.ends()
    assert "found 1 on n4" in job.output
    assert job.field("Comment") == "mine"
    assert by_admin.field("Reason") == "JobHeldAdmin"
    assert by_owner.field("PriorityLong") == "0"
    cluster.sh("head", f"scontrol release {by_admin.id},{by_owner.id}")
    for each in (by_admin, by_owner):
        each.says("found 1 on n4")


def test_prologs_own_check_moves_the_job_on_and_leaves_the_node_in_service(cluster, lab):
    cut_fabrics(lab, "n1")
    job = cluster.submit('echo "ran on $SLURMD_NODENAME"', "--exclude=n2", "--checkpoint-partitions=spare")
    assert "n1 failed at stage connect" in cluster.refusal("srun --checkpoint-pool=fast --nodelist=n1 true")
    job.ends()
    assert job.output.count("ran on") == 1
    assert job.story()["runs"][-1]["partition"] == "spare"
    assert cluster.node_states()["n1"] in ("idle", "completing")


def test_a_stale_plugin_breaks_no_submission_and_lets_no_job_run_without_its_pool(cluster):
    """Built against the headers of an earlier release, so that Slurm really turns it down."""
    plugin, stamp = (f"/usr/local/lib/checkpoint-pool/checkpoint_pool.{each}" for each in ("so", "slurm"))
    build = f"""set -e; mkdir -p /tmp/old; cp -r /usr/include/slurm /tmp/old; cp -p {plugin} {stamp} /tmp/old
        sed -i 's/\\(define SLURM_VERSION_NUMBER\\).*/\\1 0x170200/' /tmp/old/slurm/slurm_version.h
        source=$(python3 -c 'from checkpoint_pool.model import places; print(places.shipped("spank"))')
        cc -shared -fPIC -I/tmp/old -DLIBRARY='"/"' -o {plugin}.new $source/checkpoint_pool.c
        mv {plugin}.new {plugin}; printf 23.02 > {stamp}"""
    try:
        cluster.sh("n1", build)
        assert "--checkpoint-pool" not in cluster.sh("n1", "sbatch --help", "user1")
        assert cluster.sh("n1", "srun --nodelist=n1 echo plain", "user1") == "plain\n"
        bare = cluster.run("head", "srun --checkpoint-pool=fast --nodelist=n1 echo ran", "user1")
        assert bare.returncode != 0 and b"ran" not in bare.stdout and b"not built for Slurm" in bare.stderr, bare
        job = cluster.submit('echo "on $(hostname) with ${CHECKPOINT_DIR:-nothing}"', "--exclude=n2")
        job.ends()
        assert job.output.count("on n") == 1 and "with /run/" in job.output and "on n1" not in job.output
    finally:
        cluster.sh("n1", f"cd /tmp/old; install -m644 checkpoint_pool.so {plugin}; cp checkpoint_pool.slurm {stamp}")


def test_jobs_that_cannot_be_served_and_cannot_wait_do_not_run(cluster):
    assert "heterogeneous" in cluster.refusal("sbatch --checkpoint-pool=fast -N1 : -N1 --wrap true")
    mixed = cluster.run("head", "srun --checkpoint-pool=fast -N1 echo ran : -N1 echo ran", "user1")
    assert mixed.returncode != 0 and b"ran" not in mixed.stdout, mixed
    cluster.sh("n1", "mv /etc/slurm/plugstack.conf /tmp/plugstack.conf")
    try:
        unlisted = cluster.run("head", "srun --checkpoint-pool=fast --nodelist=n1 echo ran", "user1")
        cluster.sh("head", "systemctl stop sckpt-controller")
        alone = cluster.run("head", "srun --checkpoint-pool=fast --nodelist=n1 echo ran", "user1")
    finally:
        cluster.sh("n1", "mv /tmp/plugstack.conf /etc/slurm/plugstack.conf")
    for done, why in ((unlisted, b"not in plugstack.conf"), (alone, b"its service does not answer")):
        assert done.returncode != 0 and b"ran" not in done.stdout and why in done.stderr, done


def test_alternates_are_used_as_slurm_and_the_administrator_allow(cluster):
    cluster.run("head", "sacctmgr -i add qos rescue; sacctmgr -i modify user user1 set qos+=rescue defaultqos=normal")
    cluster.lab.configure_slurm(
        [
            "PartitionName=private Nodes=n3 AllowGroups=user2",
            "PartitionName=paid Nodes=n3 DenyAccounts=research",
            "PartitionName=short Nodes=n3 MaxTime=5",
            "PartitionName=rescue Nodes=n4 AllowQos=rescue MaxTime=30",
        ]
    )
    rescue = {"partition": "rescue", "qos": "rescue", "time_limit": "30m", "constraint": "ib", "reservation": "standby"}
    cluster.sh("head", "scontrol update NodeName=n4 AvailableFeatures=ib ActiveFeatures=ib")
    cluster.sh(
        "head", "scontrol create reservation Reservation=standby Users=user1 Nodes=n4 StartTime=now Duration=120"
    )
    cluster.configure(
        ["head"], pool={"alternates": {"main": ["private", "paid", "short", rescue]}, "priority_boost": 50}
    )
    cluster.warns(
        "sbatch -H -t 60 --checkpoint-pool=fast --checkpoint-partitions=private,short --wrap true",
        "no alternate partition could take this job",
    )
    script = RESUMING.replace(
        "exit;", "squeue -h -j $SLURM_JOB_ID -o '%P %q %l %y [%f] [%v]'; await again-$SLURM_RESTART_COUNT; exit;"
    )
    job, homebound = (
        start_on_n1(cluster, "--time=60", script=script),
        start_on_n1(cluster, "--checkpoint-partitions=none"),
    )

    fail_n1(cluster)

    job.says("rescue rescue 30:00 -50 [ib] [standby]")
    assert "private is skipped: the job's group may not use it" in decisions(job)
    assert "paid is skipped: the job's account may not use it" in decisions(job)
    assert "short is skipped: the job's time limit is too long" in decisions(job)
    assert (homebound.state, homebound.field("Partition")) == ("PENDING", "main")
    cluster.lab.boot("n1")
    cluster.sh("head", "scontrol update NodeName=n4 State=DOWN Reason=test")
    job.says("main normal 1:00:00 -50 [(null)] [(null)]")
    homebound.says("found 1 on n1")


def test_a_full_alternate_and_a_second_failure_only_delay_the_job(cluster, lab):
    fillers = [
        cluster.submit("echo full; await go", "-pspare", "--exclusive", f"--nodelist={node}", pool=None)
        for node in ("n3", "n4")
    ]
    job = start_on_n1(cluster)
    for each in fillers:
        each.says("full")
    fail_n1(cluster)
    until(lambda: job.events("queued"), job.describe)
    assert (job.state, job.field("Partition")) == ("PENDING", "main,spare")
    assert job.field("PriorityLong") != "0"

    cut_fabrics(lab, "n3")
    fillers[0].go()
    until(lambda: "n3 failed at stage connect" in decisions(job), job.describe)
    fillers[1].go()

    job.ends()
    assert job.output.count("found 1") == 1
    assert "found 1 on n4" in job.output


def test_recovery_outlasts_the_controller_and_slurmctld(cluster, lab):
    job = start_on_n1(cluster)
    cluster.sh("head", "systemctl stop sckpt-controller")
    lab.kill("n1")
    fail_n1(cluster)
    cluster.sh("head", "systemctl stop slurmctld; systemctl start sckpt-controller")
    until(lambda: "squeue failed" in cluster.sh("head", "journalctl -I -u sckpt-controller"), "a failed query")
    assert job.story()["series"]["state"] == "active"
    cluster.sh("head", "systemctl start slurmctld")
    until(lambda: job.events("fenced"), job.describe)
    cluster.sh("head", "systemctl restart sckpt-controller")
    job.ends()
    assert "found 1 on n" in job.output


def test_a_hold_that_came_just_after_the_start_does_not_keep_the_job_from_resuming(cluster):
    job = start_on_n1(cluster)
    stamp = until(lambda: job.field("admin_comment"), "the job's stamp")
    comment = f"AdminComment='{stamp} [checkpoint-pool hold: cannot reach store1]'"
    cluster.sh("head", f"scontrol uhold {job.id}; scontrol update JobId={job.id} {comment}")
    until(lambda: job.field("admin_comment") == stamp, job.describe)
    assert job.field("PriorityLong") != "0"
    cluster.sh("head", f"scontrol requeue {job.id}")
    job.says("found 1")


def test_recovery_on_a_cluster_without_accounting(cluster):
    settings = "/etc/slurm/slurm.conf"
    cluster.sh("head", f"sed -i.kept /^AccountingStorage/d {settings}; systemctl restart slurmctld")
    try:
        cluster.lab.boot("head")
        jobs = [start_on_n1(cluster) for _ in range(2)]
        fail_n1(cluster)
        for job in jobs:
            job.says("found 1 on n")
            assert job.delay < SLURMS_OWN_DELAY
            job.ends()
    finally:
        cluster.sh("head", f"mv {settings}.kept {settings}; systemctl restart slurmctld")


class TestEveryRequeue:
    @pytest.fixture(scope="class")
    @classmethod
    def jobs(cls, shared_cluster):
        shared_cluster.lab.configure_slurm(["RequeueExit=99"])
        shared_cluster.configure(["head"], pool={"max_restarts": 2})
        submit = shared_cluster.submit
        counting = 'echo $(($(cat count) + 1)) > count; echo "count $(cat count)"; '
        return {
            "exit": submit(counting + "first && exit 99; true"),
            "retry": submit(counting + "exit 7", "--checkpoint-retry=2"),
            "barren": submit('echo tried; [ "$SLURM_RESTART_COUNT" = 3 ] || exit 99'),
            "finished": submit(counting),
            "fixed": submit(counting + "sckpt save; await never", "--no-requeue", "-pspare", "--nodelist=n4"),
        }

    def test_requeue_exit(self, jobs):
        jobs["exit"].says("count 2")
        jobs["exit"].ends()

    def test_a_finished_job_that_is_requeued_goes_on(self, shared_cluster, jobs):
        jobs["finished"].ends()
        shared_cluster.sh("head", f"scontrol requeue {jobs['finished'].id}")
        jobs["finished"].says("count 2")
        assert jobs["finished"].delay < SLURMS_OWN_DELAY

    def test_retry_requeues_a_failed_script_that_many_times(self, jobs):
        jobs["retry"].ends("FAILED")
        assert jobs["retry"].output.count("\ncount ") == 3
        assert "count 3" in jobs["retry"].output

    def test_a_job_that_makes_no_progress_is_stopped_until_its_owner_releases_it(self, shared_cluster, jobs):
        job = jobs["barren"]
        job.held("it ran 3 times without a new checkpoint")
        assert job.output.count("tried") == 3
        shared_cluster.sh("head", f"scontrol release {job.id}", "user1")
        job.ends()

    def test_a_job_that_cannot_be_requeued_is_told_how_to_go_on(self, shared_cluster, jobs):
        job = jobs["fixed"]
        job.has(1)
        shared_cluster.sh("head", "scontrol update NodeName=n4 State=DOWN Reason=test")
        job.ends("NODE_FAIL")
        until(lambda: f"submit it with --checkpoint-from={job.id}" in shared_cluster.mail(), job.describe)
        assert shared_cluster.read(job.id, "count") == "1\n"
