"""Hooks that are killed, and jobs that are cancelled at awkward moments."""

from contextlib import contextmanager

from driver import until


@contextmanager
def stalled(cluster, host, service="agent"):
    """Its hooks wait meanwhile."""
    cluster.sh(host, f"systemctl kill --signal=STOP --kill-whom=main sckpt-{service}")
    try:
        yield
    finally:
        cluster.sh(host, f"systemctl kill --signal=CONT --kill-whom=main sckpt-{service}")


@contextmanager
def stalled_in_prolog(cluster, *held):
    """The agent on n1 stops only once the jobs are admitted, since a job is turned back from a silent one."""
    ours, gates = "/usr/local/lib/checkpoint-pool/hooks/prolog", "/run/prolog-gates"
    waiting = f'#!/bin/sh\n: > {gates}/$SLURM_JOB_ID; while [ -e {gates} ]; do sleep 0.3; done; exec "$0"\n'
    cluster.sh("n1", f"mkdir {gates}; mv {ours} {ours}.real; install /dev/stdin {ours}", input=waiting.encode())
    try:
        try:
            ids = {job.id for job in held}
            cluster.sh("head", f"scontrol release {','.join(ids)}")
            until(lambda: set(cluster.sh("n1", f"ls {gates}").split()) == ids, "the jobs' admission")
        finally:
            cluster.sh("n1", f"mv {ours}.real {ours}")
        with stalled(cluster, "n1"):
            cluster.sh("n1", f"rm -r {gates}")
            yield
    finally:
        cluster.sh("n1", f"rm -rf {gates}")


def hook(cluster, node, name):
    """Waits until it runs, and gives its process."""
    mark = until(lambda: cluster.sh(node, f"ls /run/checkpoint-pool/hooks | grep ^{name}; true"), f"the {name}")
    return mark.strip().rpartition(".")[2]


def test_a_killed_prolog_or_epilog_leaves_no_drain_and_no_hold(cluster):
    def kill(name):
        cluster.sh("n1", f"kill -9 {hook(cluster, 'n1', name)}")
        until(lambda: cluster.node_states()["n1"].startswith("drain"), "Slurm to drain the node")

    job = cluster.submit("echo 1 > state; sckpt save; echo 2 > state; echo ready; await go", "--nodelist=n1", "--hold")
    with stalled_in_prolog(cluster, job):
        kill("Prolog")
    job.says("ready")
    with stalled(cluster, "n1"):
        job.go()
        kill("Epilog")
    job.ends()
    until(lambda: cluster.node_states()["n1"] == "idle", cluster.node_states)
    assert job.output.count("ready") == 1
    assert cluster.read(f"{job.id}@2", "state") == "2\n"


def test_a_cancel_during_prolog_races_one_jobs_end_and_anothers_start(cluster):
    ending = cluster.submit("echo ending > state; sckpt save; echo ready; await go", "--nodelist=n1")
    cancelled = cluster.submit("echo ran", "--nodelist=n1", "--hold")
    starting = cluster.submit("ls; echo starting > state; sckpt save", "--nodelist=n1", "--hold", user="user2")
    ending.says("ready")
    with stalled_in_prolog(cluster, cancelled, starting):
        hook(cluster, "n1", f"Prolog.{cancelled.id}")
        hook(cluster, "n1", f"Prolog.{starting.id}")
        cluster.sh("head", f"scancel {cancelled.id}")
        ending.go()
        hook(cluster, "n1", f"Epilog.{ending.id}")
    cancelled.ends("CANCELLED")
    for job, text in ((ending, "ending\n"), (starting, "starting\n")):
        job.ends()
        assert cluster.read(job.id, "state", job.user) == text
    assert "ran" not in cancelled.output and "state" not in starting.output


def test_a_job_that_is_held_beside_a_sites_slow_prolog_still_starts_by_itself(cluster):
    ours, gate = "/usr/local/lib/checkpoint-pool/hooks/prolog-slurmctld", "/run/slow-prolog"
    slow = f'#!/bin/sh\n"$0.real"; while [ -e {gate} ]; do sleep 0.3; done\n'
    cluster.sh("head", f"mv {ours} {ours}.real; install /dev/stdin {ours}; touch {gate}", input=slow.encode())
    try:
        cluster.sckpt("pool", "pause", "fast", user=None)
        job = cluster.submit("echo ran")
        until(lambda: job.field("Reason") == "Cleaning", job.describe)
        noticed = f"job {job.id}: Slurm is still winding up"
        until(lambda: noticed in cluster.sh("head", "journalctl -n 20 -u sckpt-controller"), "the controller")
        cluster.sh("head", f"rm {gate}")
        until(lambda: job.field("Reason") == "JobHeldUser", job.describe)
    finally:
        cluster.sh("head", f"rm -f {gate}; mv {ours}.real {ours}; sckpt pool resume fast")
    job.says("ran")
    job.ends()


def test_a_job_that_is_cancelled_while_pending_after_a_requeue_ends_its_series(cluster):
    job = cluster.submit("echo 1 > state; sckpt save; echo ready; await never")
    job.says("ready")
    cluster.sh("head", f"scontrol requeuehold {job.id}", "user1")
    until(lambda: job.state == "PENDING", job.describe)
    cluster.sh("head", f"scancel {job.id}")
    job.ends("CANCELLED")
    assert cluster.read(job.id, "state") == "1\n"
