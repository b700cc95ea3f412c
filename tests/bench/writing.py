"""I/O in $CHECKPOINT_DIR beside a volume that was exported by hand, and beside NFS."""

import json
import re
import shlex
from contextlib import contextmanager

import by_hand
from figures import in_turn, once, quiet, report

MIB = 1 << 20
FIO = "fio --name=w --filename={}/data --size=64M --direct=1 --ioengine=libaio --time_based --runtime=2 --output-format=json"
LOADS = {"write": "1M", "read": "1M", "randwrite": "4k", "randread": "4k"}
SMALL_FILES = """
import ctypes, os, sys, tempfile, time
folder, began = tempfile.mkdtemp(dir=sys.argv[1]), time.monotonic()
for number in range(1000):
    file = os.open(f"{folder}/{number}", os.O_WRONLY | os.O_CREAT); os.write(file, bytes(4096)); os.close(file)
ctypes.CDLL(None).syncfs(os.open(folder, os.O_RDONLY))
print(time.monotonic() - began)
"""


@contextmanager
def volume(cluster, *options):
    """A job of user1's on n1, and its directory."""
    job = cluster.submit(
        "echo in $PWD; until [ -e ~/end-$SLURM_JOB_ID ]; do read -t 3 -u 9; done; true", "-wn1", *options
    )
    job.says("in /run")
    yield job, re.search(r"in (/run\S+)", job.output)[1]
    (cluster.lab.home / job.user / f"end-{job.id}").touch()
    job.ends(seconds=1800)
    cluster.sckpt("rm", "--now", job.id)


def _fio(cluster, directory, load):
    said = cluster.sh("n1", f"{FIO.format(directory)} --rw={load} --bs={LOADS[load]} --iodepth=8", "user1")
    return json.loads(said)["jobs"][0][load.removeprefix("rand")]["bw_bytes"] / MIB


def speed(cluster, rounds=5):
    with by_hand.volume(cluster), volume(cluster, "--checkpoint-when=request") as (job, directory):
        places = {"by hand": by_hand.DIRECTORY, "$CHECKPOINT_DIR": directory}
        cluster.sh("n1", f"yes | head -c 256M > {directory}/model; CHECKPOINT_DIR={directory} sckpt save", "user1")
        for place in places.values():
            cluster.sh("n1", f"dd if=/dev/zero of={place}/data bs=1M count=64 oflag=direct status=none", "user1")
        quiet(cluster)
        for load in LOADS:
            rows = [[_fio(cluster, place, load) for place in places.values()] for _ in range(rounds)]
            found = dict(zip(places, zip(*rows, strict=True), strict=True))
            verify = f"setsid bash -c 'while sckpt verify {job.id}; do :; done' >/dev/null 2>&1 & echo $!"
            verifier = cluster.sh("head", verify, "user1").strip()
            found["while checksums run"] = [_fio(cluster, directory, load) for _ in range(3)]
            cluster.sh("head", f"kill -- -{verifier}")
            quiet(cluster)
            report(f"MiB/s of fio's {load}, in blocks of {LOADS[load]}", found)


def two_paths(cluster, rounds=3, megabits=20):
    def rate(mebibytes):
        write = f"dd if=/dev/zero of={directory}/data bs=1M count={mebibytes} conv=notrunc,fsync status=none"
        return mebibytes * MIB * 8 / 1e6 / once(cluster, "n1", write, "user1")

    def paths(count):
        live = f"until [ $(cat /sys/class/nvme/*/state | grep -c live) = {count} ]; do sleep 0.2; done"
        (cluster.lab.cut if count == 1 else cluster.lab.mend)("n1", "b")
        cluster.sh("n1", live)
        return rate(8 * count)

    with volume(cluster, "--checkpoint-when=request") as (_, directory):
        for net in "ab":
            cluster.lab.limit("n1", net, megabits)
        found = in_turn(cluster, {"one path": lambda: paths(1), "two": lambda: paths(2)}, rounds)
    report(f"Mbit/s over links of {megabits}", found)


def amplification(cluster, rounds=3, mebibytes=128):
    def on_disks():
        """The pool's disk, and the one with the catalogue and the manifests."""
        return 512 * sum(
            int(line.split()[6]) for line in cluster.sh("store1", "sync; cat /sys/block/vd[ab]/stat").splitlines()
        )

    def checkpoint():
        before = on_disks()
        write = f"dd if=/dev/zero of={directory}/new bs=1M count={mebibytes} status=none; mv {directory}/{{new,model}}"
        cluster.sh("n1", f"{write}; CHECKPOINT_DIR={directory} sckpt save --wait", "user1")
        quiet(cluster)
        return (on_disks() - before) / (mebibytes * MIB)

    with volume(cluster) as (_, directory):
        report(
            f"Bytes on the store's disks for each of {mebibytes} MiB", in_turn(cluster, {"saved": checkpoint}, rounds)
        )


def small_files(cluster, rounds=3):
    def write(place):
        return lambda: float(cluster.sh("n1", f"python3 -c {shlex.quote(SMALL_FILES)} {place}", "user1"))

    with by_hand.volume(cluster), by_hand.nfs(cluster, "store1", ["n1"]), volume(cluster) as (_, directory):
        ways = {"$CHECKPOINT_DIR": write(directory), "NFS": write("/mnt/nfs"), "by hand": write(by_hand.DIRECTORY)}
        report("Seconds for 1,000 files of 4 KiB and a sync", in_turn(cluster, ways, rounds))
