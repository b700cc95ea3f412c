"""Timing inside guests, and the wording of a result."""

from statistics import median


def spread(values):
    return f"{median(values):.1f} ({min(values):.1f} to {max(values):.1f}, {len(values)} runs)"


def timed(cluster, host, commands, rounds=9, user="user1"):
    """Each command's median seconds, as timed inside the guest. The commands take turns."""
    clock = "began=$EPOCHREALTIME; {{ {}; }} >/dev/null 2>&1 || exit; echo $began $EPOCHREALTIME"
    lines = cluster.sh(host, "\n".join(map(clock.format, commands * rounds)), user).splitlines()
    seconds = [float(ended) - float(began) for began, ended in map(str.split, lines)]
    return [median(seconds[index :: len(commands)]) for index in range(len(commands))]
