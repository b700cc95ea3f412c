"""Series across jobs, and what users do with their data from a login node."""

import secrets

import pytest
from driver import until

TREE = r"""
mkdir -p 'deep dir/empty'; head -c 3M /dev/urandom > 'deep dir/model'; chmod 640 'deep dir/model'
ln -s /etc/shadow link; ln 'deep dir/model' twin; truncate -s 1G sparse; echo end >> sparse
printf x > $'odd\n\e[31m\xff'; touch -d 2020-01-02 twin
tar --sort=name --sparse -c -- * | sha256sum; sckpt save --label $'\e[31mred'
echo 2 > second; sckpt save; echo 3 > second; sckpt save
"""
COUNTING = 'echo "count $(cat count) from [$CHECKPOINT_RESTORED]"; echo $(($(cat count) + 1)) > count\n'


class TestCommands:
    @pytest.fixture(scope="class")
    @classmethod
    def job(cls, shared_cluster):
        job = shared_cluster.submit(TREE, "--checkpoint-when=request")
        job.ends()
        return job

    @pytest.mark.story
    def test_get_keeps_names_modes_times_links_and_holes(self, shared_cluster, job):
        copy = f"/var/tmp/copy-{job.id}"
        script = (
            f"sckpt get {job.id}@1 {copy} && cd {copy} && du -k sparse && tar --sort=name --sparse -c -- * | sha256sum"
        )
        blocks, _, digest, _ = shared_cluster.sh("head", script, "user1").split()
        assert digest in job.output
        assert int(blocks) < 64

    def test_get_overwrites_nothing_unasked_and_fetches_only_what_is_missing(self, shared_cluster, job):
        copy = f"/var/tmp/again-{job.id}"
        assert shared_cluster.json("get", f"{job.id}@2", copy)["fetched"] > 3 << 20
        assert "--overwrite" in shared_cluster.refusal(f"sckpt get {job.id} {copy}")
        assert shared_cluster.json("get", job.id, copy, "--overwrite")["fetched"] == 2
        assert shared_cluster.sh("head", f"cat {copy}/second") == "3\n"

    def test_get_shows_progress_on_a_terminal(self, shared_cluster, job):
        shown = shared_cluster.sh(
            "head", f"TERM=xterm script -qec 'sckpt get {job.id} /var/tmp/shown-{job.id}' /dev/null", "user1"
        )
        assert "3.0/3.0 MiB" in shown

    def test_listings_show_users_text_as_text(self, shared_cluster, job):
        assert [each["path"] for each in shared_cluster.json("ls", f"{job.id}:deep dir/")] == [
            "deep dir/empty",
            "deep dir/model",
        ]
        shown = shared_cluster.sckpt("ls", job.id) + shared_cluster.sckpt("show", job.id)
        assert "\x1b" not in shown
        assert "link -> /etc/shadow" in shown
        assert [each["changed"] for each in job.checkpoints()][1:] == [2, 2]

    def test_an_unknown_ref_or_path_names_the_nearest(self, shared_cluster, job):
        assert f"The nearest are {job.id}@3" in shared_cluster.refusal(f"sckpt show {job.id}@9")
        assert job.id in shared_cluster.refusal(f"sckpt list {job.id}0").partition("nearest")[2]
        assert "second" in shared_cluster.refusal(f"sckpt get {job.id}:secnod /tmp/x")

    def test_pools_and_completion(self, shared_cluster, job):
        pools = [(pool["name"], pool["state"], pool["size"]) for pool in shared_cluster.json("pools")]
        assert pools == [("fast", "up", 2**40), ("safe", "up", 2**40)]
        asking = f"_SCKPT_COMPLETE=bash_complete COMP_WORDS='sckpt pin {job.id}@' COMP_CWORD=2 sckpt"
        assert shared_cluster.sh("head", asking, "user1").split() == [f"plain,{job.id}@{n}" for n in (1, 2, 3)]

    def test_pin_extend_rm_and_undelete(self, shared_cluster, job):
        def numbers():
            return [each["number"] for each in job.checkpoints()]

        before = job.story()["series"]["expires"]
        assert shared_cluster.json("extend", job.id, "60d")["expires"] > before + 29 * 86400
        assert shared_cluster.json("pin", f"{job.id}@1")["pinned"]
        until(lambda: "sckpt.pinned=1" in shared_cluster.sh("store1", "lvs -o lv_tags"), "the pin's tag")
        assert "is pinned" in shared_cluster.refusal(f"sckpt rm {job.id}")
        shared_cluster.sckpt("rm", f"{job.id}@3")
        assert (numbers(), shared_cluster.read(job.id, "second")) == ([1, 2], "2\n")
        shared_cluster.sckpt("undelete", f"{job.id}@3")
        assert numbers() == [1, 2, 3]
        assert shared_cluster.json("verify", job.id)["ref"] == f"{job.id}@3"
        shared_cluster.sckpt("unpin", f"{job.id}@1")
        shared_cluster.sckpt("rm", job.id)
        shared_cluster.sckpt("undelete", job.id)
        assert numbers() == [1, 2, 3]
        shared_cluster.sckpt("rm", "--now", job.id)
        until(lambda: f"job{job.id}-" not in shared_cluster.sh("store1", "lvs"), "its volumes to go")


