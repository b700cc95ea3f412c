"""Each row of "Which state a job resumes from", for jobs that never call `save` unless the row says so."""

import re

import pytest
from driver import until

# Each writer makes version $1 of its checkpoint. With `stall` as $2 it stops halfway, and says so.
WRITERS = {
    "in place": """
        python3 -S -c '
import os, sys, time
with open("state", "r+" if os.path.exists("state") else "w") as file:
    for half in (1, 2):
        file.write(sys.argv[1] + "\\n"); file.flush(); os.fsync(file.fileno())
        if sys.argv[2:]: print("stalled", flush=True); time.sleep(999)' "$@"
    """,
    "renamed": """
        { echo $1; [ "$2" ] && { sync -f .; echo stalled >&2; await never; }; echo $1; } > state.tmp && mv state.tmp state
    """,
    "several files": """
        echo $1 > state.a; [ "$2" ] && { sync -f .; echo stalled; await never; }; echo $1 > state.b
    """,
    "mmap": """
        python3 -S -c '
import mmap, os, sys, time
if not os.path.exists("state"): open("state", "w").write("-\\n-\\n")
descriptor = os.open("state", os.O_RDWR); pages = mmap.mmap(descriptor, 0); os.close(descriptor)
for at in (0, 2):
    pages[at] = ord(sys.argv[1]); pages.flush()
    if sys.argv[2:]: print("stalled", flush=True); time.sleep(999)' "$@"
    """,
}
REPORT = 'first || { echo "found [$(cat state* 2>/dev/null | xargs)] from [${CHECKPOINT_RESTORED#*@}]"; exit; }\n'
APPENDING = "while read -t 1 -u 9; [ $? -gt 128 ]; do echo more >> history.txt; done &\n"


def writing(writer, steps):
    return f"{REPORT}write() {{ {WRITERS[writer]}\n}}\n{steps}\nawait never"


def found(job):
    job.ends()
    return re.search(r"found \[(.*)\] from \[(.*)\]", job.output).groups()


def stall_all(jobs):
    for job in jobs:
        job.has(1)
    for job in jobs:
        job.go()
    for job in jobs:
        job.says("stalled")


@pytest.mark.story
def test_a_power_cut_halfway_through_a_write_in_place_gives_the_finished_one_before(cluster, lab):
    job = cluster.submit(writing("in place", "write 1; await go; write 2 stall"), "--exclude=n2")
    stall_all([job])

    lab.kill("n1")

    assert found(job) == ("1 1", "1")
    assert job.checkpoints("good")[0]["reason"] == "settled"


class TestPowerCut:
    OTHER_WRITERS = ("renamed", "several files", "mmap")

    @pytest.fixture(scope="class")
    @classmethod
    def jobs(cls, shared_cluster):
        def submit(body):
            return shared_cluster.submit(body, "--exclude=n2").started()

        halfway = {name: submit(writing(name, "write 1; await go; write 2 stall")) for name in cls.OTHER_WRITERS}
        jobs = {
            "logs": submit(
                writing(
                    "renamed", f"exec 7>> open.txt 8> train.log; echo a >&7; {APPENDING} write 1; await go; write 2"
                )
            ),
            "never": submit(writing("in place", f"{APPENDING} write 1 stall")),
            "save": submit(writing("renamed", "await go; write 1; sckpt save; echo saved")),
        }
        jobs["logs"].has(1)
        jobs["logs"].go()
        jobs["logs"].has(2)
        stall_all([job for name, job in halfway.items() if name != "several files"])
        jobs["never"].says("stalled")
        # A pause between files counts as part of the write for 10 s, so these two come last.
        halfway["several files"].has(1)
        halfway["several files"].go()
        jobs["save"].go()
        halfway["several files"].says("stalled")
        jobs["save"].says("saved")
        shared_cluster.lab.kill("n1")
        return halfway | jobs

    @pytest.mark.parametrize("writer", OTHER_WRITERS)
    def test_halfway_through_a_write_it_is_the_finished_one_before(self, jobs, writer):
        assert found(jobs[writer]) == ("1 1", "1")
        assert jobs[writer].checkpoints("good")[0]["reason"] == "settled"

    def test_logs_neither_block_nor_cause_snapshots(self, jobs):
        assert found(jobs["logs"]) == ("2 2", "2")
        assert len(jobs["logs"].checkpoints("good")) == 2

    def test_with_no_finished_checkpoint_it_starts_empty_and_is_told(self, jobs):
        assert found(jobs["never"]) == ("", "")
        assert "never completed a checkpoint, so $CHECKPOINT_DIR starts empty" in jobs["never"].output

    def test_right_after_a_save_it_is_that_save(self, jobs):
        assert found(jobs["save"]) == ("1 1", "1")


