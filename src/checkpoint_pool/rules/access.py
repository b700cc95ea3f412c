"""A partition's lists of who may use it. With the default EnforcePartLimits=NO, `sbatch --test-only` skips them."""

from collections.abc import Collection, Mapping


def why_closed(
    partition: Mapping[str, str], groups: Collection[str], accounts: Collection[str], qos: Collection[str]
) -> str | None:
    """`accounts` are the job's and its parents. What is not known is given as empty, and bars nothing."""
    if partition.get("State", "UP") != "UP":
        return f"the partition is {partition['State']}"
    for kind, noun, own in (("Groups", "group", groups), ("Accounts", "account", accounts), ("Qos", "QOS", qos)):
        allowed = set(partition.get(f"Allow{kind}", "ALL").lower().split(","))
        denied = set(partition.get(f"Deny{kind}", "").lower().split(","))
        names = {name.lower() for name in own}
        # Slurm reads a list of those who are denied only where everyone is allowed.
        if names and (names & denied if "all" in allowed else not names & allowed):
            return f"the job's {noun} may not use it"
    return None
