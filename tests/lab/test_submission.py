"""The options, through sbatch, #SBATCH lines, salloc and srun."""

import pytest
from driver import until


class TestSubmission:
    @pytest.mark.parametrize("command", ["sbatch", "salloc", "srun"])
    def test_help_lists_the_options(self, shared_cluster, command):
        listed = shared_cluster.sh("head", f"{command} --help", "user1")
        for option in ("pool=NAME", "size=SIZE", "keep=RULES", "expire=TIME", "partitions=LIST", "copy-to=DIR"):
            assert f"--checkpoint-{option}" in listed

    @pytest.mark.parametrize(
        ("options", "advice"),
        [
            ("--checkpoint-pool=slow", "the pools are fast"),
            ("--checkpoint-size=1G", "add --checkpoint-pool=NAME"),
            ("--checkpoint-pool=fast --checkpoint-size=lots", "such as 500G"),
            ("--checkpoint-pool=fast --checkpoint-size=9T", "to 4 TiB"),
            ("--checkpoint-pool=fast --checkpoint-keep=0", "last=5,every=6h"),
            ("--checkpoint-pool=fast --checkpoint-expire=14", "such as 14d"),
            ("--checkpoint-pool=fast --checkpoint-partitions=moon", "such as main,spare"),
            ("--checkpoint-pool=fast --checkpoint-from=nothing", "you have no series nothing"),
        ],
    )
    def test_bad_options_are_refused_at_once(self, shared_cluster, options, advice):
        for command in (f"sbatch {options} --wrap true", f"srun {options} true"):
            assert advice in shared_cluster.refusal(command)

    def test_directives_in_the_script(self, shared_cluster):
        script = "#!/bin/sh\n#SBATCH --checkpoint-pool=fast\n#SBATCH --checkpoint-size=2gib\nsrun /bin/sh -c '/bin/df -BG $CHECKPOINT_DIR'\n"
        done = shared_cluster.run(
            "head", "cat > s.sh; sbatch -W --export=NONE -o s.out s.sh; cat s.out", "user1", input=script.encode()
        )
        assert b" 2G " in done.stdout
        assert done.stdout.count(b"is a new, empty volume") == 1
        assert b"add --open-mode=append" in done.stderr
        assert b"alternate" not in done.stderr

    @pytest.mark.parametrize("launch", ["srun --checkpoint-pool=fast", "salloc --checkpoint-pool=fast srun"])
    def test_interactive_jobs(self, shared_cluster, launch):
        program = "import checkpoint_pool as c, os; open(os.environ['CHECKPOINT_DIR'] + '/a', 'w').write('x'); print(c.save())"
        done = shared_cluster.run("head", f'{launch} python3 -c "{program}"', "user1")
        ref = done.stdout.decode().strip()
        assert shared_cluster.read(ref, "a") == "x"
        assert f"--checkpoint-from={ref.partition('@')[0]}".encode() in done.stderr

    def test_a_job_submitted_from_inside_another_inherits_nothing(self, shared_cluster):
        job = shared_cluster.submit(
            "cd; unset OLDPWD; sbatch -W -o inner-$SLURM_JOB_ID --wrap 'env | grep -iE \"checkpoint|sckpt\"; echo inner done'; cat inner-$SLURM_JOB_ID",
            "--checkpoint-keep=2",
        )
        job.ends()
        assert job.output.split("Submitted batch job")[1].split("\n", 1)[1] == "inner done\n"

    def test_forged_values_hold_the_job_with_the_cause(self, shared_cluster):
        # With the socket out of its sight, the shim lets anything through.
        hidden = [
            "unshare",
            "--mount",
            "sh",
            "-c",
            'mount -t tmpfs none /run/checkpoint-pool; cd /home/user1; exec setpriv --reuid=user1 --regid=user1 --init-groups "$@"',
            "sh",
        ]
        for options, cause in (
            ("--checkpoint-size=9P", "out of range"),
            ("--no-requeue --checkpoint-keep=x", "retention rule"),
        ):
            said = shared_cluster.lab.run(
                "head", [*hidden, "sbatch", "--parsable", "--checkpoint-pool=fast", *options.split(), "--wrap=echo ran"]
            )
            assert b"will be checked when the job starts" in said.stderr
            job = shared_cluster.job(said.stdout.decode().strip())
            job.held(cause)
            assert not (shared_cluster.lab.home / "user1" / f"slurm-{job.id}.out").exists()

    def test_a_step_cannot_ask_for_a_pool_that_its_job_has_not(self, shared_cluster):
        assert "has no checkpoint volume" in shared_cluster.refusal("salloc srun --checkpoint-pool=fast true")

    def test_submission_warns_when_no_alternate_could_take_the_job(self, shared_cluster):
        shared_cluster.warns(
            "sbatch -H --checkpoint-pool=fast --nodelist=n1 --wrap true", "no alternate partition could take this job"
        )


def test_with_every_service_stopped_other_jobs_run_and_ours_wait(cluster):
    for host in ("head", "store1", "n1"):
        cluster.sh(host, "systemctl stop 'sckpt-*'")
    ours = cluster.submit('echo "ran with $CHECKPOINT_DIR"', "--nodelist=n1")

    assert cluster.sh("head", "srun --nodelist=n1 hostname", "user1") == "n1\n"
    cluster.sh("head", "sbatch --wait --nodelist=n1 --wrap true", "user1")

    until(lambda: ours.field("RestartCnt") == "1", ours.describe)
    assert ours.output == ""
    cluster.lab.boot("store1", "n1", "head")
    cluster.sh("head", f"scontrol update JobId={ours.id} StartTime=now")  # Spares the test Slurm's two minutes.
    ours.ends()
    assert "ran with /run/checkpoint-pool/" in ours.output


def test_a_wrong_configuration_is_reported_with_its_key(cluster):
    script = """unshare --mount sh -c '
    sed "s/size: 1T/size: big/" /etc/slurm/checkpoint-pool.yaml > /tmp/wrong.yaml
    mount --bind /tmp/wrong.yaml /etc/slurm/checkpoint-pool.yaml; sckpt install login'"""
    said = cluster.refusal(script, user=None)
    assert "pools.fast.size: 'big' is not a size" in said
    assert "500G" in said


def test_pool_create_refuses_a_device_that_holds_data(cluster):
    done = cluster.run("store2", "sckpt pool create fast /dev/vda")
    assert done.returncode == 1
    assert b"/dev/vda holds data (ext4)" in done.stderr
