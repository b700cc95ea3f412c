"""The second copy beside rsync, and the two layouts on rate-limited links."""

import re
import time
from statistics import median

import by_hand
from driver import NODES, STORES, together, until
from figures import spread

MIB = 1 << 20
CHUNK = 64 << 10
MEGABITS = 20
"""Slow enough that the links, and not the emulated processors, set the pace."""
EVERY_NODE = "PartitionName=all Nodes=n[1-4]"

# No block repeats, and making the bytes costs little.
FILL = """python3 -c "
import os
noise = bytearray(os.urandom(1 << 20))
with open('model', 'wb') as file:
    for block in range(2048):
        for page in range(0, 1 << 20, 16384): noise[page:page + 8] = (block << 20 | page).to_bytes(8)
        file.write(noise)
" """
CHANGE = """python3 -c "
import os, random
with open('model', 'r+b') as file:
    for chunk in sorted(random.Random(5).sample(range(32768), 1638)):
        file.seek(chunk << 16); file.write(os.urandom(1 << 16))
" """


def received(cluster, host):
    return sum(map(int, cluster.sh(host, "cat /sys/class/net/fabric-?/statistics/rx_bytes").split()))


def second_copy(cluster):
    job = cluster.submit(
        f"{FILL}\nsckpt save --wait; await change\n{CHANGE}\nsckpt save; await end",
        "--checkpoint-when=request",
        pool="safe",
    )
    job.says(f"{job.id}@1", seconds=1800)
    source = job.home
    target = next(each for each in STORES if each != source)
    before = received(cluster, target)
    job.go("change")
    job.has(2, seconds=300)
    saved = time.monotonic()
    until(lambda: cluster.json("list", f"{job.id}@2")[0]["state"] == "good", "its checksums", 600)
    began = time.monotonic()
    print(f"Checksums of 2 GiB, which the copy waits for: {began - saved:.0f} s")
    until(lambda: cluster.json("list", f"{job.id}@2")[0]["copies"] == 2, "its copy", 600)
    seconds, sent, changed = time.monotonic() - began, received(cluster, target) - before, 1638 * CHUNK
    print(
        f"Second copy of 5% of 2 GiB: {sent / MIB:.1f} MiB on the wire, {sent / changed:.3f} times the changed chunks, {seconds:.0f} s"
    )

    job.go("end")
    job.ends()
    new = until(lambda: cluster.volume_of(job, 2, source), "its tags")
    old = until(lambda: cluster.volume_of(job, 1, target), "its tags")
    cluster.sh(
        source, f"lvcreate -q -s -K -n rsync sckpt-safe/{new}; mount -o ro,nouuid,norecovery /dev/sckpt-safe/rsync /mnt"
    )
    cluster.sh(target, f"lvcreate -q -s -K -prw -n rsync sckpt-safe/{old}; mount -o nouuid /dev/sckpt-safe/rsync /mnt")
    address = f"192.0.2.1{target[-1]}"
    try:
        with by_hand.ssh(cluster, source, target, address):
            before, began = received(cluster, target), time.monotonic()
            rsync = f"rsync -a --inplace --no-whole-file --fsync -e '{by_hand.SSH}' /mnt/ {address}:/mnt/"
            cluster.sh(source, rsync, timeout=1800)
            theirs, sent = time.monotonic() - began, received(cluster, target) - before
        print(f"rsync --inplace: {sent / MIB:.1f} MiB, {sent / changed:.3f} times, {theirs:.0f} s")
    finally:
        together(lambda store: cluster.sh(store, "umount /mnt; lvremove -qy sckpt-safe/rsync"), STORES)
        cluster.sckpt("rm", "--now", job.id)


def write_everywhere(cluster, directory, mebibytes):
    """Megabits a second, from when the four nodes begin until the last has synced."""
    script = f"dd if=/dev/zero of={directory}/$(hostname) bs=1M count={mebibytes} conv=fsync status=none"
    began = time.monotonic()
    together(lambda node: cluster.sh(node, script), NODES)
    return 4 * mebibytes * MIB * 8 / 1e6 / (time.monotonic() - began)


def on_four_nodes(cluster, *options, pool):
    job = cluster.submit(
        "echo in $PWD; await end", "--nodes=4", "--partition=all", "--checkpoint-when=request", *options, pool=pool
    )
    job.says("in /run")
    return job, re.search(r"in (/run\S+)", job.output)[1]


def limit(cluster, hosts, megabits):
    for host in hosts:
        for net in "ab":
            cluster.lab.limit(host, net, megabits)


def finish(cluster, *jobs):
    for job in jobs:
        job.go("end")
    for job in jobs:
        job.ends()
        cluster.sckpt("rm", "--now", job.id)


def per_node(cluster, rounds=3):
    cluster.lab.configure_slurm([EVERY_NODE])
    first, one_store = on_four_nodes(cluster, "--checkpoint-layout=per-node", pool="fast")
    second, two_stores = on_four_nodes(cluster, "--checkpoint-layout=per-node", pool="safe")
    limit(cluster, STORES, MEGABITS)
    pairs = [
        (write_everywhere(cluster, one_store, 12), write_everywhere(cluster, two_stores, 12)) for _ in range(rounds)
    ]
    limit(cluster, STORES, None)
    one, two = zip(*pairs, strict=True)
    print(
        f"per-node, Mbit/s with links of {MEGABITS}: one store {spread(one)}, two {spread(two)}: {median(two) / median(one):.2f} times"
    )
    finish(cluster, first, second)


def write_with_early_writeback(cluster, directory, mebibytes):
    """The first node passes data on as it arrives, as it does by default once a tenth of its memory is dirty."""
    ratio = cluster.sh("n1", "cd /proc/sys/vm; cat dirty_background_ratio; echo 262144 > dirty_background_bytes")
    try:
        return write_everywhere(cluster, directory, mebibytes)
    finally:
        cluster.sh("n1", f"echo {int(ratio)} > /proc/sys/vm/dirty_background_ratio")


def shared(cluster, rounds=3):
    cluster.lab.configure_slurm([EVERY_NODE])
    job, directory = on_four_nodes(cluster, pool="fast")
    ways = {
        "shared": lambda: write_everywhere(cluster, directory, 16),
        "shared, with early writeback": lambda: write_with_early_writeback(cluster, directory, 16),
        "Plain NFS": lambda: write_everywhere(cluster, "/mnt/nfs", 6),
    }
    # The server has the same two links, of which a mount uses one.
    with by_hand.nfs(cluster, "store2", NODES):
        limit(cluster, ["n1", "store2"], MEGABITS)
        rows = [[write() for write in ways.values()] for _ in range(rounds)]
        limit(cluster, ["n1", "store2"], None)
    for way, rates in zip(ways, zip(*rows, strict=True), strict=True):
        print(f"{way}, four nodes, Mbit/s: {spread(rates)}, {median(rates) / 2 / MEGABITS:.0%} of two links")
    finish(cluster, job)
