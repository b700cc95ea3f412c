"""What differs most between Slurm's releases. `make test-matrix` runs this on each."""

ANSWERING = """
trap 'echo 1 > state; echo answered' USR1
echo "size $(df --output=size -BG . | tail -1 | tr -d ' '), step sees $(srun printenv CHECKPOINT_DIR) of $PWD."
await go
"""


def test_options_holds_and_signals(cluster):
    assert "--checkpoint-pool" in cluster.sh("head", "sbatch --help", "user1")
    assert "nowhere" in cluster.refusal("sbatch --checkpoint-pool=nowhere --wrap true")

    job = cluster.submit(ANSWERING, "--checkpoint-size=10G", "--checkpoint-signal=B:USR1", "--checkpoint-when=request")
    name = f"relay{job.id}"
    first = cluster.submit("echo 1 > state; sckpt save; echo saved; await go", f"--checkpoint-name={name}")
    first.says("saved")
    second = cluster.submit('echo "found $(cat state)"', f"--checkpoint-name={name}")

    job.says("size 10G")
    seen, _, directory = job.output.partition("step sees ")[2].partition(".\n")[0].partition(" of ")
    assert seen == directory
    assert cluster.sckpt("save", job.id, "--wait") == f"{job.id}@1\n"
    assert [each["reason"] for each in job.checkpoints()] == ["signal"]
    job.go()

    second.held(f"the name {name} is in use")
    first.go()
    second.says("found 1")
    job.ends()
    second.ends()
