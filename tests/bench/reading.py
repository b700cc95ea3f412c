"""Verifying and fetching a checkpoint, and keeping a version of one."""

import shlex
from contextlib import contextmanager

import by_hand
from driver import until
from figures import in_turn, once, quiet, report
from stores import CHANGE, CHUNK, FILL
from writing import volume

# Files of 1 KiB, a thousand to a folder.
SMALL = """python3 -c "
import os
noise = os.urandom(1016)
for number in range({count}):
    if number % 1000 == 0: os.mkdir(str(number // 1000))
    file = os.open(f'{{number // 1000}}/{{number}}', os.O_WRONLY | os.O_CREAT); os.write(file, number.to_bytes(8) + noise); os.close(file)
" """
LARGE = (
    "head -c 1M /dev/urandom > 0; for name in 1 2 3 4; do for _ in {1..64}; do echo 0; done | xargs cat > $name; done"
)
HASHING = """
import os, time, blake3
began = time.monotonic()
for folder, _, names in os.walk("/mnt/look"):
    for name in names:
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            digest = blake3.blake3()
            while block := file.read(1 << 20): digest.update(block)
print(time.monotonic() - began)
"""


@contextmanager
def checkpoint(cluster, fill):
    """Gives the job, and a command that mounts a clone of its checkpoint on the store."""
    with volume(cluster, "--checkpoint-when=request") as (job, directory):
        cluster.sh("n1", f"cd {directory}; {fill}; CHECKPOINT_DIR=$PWD sckpt save --wait", "user1", timeout=3600)
        cluster.sh("store1", f"lvcreate -qq -s -K -n look sckpt-fast/{cluster.volume_of(job, 1)}")
        try:
            yield job, "umount -q /mnt/look; mount -m -o ro,nouuid,norecovery /dev/sckpt-fast/look /mnt/look"
        finally:
            cluster.run("store1", "umount /mnt/look; lvremove -qqy sckpt-fast/look")


def _compare(cluster, title, fill, rounds):
    def hashed():
        cluster.sh("store1", mount)
        return float(cluster.sh("store1", f"python3 -c {shlex.quote(HASHING)}", timeout=3600))

    def fetched(command, user):
        cluster.sh("store1", mount)
        seconds = once(cluster, "n2", command, user)
        cluster.sh("n2", "rm -r /var/tmp/got; sync", timeout=3600)
        return seconds

    rsync = f"rsync -a -e '{by_hand.SSH}' store1:/mnt/look/ /var/tmp/got"
    with checkpoint(cluster, fill) as (job, mount), by_hand.ssh(cluster, "n2", "store1"):
        ways = {"reading and hashing": hashed, "sckpt verify": lambda: once(cluster, "head", f"sckpt verify {job.id}")}
        report(f"Seconds to verify {title}", in_turn(cluster, ways, rounds))
        ways = {
            "sckpt get": lambda: fetched(f"sckpt get {job.id} /var/tmp/got", "user1"),
            "rsync, and rsync --checksum": lambda: fetched(f"{rsync} && {rsync} --checksum --dry-run && sync", None),
        }
        report(f"Seconds to fetch {title}", in_turn(cluster, ways, rounds))


def large(cluster):
    _compare(cluster, "four files of 64 MiB", LARGE, 3)


def small(cluster):
    _compare(cluster, "50,000 files of 1 KiB", SMALL.format(count=50000), 3)


def versions(cluster):
    """The others keep their versions on the same volume, which is the quickest place that outlives the node."""

    def in_job(command):
        return once(
            cluster, "n1", f"cd {directory}; export CHECKPOINT_DIR=$PWD RESTIC_PASSWORD=bench; {command}", "user1"
        )

    def pool_used():
        quiet(cluster)
        used = cluster.sh("store1", "dmsetup status sckpt--fast-pool-tpool").split()[5]
        return int(used.partition("/")[0]) * CHUNK

    with volume(cluster, "--checkpoint-when=request") as (job, directory):
        in_job(f"mkdir state; cd state; {FILL}; sckpt save --wait")
        before = pool_used()
        in_job(f"cd state; {CHANGE}")
        found = {"sckpt save": [in_job("sckpt save")]}
        until(lambda: job.checkpoints("good")[1:], "its checksums", 600)
        print(f"Space of the version: {(pool_used() - before) / (1638 * CHUNK):.3f} times the changed chunks")
        restic = "restic -q --no-cache -r restic"
        in_job(f"{restic} init; {restic} backup state; mkdir old; cp -p --reflink state/model old")
        in_job(f"cd state; {CHANGE}")
        found["restic"] = [in_job(f"{restic} backup state")]
        found["rsync --link-dest"] = [in_job("rsync -a --fsync --link-dest=$PWD/old state/ new")]
        # The store would go on reading the job's last state for minutes.
        in_job("rm -rf restic old new state")
    report("Seconds of the job's time for a version of 2 GiB of which 5% changed", found)
