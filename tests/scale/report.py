"""The table that `make bench-scale` prints."""

_ROWS = {
    "Agents": "{agents:,}",
    "Jobs": "{jobs:,}",
    "Controller's CPU per job": "{controller_cpu:.1f} ms",
    "Store's CPU per job": "{store_cpu:.1f} ms",
    "Controller's cycles": "{cycles:,} in {seconds:,.0f} s",
    "Slurm queries per cycle: median, mean, most": "{queries:g}, {mean_queries:.1f}, {most_queries}",
    "Slurm changes per cycle, and per job": "{mean_changes:.1f}, {changes_per_job:.2f}",
    "LVM commands per job": "{lvm_per_job:.2f}",
    "A save's longest wait for its turn at LVM": "{longest_wait:.2f} s",
    "The most of a wait that clean-up caused": "{behind_clean_up:.2f} s",
    "Saves that went ahead of clean-up, and the reverse": "{passed_clean_up}, {overtaken}",
    "Jobs on the failed rack": "{interrupted}",
    "From their requeue until they run: median, last": "{median_back:.1f} s, {last_back:.1f} s",
    "Probes for the rack": "{probes}",
    "Python with all modules": "{interpreter:.0f} MiB",
    "Controller's objects": "{controller_objects:.1f} MiB",
    "Controller's TLS links": "{links:.0f} MiB",
    "Store's objects": "{store_objects:.1f} MiB",
    "Peak of the process: both services and the harness": "{process:.0f} MiB",
    "CPU of that process": "{all_cpu:.0f} s",
    "Warnings in the logs": "{warnings}",
}


def table(sizes):
    rows = [[title, *(cell.format(**each) for each in sizes)] for title, cell in _ROWS.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in rows)
