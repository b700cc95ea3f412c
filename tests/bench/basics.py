"""Recovery, the cost of watching, and the commands."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from driver import until
from figures import report, spread, timed

# The same job with and without a pool. Without one, its state is in the shared home.
JOB = """
[ "$CHECKPOINT_DIR" ] || { mkdir -p ~/state-$SLURM_JOB_ID; cd ~/state-$SLURM_JOB_ID; }
[ -e model ] && { echo resumed; exit; }
head -c 16M /dev/urandom > model; sync model; echo written; await never
"""
FIO = (
    "fio --name=w --filename={}/data --size=32M --rw=randwrite --bs=4k --ioengine=psync --invalidate=0 "
    "--time_based --ramp_time=1 --runtime=3 --output-format=json"
)


def resumption(cluster, job, node):
    cluster.lab.kill(node)
    cut = time.monotonic()
    while "resumed" not in job.output:
        assert time.monotonic() - cut < 1200, job.describe()
        time.sleep(0.1)
    return time.monotonic() - cut


def start_plain(cluster):
    """On n2, and free to run in either partition afterwards."""
    cluster.sh("head", "scontrol update PartitionName=spare State=DOWN")
    job = cluster.submit(JOB, "--partition=main,spare", "--exclude=n1", pool=None)
    job.says("written")
    cluster.sh("head", "scontrol update PartitionName=spare State=UP")
    return job


def with_pool(cluster):
    job = cluster.submit(JOB, "--exclude=n2")
    job.has(1)
    seconds = resumption(cluster, job, "n1")
    job.ends()
    cluster.lab.boot("n1")
    return seconds


def watching(cluster, rounds=15):
    """Buffered writes that never wait for the store, which is where watching costs most."""
    job = cluster.submit("head -c 32M /dev/zero > data; sync data; echo $PWD; await go", "--nodelist=n1")
    job.has(1)
    command = FIO.format(job.output.split()[-1])

    def speed():
        return json.loads(cluster.sh("n1", command, "user1"))["jobs"][0]["write"]["iops"]

    def agent(verb):
        cluster.sh("n1", f"systemctl {verb} sckpt-agent")
        watchers = "grep -ls '^fanotify sdev' /proc/$(systemctl show --value -p MainPID sckpt-agent)/fdinfo/*"
        until(lambda: bool(cluster.run("n1", watchers).stdout) == (verb == "start"), f"the watcher to {verb}")

    ratios = []
    for _ in range(rounds):
        watched = speed()
        agent("stop")
        ratios.append(100 * watched / speed())
        agent("start")
    job.go()
    job.ends()
    return ratios


def report_commands(cluster):
    job = cluster.submit("date > model; sckpt save --wait")
    job.ends()
    commands = ["python3 -c 'import click, rich.console'", f"sckpt list {job.id}", f"sckpt show {job.id}"]
    commands += ["sckpt list", "sckpt pools", "sckpt status"]
    report("Seconds of each command", dict(zip(commands, timed(cluster, "head", commands), strict=True)))


def idle_agent(cluster, seconds=60):
    def used():
        shown = cluster.sh("n3", "systemctl show --value -p CPUUsageNSec sckpt-agent")
        return int(shown) / 1e9, time.monotonic()

    (before, began), _, (after, ended) = used(), time.sleep(seconds), used()
    memory = cluster.sh("n3", "ps -o rss= -p $(systemctl show --value -p MainPID sckpt-agent)")
    print(
        f"An idle agent: {(after - before) / (ended - began):.2%} of an emulated core, and {int(memory) / 1024:.0f} MiB"
    )


def recovery(cluster):
    with ThreadPoolExecutor() as threads:
        # Slurm's own timers run out while the rest is measured.
        plain = threads.submit(resumption, cluster, start_plain(cluster), "n2")
        report_watching(cluster)
        report_commands(cluster)
        ours = [with_pool(cluster) for _ in range(5)]
        print(f"Power cut to resumed script with a pool, seconds: {spread(ours)}")
        print(f"Plain Slurm, default timers: {plain.result():.0f} s, {plain.result() / median(ours):.1f} times as long")
    cluster.lab.boot("n2")
    cluster.restart_slurm(["SlurmdTimeout=30"])
    tuned = resumption(cluster, start_plain(cluster), "n2")
    print(f"Plain Slurm, SlurmdTimeout=30: {tuned:.0f} s, {tuned / median(ours):.1f} times as long")


def report_watching(cluster):
    print(f"4 KiB write speed while watched, % of unwatched: {spread(watching(cluster))}")
