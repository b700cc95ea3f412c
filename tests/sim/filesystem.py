"""A file system of one directory: a table in the first chunk, and a chunk for each file."""

import errno
import itertools
import json
from contextlib import nullcontext

from checkpoint_pool.model.manifest import Entry
from checkpoint_pool.trees.blocks import digest
from sim.hosts import here

_times = itertools.count(1)


def table(volume):
    """Each file's chunk, size and time."""
    try:
        return json.loads(volume.read(0).rstrip(b"\0"))
    except ValueError:
        raise OSError(errno.EINVAL, "Invalid argument") from None


def make(volume):
    volume.write(0, b"{}")
    volume.flush()


def read(volume):
    return {name: volume.read(chunk)[:size] for name, (chunk, size, _) in table(volume).items()}


def data_chunks(volume):
    return [chunk for name, (chunk, _, _) in table(volume).items() if name != "scratch"]


def write(volume, name, content):
    """None removes the file."""
    files = table(volume)
    taken = {chunk for chunk, _, _ in files.values()}
    chunk = files.pop(name)[0] if name in files else min(set(range(1, len(taken) + 2)) - taken)
    if content is None:
        volume.discard(chunk)
    else:
        volume.write(chunk, content)
        files[name] = (chunk, len(content), next(_times))
    volume.write(0, json.dumps(files, separators=(",", ":")).encode())


# What `trees.checksums` needs from below. Its own comparisons stay the real ones.


def open_checkpoint(root):
    return nullcontext(here().mounts[root].volume)


def walk(volume):
    for name, (chunk, size, time) in sorted(table(volume).items()):
        yield Entry(name.encode(), "file", 0o600, size, time, inode=chunk, ctime_ns=time)


class Hasher(nullcontext):
    def __enter__(self):
        return self

    def blocks(self, volume, path, size):
        content = read(volume)[path.decode()]
        return [(0, digest(content))] if any(content) else []


def sample_damage(root, sample):
    files = read(here().mounts[root].volume)
    wrong = (each for each in sample.entries if digest(files.get(each.path.decode(), b"")) != each.digests)
    return next((f"{each.path.decode()} does not match its checksum" for each in wrong), None)


def send(root, manifest, request):
    files = read(here().mounts[root].volume)
    return (files[each.path.decode()] for each in manifest.entries if each.digests)
