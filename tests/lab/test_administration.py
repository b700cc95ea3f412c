"""What an administrator changes while jobs run, and what one account cannot do to another."""

from driver import NODES, together, until

KEY = "/etc/slurm/checkpoint-pool.key"
RELOAD = "for unit in sckpt-{agent,controller,store}; do ! systemctl -q is-active $unit || kill -HUP $(systemctl show --value -p MainPID $unit); done"


def test_a_second_account_can_neither_read_clone_signal_nor_remove(cluster):
    job = cluster.submit(
        "trap 'echo signalled' USR1; echo secret > state; ln -s /etc/shadow link; sckpt save --wait; echo $PWD; await go",
        "--nodelist=n1",
        "--checkpoint-name=mine",
        "--checkpoint-signal=B:USR1",
        pool="safe",
    )
    job.says("/run/checkpoint-pool/dirs/")
    directory = job.output.split()[-1]

    commands = [f"{verb} {ref}" for verb in ("list", "ls", "rm --now") for ref in (job.id, "mine@1")]
    commands += [
        f"get {job.id} /tmp/stolen",
        *(f"{verb} {job.id}" for verb in ("show", "pin", "verify", "undelete", "extend")),
    ]
    said = cluster.run("head", "; ".join(f"sckpt {each} && echo WORKED" for each in commands), "user2")
    assert said.stdout == b"" and said.stderr.count(b"you have no series") == len(commands), said
    assert "no running job" in cluster.refusal(f"sckpt save {job.id}", "user2")
    assert "you have no series" in cluster.refusal(
        "sbatch --checkpoint-pool=safe --checkpoint-from=mine --wrap true", "user2"
    )
    assert "needs root" in cluster.refusal("sckpt pool pause safe", "user2")
    forged = (
        f"import checkpoint_pool as c; c.request(c.AGENT_SOCKET, 'Show', v=2, uid=2001, ref=dict(series='{job.id}'))"
    )
    assert "you have no series" in cluster.run("head", f'python3 -c "{forged}"', "user2").stderr.decode()
    on_node = cluster.run(
        "n1", f"cat {directory}/state; CHECKPOINT_DIR={directory} sckpt save; head -c1 /dev/nvme?n1", "user2"
    )
    assert (
        on_node.stdout == b""
        and on_node.stderr.count(b"Permission denied") == 2
        and b"no volume of yours" in on_node.stderr
    )
    by_id = cluster.submit("echo started", f"--checkpoint-from={job.id}", pool="safe", user="user2")
    by_id.held("you have no series")

    assert (
        cluster.sh("head", f"sckpt get {job.id} /tmp/{job.id}; readlink /tmp/{job.id}/link", "user1") == "/etc/shadow\n"
    )
    assert "signalled" not in job.output and "started" not in by_id.output
    secret = cluster.sh("n1", "cat $(ls -d /sys/class/nvme/* | head -1)/dhchap_secret").split(":")[2]
    shown = together(
        lambda host: cluster.sh(host, "journalctl -b -o cat -u 'sckpt-*'; ps -eo args"), ["n1", "head", job.home]
    )
    assert len(secret) > 40 and not [text for text in shown if secret in text]


