"""What a checkpoint costs the application."""

import shlex
from functools import partial

import by_hand
from figures import in_turn, once, quiet, report
from writing import volume

# Under a new name, since XFS flushes a file that was truncated as soon as it is closed.
MODEL = "cd {}; dd if=/dev/zero of=new bs=1M count=128 status=none; mv new model"
# After its checkpoint the application computes and logs. Gives how long its log's writes took beyond the usual.
LOGGING = """
import os, statistics, sys, time
log, took, until = os.open(sys.argv[1] + "/log", os.O_WRONLY | os.O_APPEND | os.O_CREAT), [], time.monotonic() + 12
while time.monotonic() < until:
    began = time.monotonic(); os.write(log, b"step"); took.append(time.monotonic() - began); time.sleep(0.02)
print(sum(took) - len(took) * statistics.median(took))
"""
CALLING = "import time, checkpoint_pool as c; began = time.monotonic(); c.save(); print(time.monotonic() - began)"


def automatic(cluster, rounds=5):
    def ours():
        before = job.checkpoints()[-1:]
        script = f"{MODEL.format(directory)}; python3 -c {shlex.quote(LOGGING)} {directory}"
        lost = float(cluster.sh("n1", script, "user1"))
        assert [each["number"] for each in job.checkpoints()[-1:]] > [each["number"] for each in before]
        return lost

    def theirs():
        cluster.sh("n1", MODEL.format(by_hand.DIRECTORY), "user1")
        return once(cluster, "n1", by_hand.SNAPSHOT)

    with by_hand.volume(cluster), volume(cluster) as (job, directory):
        found = in_turn(cluster, {"automatic": ours, "sync, freeze, lvcreate, thaw": theirs}, rounds)
    report("Seconds that an application loses for a checkpoint of 128 MiB", found)


def explicit(cluster, rounds=7):
    def after(write, place, save):
        cluster.sh("n1", write.format(place), "user1")
        return save()

    def command():
        return once(cluster, "n1", f"CHECKPOINT_DIR={directory} sckpt save", "user1")

    def function():
        return float(cluster.sh("n1", f"CHECKPOINT_DIR={directory} python3 -c '{CALLING}'", "user1"))

    def theirs():
        return once(cluster, "n1", by_hand.SNAPSHOT)

    with by_hand.volume(cluster), volume(cluster, "--checkpoint-when=request") as (_, directory):
        for title, write, times in (("a small write", "date > {}/step", rounds), ("128 MiB", MODEL, 3)):
            ways = {
                "sckpt save": partial(after, write, directory, command),
                "save()": partial(after, write, directory, function),
                "sync, freeze, lvcreate, thaw": partial(after, write, by_hand.DIRECTORY, theirs),
            }
            report(f"Seconds of a save after {title}", in_turn(cluster, ways, times))
            quiet(cluster)
