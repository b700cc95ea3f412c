"""Recovery, the cost of watching, and the commands."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from driver import until
from figures import spread, timed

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
    job = cluster.submit("head -c 64M /dev/urandom > model; sckpt save --wait; echo $PWD; await go", "--nodelist=n1")
    job.says("/run/checkpoint-pool/")
    directory, hooks = job.output.split()[-1], "/usr/local/lib/checkpoint-pool/hooks"
    origin = cluster.sh("store1", f"cd /dev; ls sckpt-fast/job{job.id}-run1-*").strip()
    lvm, _ = timed(cluster, "store1", [f"lvcreate -s -n by-hand {origin}", "lvremove -y sckpt-fast/by-hand"], user=None)
    idle = "while pgrep -x lvm; do :; done"
    saving = f"date > {directory}/step; CHECKPOINT_DIR={directory} sckpt save"
    saves = []
    for _ in range(9):
        until(lambda: job.checkpoints() and cluster.run("store1", idle).returncode == 0, "the store to be idle")
        saves += timed(cluster, "n1", [saving], rounds=1)
    print(f"`sckpt save`: {median(saves):.2f} s. `lvcreate -s` alone, on the store: {lvm:.2f} s")
    python, prolog = timed(cluster, "n1", ["python3 -IS -c pass", f"{hooks}/prolog"], rounds=31)
    print(f"Prolog for a job with no pool: {prolog / python:.2f} times `python3 -IS -c pass` ({python:.3f} s)")
    floor, listing = timed(cluster, "head", ["python3 -c 'import click, rich.console'", f"sckpt list {job.id}"])
    print(f"`sckpt list`: {listing / floor:.2f} times starting Python with click and rich ({floor:.2f} s)")
    job.go()
    job.ends()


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