def test_the_key_is_rotated_the_pool_paused_and_a_bad_file_refused_while_a_job_runs(cluster, lab):
    job = cluster.submit(
        "set -e; for step in 1 2 3; do await $step; echo $step > state; sckpt save; done", "--nodelist=n1"
    )
    until(lambda: job.state == "RUNNING", "the job")
    original = cluster.sh("head", f"cat {KEY}")

    def spread(key, hosts):
        def reload(host):
            before = cluster.sh(host, "journalctl -b -q -o cat -u 'sckpt-*' | grep -c ^reloading; true")
            cluster.sh(host, f"cat > {KEY}; {RELOAD}", input=key.encode())
            until(
                lambda: cluster.sh(host, "journalctl -b -q -o cat -u 'sckpt-*' | grep -c ^reloading; true") != before,
                "it",
            )

        together(reload, hosts)
        until(lambda: cluster.run("head", f"sckpt list {job.id}").returncode == 0, "the services")

    try:
        for number, step in enumerate(("add", "use", "prune"), 1):
            key = cluster.sh("head", f"sckpt key {step} >&2; cat {KEY}")
            spread(key, ["head", "store1"])
            # The node is one step behind the store.
            job.go(str(number))
            job.has(number)
            spread(key, ["n1"])
        job.ends()
        assert job.field("RestartCnt") == "0"
        assert "another cluster key" in cluster.run("n2", f"sckpt list {job.id}").stderr.decode()
    finally:
        spread(original, ["head", "store1", "n1"])

    broken = "cp /etc/slurm/checkpoint-pool.yaml /tmp/good; echo 'colour: red' >> /etc/slurm/checkpoint-pool.yaml"
    done = cluster.run("store1", f"{broken}; systemctl reload sckpt-store; status=$?; {RELOAD}; exit $status")
    try:
        assert done.returncode != 0
        until(lambda: "stays in force" in cluster.sh("store1", "journalctl -b -n 20 -u sckpt-store"), "the complaint")
        cluster.sh("head", "sckpt pool pause fast")
    finally:
        cluster.sh("store1", "cp /tmp/good /etc/slurm/checkpoint-pool.yaml")
    try:
        waiting = cluster.submit("echo started")
        waiting.held("paused pool fast")
        assert cluster.json("pools")[0]["state"] == "paused"
    finally:
        cluster.sh("head", "sckpt pool resume fast")
    waiting.says("started")


def test_a_job_that_lands_on_a_node_without_the_product_moves_on(cluster):
    cluster.sh(
        "n1",
        "systemctl stop sckpt-agent; cd /usr/local/lib/checkpoint-pool; mv checkpoint_pool.so kept.so; mv hooks/prolog kept; cp /bin/true hooks/prolog",
    )
    try:
        job = cluster.submit('echo "on $(hostname) with ${CHECKPOINT_DIR:-nothing}"', "--exclude=n2")
        job.ends()
        assert job.output.count("on n") == 1 and "with /run/" in job.output and "on n1" not in job.output
        bare = cluster.run("head", "srun --nodelist=n1 --checkpoint-pool=fast echo ran", "user1")
        assert bare.returncode != 0 and b"ran" not in bare.stdout
    finally:
        cluster.sh("n1", "cd /usr/local/lib/checkpoint-pool; mv kept.so checkpoint_pool.so; mv kept hooks/prolog")


def test_a_backup_slurmctld_takes_over_and_recovers_a_job(cluster, lab):
    state, shared = "/var/lib/slurm/slurmctld", "/home/slurm-state"
    unit = "/etc/systemd/system/sckpt-controller.service"
    cluster.sh("n4", f"cat > {unit}; systemctl daemon-reload", input=cluster.sh("head", f"cat {unit}").encode())
    cluster.sh(
        "head", f"systemctl stop slurmctld; mv {state} {shared}; ln -s {shared} {state}; systemctl start slurmctld"
    )
    try:
        cluster.sh("n4", f"mv {state} {state}.kept; ln -s {shared} {state}")
        cluster.restart_slurm(["SlurmctldHost=n4", "SlurmctldTimeout=10"])
        cluster.sh("n4", "systemctl start slurmctld")
        cluster.configure(["head", *NODES], controllers=["head", "n4"])
        cluster.sh("n4", "systemctl start sckpt-controller")
        job = cluster.submit('first || { echo "found $(cat state)"; exit; }; echo 1 > state; sckpt save; await never')
        job.has(1)
        assert "7470" not in cluster.sh("n4", "ss -Hltn")

        cluster.sh("head", "scontrol takeover")

        until(lambda: cluster.run("head", f"scontrol requeue {job.id}").returncode == 0, "the backup")
        job.says("found 1")
        job.ends()
        assert "7470" in cluster.sh("n4", "ss -Hltn") and "7470" not in cluster.sh("head", "ss -Hltn")
    finally:
        cluster.run(
            "n4",
            f"systemctl stop slurmctld sckpt-controller; rm {unit} {state}; mv {state}.kept {state}; systemctl daemon-reload",
        )
        cluster.sh("head", f"systemctl stop slurmctld; rm {state}; mv {shared} {state}; systemctl start slurmctld")
