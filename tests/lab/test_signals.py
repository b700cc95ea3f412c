"""A signal means "start writing", so the snapshot comes after the write that it caused."""

import pytest

ANSWERING = """
first || { echo "found $(cat state)"; exit; }
count=0; trap 'count=$((count + 1)); echo $count > state; echo answered' USR1
echo ready; await never
"""
SIGNAL = "--checkpoint-signal=B:USR1"


class TestSignals:
    @pytest.fixture(scope="class")
    @classmethod
    def jobs(cls, shared_cluster):
        # Only the deaf job meets this patience, since a busy store can take longer over a snapshot.
        shared_cluster.configure(["n2"], signal_patience="10s")

        def submit(body, *options):
            return shared_cluster.submit(body, "--exclude=n2", *options).started()

        return {
            "asked": submit(ANSWERING, SIGNAL, "--checkpoint-when=request"),
            "limit": submit(ANSWERING, f"{SIGNAL}@45", "--time=10", "--checkpoint-continue=1"),
            "deaf": shared_cluster.submit("trap '' USR1; echo 1 > state; await never", SIGNAL, "--nodelist=n2"),
            "slurm": submit(ANSWERING),
            "plain": submit("echo 1 > state; echo ready; await never", "--checkpoint-when=request"),
            "every": submit(ANSWERING, SIGNAL, "--checkpoint-every=20s", "--checkpoint-keep=100"),
        }

    def test_save_job_sends_the_signal_and_waits_for_the_write(self, shared_cluster, jobs):
        job = jobs["asked"]
        jobs["limit"].says("ready")
        shared_cluster.sh("head", f"scontrol update JobId={jobs['limit'].id} EndTime=now+40")
        job.says("ready")
        assert shared_cluster.sckpt("save", job.id, "--label=mine", "--wait") == f"{job.id}@1\n"
        assert [(each["reason"], each["label"]) for each in job.checkpoints()] == [("signal", "mine")]
        assert shared_cluster.read(job.id, "state") == "1\n"

    def test_save_job_without_a_signal_waits_for_a_pause(self, shared_cluster, jobs):
        jobs["plain"].says("ready")
        assert shared_cluster.read(shared_cluster.sckpt("save", jobs["plain"].id).strip(), "state") == "1\n"

    def test_a_job_that_does_not_answer_is_reported(self, shared_cluster, jobs):
        job = jobs["deaf"]
        job.has(1)
        assert "made no checkpoint after SIGUSR1" in shared_cluster.refusal(f"sckpt save {job.id}")
        job.says("Its earlier checkpoint stands")
        assert len(job.checkpoints()) == 1

    def test_slurms_own_signal_needs_no_option(self, shared_cluster, jobs):
        job = jobs["slurm"]
        job.says("ready")
        shared_cluster.sh("head", f"scancel --batch --signal=USR1 {job.id}", "user1")
        job.has(1)
        assert shared_cluster.read(job.id, "state") == "1\n"

    def test_every_sends_it_on_a_schedule(self, shared_cluster, jobs):
        job = jobs["every"]
        job.has(2)
        shared_cluster.sh("head", f"scancel {job.id}")
        job.ends("CANCELLED")
        reasons = [each["reason"] for each in job.checkpoints()]
        assert reasons[:2] == ["signal", "signal"] and set(reasons[:-1]) == {"signal"}

    def test_it_comes_before_the_time_limit_and_the_job_continues(self, jobs):
        job = jobs["limit"]
        job.says("found 1")
        job.ends()
        assert job.output.count("answered") == 1
        assert job.events("requeued")[0]["text"].endswith("it reached its time limit")


def test_a_preempted_job_saves_in_its_grace_time(cluster):
    cluster.restart_slurm(
        [
            "PreemptType=preempt/partition_prio",
            "PreemptMode=REQUEUE",
            "PartitionName=low Nodes=n1 PriorityTier=0 GraceTime=15",
        ]
    )
    job = cluster.submit(ANSWERING, SIGNAL, "--partition=low", "--checkpoint-partitions=spare")
    job.says("ready")

    cluster.submit("await never", "--nodelist=n1", "--exclusive", pool=None)

    job.ends()
    assert "found 1" in job.output
    assert job.story()["runs"][1]["partition"] == "spare"
