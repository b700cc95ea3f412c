"""The job script of `doctor --fio`, less its call of `main`. It runs on the node's own Python."""

import json
import os
import subprocess
import sys
from typing import Any

SECONDS = 10


def _fio(size: int, pattern: str, *options: str) -> Any:
    words = ["fio", "--name=doctor", "--filename=fio.data", "--output-format=json", "--ioengine=libaio", "--direct=1"]
    words += ["--fallocate=none", "--lat_percentiles=1", f"--size={size}", f"--rw={pattern}", *options]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        raise OSError(done.stderr.strip() or f"status {done.returncode}")
    # fio puts its notes before the report.
    return json.loads(done.stdout[done.stdout.index("{") :])["jobs"][0][pattern.replace("rand", "")]


def measure(size: int) -> "list[float]":
    """In the order of `Speed`. The first pass writes new blocks, as a checkpoint does."""
    large = ("--bs=1M", "--iodepth=16")
    figures = [_fio(size, "write", *large, "--end_fsync=1")["bw_bytes"], _fio(size, "read", *large)["bw_bytes"]]
    for pattern in ("randwrite", "randread"):
        latency = _fio(size, pattern, "--bs=4k", "--iodepth=1", f"--runtime={SECONDS}")["lat_ns"]["percentile"]
        figures += [latency["50.000000"] / 1e9, latency["99.000000"] / 1e9]
    os.remove("fio.data")
    return figures


def main(library: str, size: int) -> None:
    sys.path.insert(0, library)
    from checkpoint_pool import save

    os.chdir(os.environ["CHECKPOINT_DIR"])
    # The label carries the result, so no shared file system is needed.
    try:
        label = json.dumps(measure(size))
    except (OSError, ValueError, KeyError) as error:
        label = f"fio failed: {error}"[:200]
    save(label)
