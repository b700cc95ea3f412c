"""Timing inside guests, and the wording of a result."""

from statistics import median

# Returns once the host has been nine tenths idle for a second.
_QUIET = """
idle() { read -r _ _ _ _ ticks _ < /proc/stat; }
until idle; before=$ticks; sleep 1; idle; ((ticks - before >= 90)); do :; done
"""


def spread(values):
    digits = 0 if median(values) >= 100 else 1 if median(values) >= 10 else 2
    low, middle, high = (f"{each:.{digits}f}" for each in (min(values), median(values), max(values)))
    return f"{middle} ({low} to {high}, {len(values)} runs)"


def quiet(cluster, host="store1"):
    """So that no run pays for the work that the one before it has left."""
    cluster.sh(host, _QUIET, timeout=3600)


def _clocked(cluster, host, commands, user):
    clock = "began=$EPOCHREALTIME; {{ {}; }} >/dev/null || exit; echo $began $EPOCHREALTIME"
    lines = cluster.sh(host, "\n".join(map(clock.format, commands)), user, timeout=3600).splitlines()
    return [float(ended) - float(began) for began, ended in map(str.split, lines)]


def once(cluster, host, command, user=None):
    return _clocked(cluster, host, [command], user)[0]


def timed(cluster, host, commands, rounds=9, user="user1"):
    """Each command's seconds in each round. The commands take turns."""
    seconds = _clocked(cluster, host, commands * rounds, user)
    return [seconds[index :: len(commands)] for index in range(len(commands))]


def in_turn(cluster, ways, rounds):
    """By name, what each way gives in each round."""
    found = {name: [] for name in ways}
    for _ in range(rounds):
        for name, way in ways.items():
            quiet(cluster)
            found[name].append(way())
    return found


def report(title, found):
    """Each is also given as a multiple of the first."""
    print(title)
    first = median(next(iter(found.values())))
    for name, values in found.items():
        print(f"  {name}: {spread(values)}" + (f", {median(values) / first:.2f} times the first" if first else ""))