class TestRequeue:
    @pytest.fixture(scope="class")
    @classmethod
    def jobs(cls, shared_cluster):
        def submit(body):
            return shared_cluster.submit(body, "--nodelist=n1").started()

        halfway = {name: submit(writing(name, "write 1; await go; write 2 stall")) for name in WRITERS}
        # On a busy emulated node, printing a traceback can take longer than a close stays in doubt.
        failing = """python3 -S -c '
import sys; sys.excepthook = lambda *_: None
with open("state", "w") as file:
    file.write("2\\n"); raise OSError("out of memory")'; echo stalled"""
        halfway["exception"] = submit(writing("in place", f"write 1; await go; {failing}"))
        trap = "trap 'echo 2 > /tmp/$$; cp /tmp/$$ state.a; scontrol requeue $SLURM_JOB_ID' USR1\n"
        itself = submit(writing("several files", f"{trap} write 1"))
        dies = """sh -c 'exec 3> state; echo 2 >&3; /bin/false; kill -9 $$' || scontrol requeue $SLURM_JOB_ID"""
        after_a_kill = submit(writing("in place", f"write 1; await go; {dies}"))
        several = halfway.pop("several files")
        stall_all(halfway.values())
        stall_all([several])
        halfway["several files"] = several
        shared_cluster.sh("head", f"scontrol requeue {','.join(job.id for job in reversed(halfway.values()))}")
        itself.has(1)
        shared_cluster.sh("head", f"scancel --batch --signal=USR1 {itself.id}", "user1")
        after_a_kill.has(1)
        after_a_kill.go()
        return halfway | {"itself": itself, "itself, after a kill": after_a_kill}

    @pytest.mark.parametrize("writer", [*WRITERS, "exception", "itself, after a kill"])
    def test_killed_halfway_through_a_write_it_is_the_finished_one_before(self, jobs, writer):
        assert found(jobs[writer]) == ("1 1", "1")
        assert [each["state"] for each in jobs[writer].checkpoints()] == ["good", "passed-over"]
        assert f"passed over {jobs[writer].id}@2" in jobs[writer].output

    def test_a_job_that_saves_on_a_signal_and_requeues_itself_gets_that_save(self, jobs):
        assert found(jobs["itself"]) == ("2 1", "2")


def test_a_job_is_watched_on_a_node_that_has_used_up_its_fanotify_groups(cluster):
    cluster.sh("n1", "echo 1 > /proc/sys/fs/fanotify/max_user_groups")
    job = cluster.submit("echo 1 > state; await go", "--exclude=n2")
    job.has(1)
    assert job.checkpoints("good")[0]["reason"] == "settled"
    assert cluster.sh("n1", "cat /proc/sys/fs/fanotify/max_user_groups").strip() == "8192"


class TestModes:
    @pytest.fixture(scope="class")
    @classmethod
    def jobs(cls, shared_cluster):
        submit = shared_cluster.submit
        zipped = 'python3 -S -c \'import zipfile; zipfile.ZipFile("state.pt", "w").writestr("a", "x" * 999)\''
        return {
            "marker": submit(
                "echo 1 > state; touch 1.done; await go; echo 2 > state", "--checkpoint-when=marker:*.done"
            ),
            "request": submit("echo 1 > state; await go; sckpt save", "--checkpoint-when=request"),
            "ignore": submit(
                "echo 1 > state; until [ -e ~/stop-$SLURM_JOB_ID ]; do date > summary.json; sleep 1; done",
                "--checkpoint-ignore=summary.json",
            ),
            "idle": submit("echo 1 > state; await go; cat state; exec 7<> state; exec 7>&-"),
            "format": submit(
                f"first || {{ python3 -m zipfile -t state.pt; exit; }}; {zipped}; await go; truncate -s 500 state.pt; await never"
            ),
            "trajectory": submit(
                "exec 7> frames; for step in 1 2 3 4; do echo frame >&7; echo $step > state; await $step; done; await never"
            ),
            "busy": submit(
                "for step in {1..300}; do echo $step > a; echo $step > b; read -t 1.5 -u 9; done",
                "--checkpoint-keep=100",
            ),
            "fifo": submit("mkfifo pipe; seq 3 > pipe & read -t 1 -u 9; xargs < pipe; wait $!"),
        }

    def test_a_marker_makes_the_checkpoint(self, shared_cluster, jobs):
        job = jobs["marker"]
        job.has(1)
        job.go()
        job.ends()
        assert [(each["reason"], each["state"]) for each in job.checkpoints()] == [
            ("marker", "good"),
            ("exit", "passed-over"),
        ]
        assert shared_cluster.read(job.id, "state") == "1\n"

    def test_an_ignored_file_does_not_keep_writes_from_settling(self, shared_cluster, jobs):
        jobs["ignore"].has(1)
        (shared_cluster.lab.home / "user1" / f"stop-{jobs['ignore'].id}").touch()
        jobs["ignore"].ends()
        assert [each["reason"] for each in jobs["ignore"].checkpoints()] == ["settled", "exit"]

    def test_request_takes_only_saves(self, jobs):
        jobs["idle"].has(1)
        jobs["request"].go()
        jobs["request"].ends()
        assert [each["reason"] for each in jobs["request"].checkpoints()] == ["save"]

    def test_when_nothing_changed_there_is_no_snapshot(self, jobs):
        jobs["idle"].has(1)
        jobs["idle"].go()
        jobs["idle"].ends()
        assert len(jobs["idle"].checkpoints()) == 1

    def test_a_truncated_archive_is_passed_over(self, shared_cluster, jobs):
        job = jobs["format"]
        job.has(1)
        job.go()
        job.says("state.pt is a truncated zip archive")
        shared_cluster.sh("head", f"scontrol requeue {job.id}")
        job.ends()
        assert f"resumed from {job.id}@1" in job.output
        assert "Done testing" in job.output

    def test_a_file_that_stays_open_and_grows_is_a_log(self, shared_cluster, jobs):
        job = jobs["trajectory"]
        jobs["format"].ends()
        assert not job.checkpoints()
        job.go("1")
        job.has(1)
        assert shared_cluster.read(job.id, "state") == "2\n"

    def test_checkpoints_that_come_too_often_to_settle_are_still_taken(self, shared_cluster, jobs):
        job = jobs["busy"]
        job.has(1)
        ref = job.checkpoints()[-1]["ref"]
        assert shared_cluster.read(ref, "a") == shared_cluster.read(ref, "b") != ""

    def test_watching_leaves_a_fifo_working(self, jobs):
        jobs["fifo"].ends()
        assert "1 2 3" in jobs["fifo"].output


