"""The usual size and ten times it: checkpoints on a store, jobs at once, and files in a checkpoint."""

import json
import time
from pathlib import Path
from statistics import median

from driver import until
from figures import once, quiet, timed
from reading import SMALL
from writing import volume

POINTS = Path("build/scaling.json")
_POPULATE = Path(__file__).with_name("populate.py").read_bytes()
_RESTART = "systemctl restart sckpt-{}"


def _keep(subject, rows):
    """`rows` has, for each size, the figures by name."""
    (small, before), (large, after) = rows.items()
    print(f"{small} and {large} {subject}")
    for name in before:
        print(f"  {name}: {before[name]:.2f} and {after[name]:.2f}, {after[name] / before[name]:.1f} times")
    POINTS.parent.mkdir(exist_ok=True)
    POINTS.write_text(json.dumps((json.loads(POINTS.read_text()) if POINTS.exists() else {}) | {subject: rows}))


def _peak(cluster, host, service):
    status = cluster.sh(host, f"grep VmHWM /proc/$(systemctl show --value -p MainPID sckpt-{service})/status")
    return int(status.split()[1]) / 1024


def checkpoints(cluster, sizes=(100, 1000), rounds=3):
    model = cluster.submit("date > model; sckpt save --wait", "--checkpoint-keep=10")
    model.ends()
    rows = {}
    try:
        for size in sizes:
            present = cluster.sh("store1", "lvs -o lv_tags sckpt-fast").count("sckpt.number=")
            script = f"systemctl stop sckpt-store; python3 - {model.id} {size - present} && {_RESTART.format('store')}"
            cluster.sh("store1", script, input=_POPULATE, timeout=1800)
            with volume(cluster, "--checkpoint-when=request") as (job, directory):
                live = cluster.sh("store1", f"cd /dev/sckpt-fast; ls -d job{job.id}-run1-*").strip()
                saves, alone = [], []
                for _ in range(rounds):
                    quiet(cluster)
                    save = f"date > {directory}/a; CHECKPOINT_DIR={directory} sckpt save"
                    saves.append(once(cluster, "n1", save, "user1"))
                    quiet(cluster)
                    alone.append(once(cluster, "store1", f"lvcreate -qq -s -n alone sckpt-fast/{live} 2>/dev/null"))
                    cluster.sh("store1", "lvremove -qqy sckpt-fast/alone")
                one, every = timed(cluster, "head", [f"sckpt list {model.id}", "sckpt list"], rounds)
            rows[size] = {
                "save, s": median(saves),
                "lvcreate -s alone, s": median(alone),
                "list JOB, s": median(one),
                "list, s": median(every),
                "store's peak, MiB": _peak(cluster, "store1", "store"),
            }
        _keep("checkpoints on a store", rows)
    finally:
        # As many again would take LVM an hour to remove.
        cluster.lab.down()
        cluster.lab.up()


def jobs(cluster, sizes=(10, 100)):
    def until_done(size, pool):
        began = time.monotonic()
        array = cluster.submit(
            "date > /dev/shm/a; [ -z $CHECKPOINT_DIR ] || date > model; echo done",
            f"--array=1-{size}",
            "-pmain,spare",
            pool=pool,
        )
        until(lambda: all("done" in array.task(index + 1).output for index in range(size)), "the jobs", 3600)
        until(lambda: not cluster.sh("head", "squeue -h"), "their ends", 900)
        return time.monotonic() - began

    rows = {}
    for size in sizes:
        cluster.sh("head", _RESTART.format("controller"))
        cluster.sh("store1", _RESTART.format("store"))
        quiet(cluster)
        rows[size] = {"until all have ended, s": until_done(size, "fast")}
        quiet(cluster)
        rows[size] |= {
            "the same with no pool, s": until_done(size, None),
            "store's peak, MiB": _peak(cluster, "store1", "store"),
            "controller's peak, MiB": _peak(cluster, "head", "controller"),
        }
    _keep("jobs submitted at once", rows)


def files(cluster, sizes=(10_000, 100_000)):
    rows = {}
    for size in sizes:
        cluster.sh("store1", _RESTART.format("store"))
        with volume(cluster, "--checkpoint-when=request") as (job, directory):
            written = once(cluster, "n1", f"cd {directory}; {SMALL.format(count=size)}; sync -f .", "user1")
            rows[size] = {
                "writing them, s": written,
                "save --wait, s": once(cluster, "n1", f"CHECKPOINT_DIR={directory} sckpt save --wait", "user1"),
                "verify, s": once(cluster, "head", f"sckpt verify {job.id}", "user1"),
                "get, s": once(cluster, "n2", f"sckpt get {job.id} /var/tmp/got 2>&1", "user1"),
                "store's peak, MiB": _peak(cluster, "store1", "store"),
            }
            cluster.sh("n2", "rm -r /var/tmp/got", timeout=3600)
    _keep("files in a checkpoint", rows)
