"""However a job ends, its volume goes and its retained checkpoints stay."""

import pytest
from driver import until

SAVE_THEN_WRITE = "echo saved > state; sckpt save; echo later > state; echo ready; "
# They wait, since amid the other jobs' starts a freeze on an emulated store can outlast its limit.
EIGHT_SAVES = 'set -e; await go; for step in {1..8}; do echo $step > state; sckpt save --label "step $step"; done'


class TestJobsSideBySide:
    @pytest.fixture(scope="class")
    @classmethod
    def jobs(cls, shared_cluster):
        def submit(body, *options, **more):
            # On a busy node a first write can settle before its save begins, and would take the first number.
            job = shared_cluster.submit(body, "--checkpoint-when=request", *options, **more)
            (job.task(7) if "--array=3,7" in options else job).started()
            return job

        return {
            "TIMEOUT": submit(SAVE_THEN_WRITE + "await never", "--time=10"),
            "COMPLETED": submit(SAVE_THEN_WRITE),
            "FAILED": submit(SAVE_THEN_WRITE + "exit 3"),
            "CANCELLED": submit(SAVE_THEN_WRITE + "await never"),
            "eight": submit(EIGHT_SAVES),
            "array": submit("echo $SLURM_ARRAY_TASK_ID > state; sckpt save", "--array=3,7"),
            "brief": submit("echo brief > state; sckpt save", "--checkpoint-expire=4s"),
            "user1": submit("echo one > state; sckpt save; echo $PWD; await go", "--nodelist=n3", "-pspare"),
            "user2": submit("echo two > state; sckpt save; await go", "--nodelist=n3", "-pspare", user="user2"),
        }

    @pytest.mark.parametrize("state", ["COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"])
    def test_every_ending_keeps_the_last_state(self, shared_cluster, jobs, state):
        job = jobs[state]
        job.says("ready")
        if state == "CANCELLED":
            shared_cluster.sh("head", f"scancel {job.id}; scontrol update JobId={jobs['TIMEOUT'].id} EndTime=now+5")
        job.ends(state)
        assert [each["state"] for each in job.checkpoints()] == ["good", "passed-over"]
        assert shared_cluster.read(job.id, "state") == "saved\n"
        assert shared_cluster.read(f"{job.id}@2", "state") == "later\n"

    def test_eight_saves_leave_five(self, shared_cluster, jobs):
        job = jobs["eight"]
        job.go()
        job.ends()
        until(lambda: len(job.checkpoints()) == 5, job.describe)
        assert [(each["ref"], each["label"]) for each in job.checkpoints()] == [
            (f"{job.id}@{step}", f"step {step}") for step in range(4, 9)
        ]
        until(lambda: not shared_cluster.volume_of(job, 3), "the third's volume to go")
        assert shared_cluster.read(f"{job.id}@4", "state") == "4\n"

    def test_each_array_task_has_its_own_series(self, shared_cluster, jobs):
        for index in (3, 7):
            task = jobs["array"].task(index)
            task.ends()
            assert shared_cluster.read(task.id, "state") == f"{index}\n"

    def test_two_users_share_a_node_and_see_only_their_own(self, shared_cluster, jobs):
        one, two = jobs["user1"], jobs["user2"]
        one.says("/run/checkpoint-pool/")
        two.says(f"{two.id}@1")
        directory = one.output.split()[-1]
        assert b"Permission denied" in shared_cluster.run("n3", f"ls {directory}", "user2").stderr
        assert (
            b"no volume of yours" in shared_cluster.run("n3", f"CHECKPOINT_DIR={directory} sckpt save", "user2").stderr
        )
        for command in (f"get {one.id} /tmp/theirs", f"show {one.id}", f"rm {one.id}@1"):
            assert f"you have no series {one.id}" in shared_cluster.refusal(f"sckpt {command}", "user2")
        assert "no running job" in shared_cluster.refusal(f"sckpt save {one.id}", "user2")
        one.go()
        one.ends()
        two.go()
        two.ends()
        assert shared_cluster.read(two.id, "state", "user2") == "two\n"

    def test_a_series_expires_with_notice_and_can_be_brought_back(self, shared_cluster, jobs):
        job = jobs["brief"]
        until(lambda: f"{job.id} has expired" in shared_cluster.mail(), "mail about the expiry")
        assert f"the checkpoints of {job.id} expire in" in shared_cluster.mail()
        assert job.id not in [each["ref"] for each in shared_cluster.json("list")]
        assert f"sckpt undelete {job.id}" in shared_cluster.refusal(f"sckpt get {job.id} /tmp/expired")
        shared_cluster.sckpt("undelete", job.id)
        assert shared_cluster.read(job.id, "state") == "brief\n"


def test_a_process_that_keeps_the_mount_busy_does_not_hold_the_node(cluster):
    job = cluster.submit("echo kept > state; sckpt save; echo $PWD; await go", "--nodelist=n1")
    job.says("/run/checkpoint-pool/")
    stray = cluster.sh("n1", f"cd {job.output.split()[-1]}; setsid sleep 300 >/dev/null 2>&1 & echo $!", "user1")
    job.go()
    job.ends()
    until(lambda: not cluster.leftovers(), cluster.leftovers)
    cluster.sh("n1", f"kill {stray}")
    assert cluster.read(job.id, "state") == "kept\n"