def test_the_applications_own_check_falls_back_until_none_is_left(cluster):
    script = """
    first || { echo "found $(cat state)"; exit; }
    for step in 1 2; do echo $step > state; sckpt save; done; echo saved; await never
    """
    check = '--checkpoint-verify=echo "checked by $(id -un) in job $SLURM_JOB_ID"; grep -q {} $CHECKPOINT_DIR/state'
    job, hopeless = cluster.submit(script, check.format(1)), cluster.submit(script, check.format(0))
    for each in (job, hopeless):
        each.says("saved")

    cluster.sh("head", f"scontrol requeue {job.id},{hopeless.id}")

    job.ends()
    assert job.output.count(f"checked by user1 in job {job.id}\n") == 2
    assert re.findall("found .", job.output) == ["found 1"]
    assert [each["state"] for each in job.checkpoints()] == ["good", "bad"]
    hopeless.held("failed --checkpoint-verify")
    assert "found" not in hopeless.output


def test_a_job_is_warned_when_it_makes_no_checkpoints(cluster):
    cluster.configure(["n1"], warn_after="8s")
    idle = cluster.submit("await never", "--nodelist=n1")
    stuck = cluster.submit("exec 7> model; echo half >&7; await never", "--nodelist=n1")
    idle.says("has written nothing to $CHECKPOINT_DIR")
    stuck.says("without completing a checkpoint: model is still open for writing")


def test_a_volume_grows_before_it_fills_unless_its_size_is_fixed(cluster):
    cluster.configure(["head", "n1"], pool={"size": "512M"})
    gigabytes = "df -BG --output=size . | tail -1 | tr -d ' G'"
    growing = cluster.submit(
        """set -e; for step in 1 2 3 4; do
            until [ $(df -BM --output=avail . | tail -1 | tr -d ' M') -gt 300 ]; do sleep 1; done; fallocate -l 300M $step
        done""",
        "--nodelist=n1",
    )
    fixed = cluster.submit(
        f"""echo good > state; sckpt save; fallocate -l 600M big; rm big; echo full
        until [ $({gigabytes}) = 2 ]; do sleep 1; done; fallocate -l 600M big""",
        "--nodelist=n1",
        "--checkpoint-size=512M",
    )
    growing.ends()
    assert growing.story()["series"]["volume_size"] >= 2**31
    fixed.says("full")
    assert "No space left on device" in fixed.output
    assert "cannot shrink" not in cluster.sckpt("resize", fixed.id, "2G")
    fixed.ends()
    assert "cannot shrink" in cluster.refusal(f"sckpt resize {fixed.id} 1G")
    cluster.sckpt("verify", f"{fixed.id}@1")


def test_job_containers_see_the_volume_and_do_not_keep_another_jobs(cluster, lab):
    for host in ("head", "n1", "n2", "n3", "n4"):
        cluster.sh(host, "printf 'AutoBasePath=true\\nBasePath=/var/tmp/jobs\\n' > /etc/slurm/job_container.conf")
    cluster.restart_slurm(["JobContainerType=job_container/tmpfs", "PrologFlags=Alloc,DeferBatch,Contain"])
    job = cluster.submit("findmnt -no SOURCE /tmp; srun sh -c 'echo 1 > state'; echo ready; await go", "--nodelist=n1")
    job.has(1)
    later = cluster.submit("echo ready; await never", "--nodelist=n1", pool=None)
    later.says("ready")
    job.go()
    job.ends()
    assert "/var/tmp/jobs" in job.output
    assert cluster.read(job.id, "state") == "1\n"
    until(lambda: not cluster.leftovers(), cluster.leftovers)
    assert cluster.sh("n1", "cat /proc/[0-9]*/mounts 2>/dev/null | grep -c xfs; ls /sys/fs/xfs") == "0\nstats\n"
