"""The batches in which a volume is copied, on plain files, and the reading of a list of differences."""

import errno
import random
from contextlib import ExitStack, closing

import pytest

from checkpoint_pool.adapters.devices import Device
from checkpoint_pool.adapters.thin_metadata import extents
from checkpoint_pool.errors import Unavailable
from checkpoint_pool.model.manifest import BLOCK
from checkpoint_pool.store.transfer import BATCH, _apply, _batches

CHUNK = 64 << 10


@pytest.fixture
def device(tmp_path):
    def opened(name, content):
        (tmp_path / name).write_bytes(content)
        try:
            return stack.enter_context(closing(Device(tmp_path / name, BLOCK, writable=True)))
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            pytest.skip("the temporary directory does not allow O_DIRECT")

    with ExitStack() as stack:
        yield opened


@pytest.mark.parametrize("fresh", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_a_copy_that_is_interrupted_after_each_batch_sends_each_change_once(device, tmp_path, seed, fresh):
    draw = random.Random(seed)
    base = bytes(3 * BATCH) if fresh else draw.randbytes(3 * BATCH)
    newer, changed, at = bytearray(base), [], 0
    while (length := draw.randint(1, 24) * CHUNK) + at <= len(base):
        newer[at : at + length] = draw.randbytes(length)
        changed.append((at, length, True))
        at += length + draw.randint(0, 4) * CHUNK
    source, target, offset, sizes = device("source", newer), device("target", base), 0, []
    while (found := next(_batches(source, changed, offset, fresh)))[0].extents:
        _apply(target, *found)
        offset = sum(found[0].extents[-1][:2])
        sizes.append(len(found[1]))
    assert len(sizes) > 1 and max(sizes) <= BATCH + BLOCK and sum(sizes) == sum(each[1] for each in changed)
    same = (tmp_path / "target").read_bytes() == newer
    assert same


@pytest.mark.parametrize(
    ("fresh", "rest"), [(True, []), (False, [(CHUNK, CHUNK, "zeros"), (2 * CHUNK, 1 << 40, "unused")])]
)
def test_zeros_and_unused_blocks_are_named_but_not_sent(device, fresh, rest):
    source = device("source", b"x" * CHUNK + bytes(CHUNK))
    [(batch, blob)] = _batches(source, [(0, CHUNK, True), (CHUNK, CHUNK, True), (2 * CHUNK, 1 << 40, False)], 0, fresh)
    assert (batch.extents, blob) == ([(0, CHUNK, "data"), *rest], b"x" * CHUNK)


def test_a_batch_that_was_changed_on_its_way_writes_nothing(device):
    [(batch, blob)] = _batches(device("source", b"x" * CHUNK), [(0, CHUNK, True)], 0, True)
    target = device("target", bytes(CHUNK))
    with pytest.raises(Unavailable, match="changed on their way"):
        _apply(target, batch, blob[:-1] + b"y")
    assert not any(target.read(0, CHUNK))


LISTING = """\
<superblock uuid="" time="2" transaction="5" data_block_size="128" nr_data_blocks="16384">
  <diff left="1" right="2">
    <same begin="0" length="2"/>
    <different begin="2" length="1"/>
    <left_only begin="5" length="3"/>
    <right_only begin="16777216" length="4"/>
  </diff>
</superblock>
"""


def test_differences_are_read_in_bytes():
    changed = [(2 * CHUNK, CHUNK, True), (5 * CHUNK, 3 * CHUNK, False), (1 << 40, 4 * CHUNK, True)]
    assert list(extents(LISTING, everything=False)) == changed
    assert list(extents(LISTING, everything=True)) == [(0, 2 * CHUNK, True), *changed]
    assert next(extents(LISTING.replace('"128"', '"512"'), everything=False)) == (8 * CHUNK, 4 * CHUNK, True)