class TestAcrossJobs:
    def test_jobs_of_one_name_take_turns_and_go_on_from_each_other(self, shared_cluster):
        name = f"model-{secrets.token_hex(3)}"
        option = f"--checkpoint-name={name}"
        one = shared_cluster.submit(COUNTING + "echo $PWD; await go", option)
        one.says("count  from []")
        two = shared_cluster.submit(COUNTING + "echo $PWD", option)
        two.held(f"the name {name} is in use by job {one.id}")
        one.go()
        two.ends()
        assert f"count 1 from [{name}@1]" in two.output
        assert one.output.split()[-1] == two.output.split()[-1]
        assert shared_cluster.read(name, "count") == "2\n"
        assert two.field("Comment") == ""

    def test_a_sweep_clones_its_source_and_a_requeue_resumes_its_own_progress(self, shared_cluster):
        source = shared_cluster.submit("head -c 32M /dev/urandom > weights; echo 10 > count")
        source.ends()
        used = shared_cluster.json("pools")[0]["used"]
        again = "[ $SLURM_ARRAY_TASK_ID = 1 ] && first && { scontrol requeue $SLURM_JOB_ID; await never; }; true"
        sweep = shared_cluster.submit(COUNTING + again, f"--checkpoint-from={source.id}", "--array=1-3")
        tasks = [sweep.task(index) for index in (1, 2, 3)]
        for task in tasks:
            task.ends()
            assert f"count 10 from [{source.id}@1]" in task.output
        assert f"count 11 from [{tasks[0].id}@1]" in tasks[0].output
        assert shared_cluster.json("pools")[0]["used"] - used < 32 << 20
        assert shared_cluster.read(source.id, "count") == "10\n"

    def test_a_failed_copy_is_reported_and_retried_and_expiry_waits(self, shared_cluster):
        folder = f"results-{secrets.token_hex(3)}"
        shared_cluster.sh("head", f"mkdir -m 500 {folder}", "user1")
        job = shared_cluster.submit("echo done > result", f"--checkpoint-copy-to={folder}/%j", "--checkpoint-expire=1s")
        until(lambda: f"cannot copy {job.id}@1" in shared_cluster.mail(), job.describe)
        assert job.story()["series"]["state"] == "ended"
        shared_cluster.sh("head", f"chmod 700 {folder}", "user1")
        until(lambda: job.story()["series"]["state"] == "deleted", job.describe)
        assert shared_cluster.sh("head", f"cd {folder}/{job.id}; cat result; stat -c %U *", "user1") == "done\nuser1\n"
