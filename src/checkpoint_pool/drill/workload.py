"""The drill's job script, less its call of `main`. It runs on the node's own Python, with the hooks' library."""

import json
import os
import sys
import time


def _write(count: int, size: int) -> None:
    for index in range(count):
        os.makedirs(str(index // 1000), exist_ok=True)
        with open(f"{index // 1000}/{index}", "wb") as file:
            for at in range(0, size, 1 << 20):
                file.write(os.urandom(min(1 << 20, size - at)))


def _read() -> float:
    began = time.monotonic()
    for folder, _, names in os.walk("."):
        for name in names:
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                while file.read(1 << 20):
                    pass
    return round(time.monotonic() - began, 3)


def main(library: str, count: int, size: int) -> None:
    sys.path.insert(0, library)
    from checkpoint_pool import save

    os.chdir(os.environ["CHECKPOINT_DIR"])
    if os.environ["CHECKPOINT_RESTORED"]:
        # The label carries the result, so the drill needs no shared file system.
        save(json.dumps({"cold": _read(), "warm": _read()}))
    else:
        _write(count, size)
        save()
        time.sleep(86400)
