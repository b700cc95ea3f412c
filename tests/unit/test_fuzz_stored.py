"""What is read back from disk: manifests, tags, and the files of a checkpoint."""

import gzip
import io
import os
import zipfile
import zlib
from contextlib import suppress

import msgspec
import pytest
from hypothesis import strategies as st
from unit.fuzzing import fuzz, mutated

from checkpoint_pool.adapters import thin_backups
from checkpoint_pool.adapters.lvm import LogicalVolume
from checkpoint_pool.config import Pool
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model.manifest import BLOCK, Entry, Manifest, normalised, shown
from checkpoint_pool.store import tags
from checkpoint_pool.store.rebuilding import rebuild
from checkpoint_pool.trees import formats, ranks
from checkpoint_pool.trees.layout import lay_out
from checkpoint_pool.trees.request import decode_request, encode_request

MANIFEST = Manifest(
    (
        Entry(b"a", "directory", 0o755),
        Entry(b"a/b", "file", 0o644, 3 * BLOCK, linked=True, inode=5, runs=((1, 2),), digests=bytes(32)),
        Entry(b"a/c", "file", 0o644, 3 * BLOCK, linked=True, inode=5, runs=((1, 2),), digests=bytes(32)),
        Entry(b"d", "symlink", 0o777, target=b"a/b"),
    )
)
MSGPACK = [b"\x91", b"\x81\xa1x", b"\xcf" + b"\xff" * 8, b"\xc6\xff\xff\xff\xff", b"\xdf\xff\xff\xff\xff", b"../", b"/"]
WHOLE = st.integers(0, (1 << 63) - 1)
ENTRIES = st.builds(
    Entry,
    st.binary(max_size=6),
    st.sampled_from(["file", "symlink"]),
    WHOLE,
    WHOLE,
    WHOLE,
    digests=st.binary(max_size=32),
)
TAGS = "format=1 series=k uid=1 gid=1 job=8 claim=9/ epoch=1 time=5 number=3 reason=save state=good rank=0/2 restarts=1"
BACKUP = b"""<!-- {"format": 1, "volumes": {"u": 3}} -->
<superblock transaction="5" data_block_size="128" nr_data_blocks="0">
  <device dev_id="3">
  </device>
"""


def archive():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as writer:
        writer.writestr(zipfile.ZipInfo("a"), "b")
    return content.getvalue()


TENSORS = b'{"w":{"data_offsets":[0,4]},"__metadata__":{"a":"b"}}'
FILES = {
    "a.pt": archive(),
    "a.safetensors": len(TENSORS).to_bytes(8, "little") + TENSORS + bytes(4),
    "a.h5": b"\x89HDF\r\n\x1a\n\2\x08\x08\0" + bytes(16) + (48).to_bytes(8, "little") + bytes(12),
}


@fuzz(data=mutated(MANIFEST.encode(), pieces=MSGPACK), examples=60)
def test_a_changed_manifest_is_never_taken_for_another(data):
    with suppress(Failure):
        assert Manifest.decode(data) == MANIFEST


@fuzz(body=mutated(msgspec.msgpack.encode(MANIFEST.entries), pieces=MSGPACK), examples=100)
def test_no_manifest_leads_out_of_the_destination(body):
    with suppress(Failure):
        manifest = Manifest.decode(msgspec.msgpack.encode({"version": 1, "crc32": zlib.crc32(body), "entries": body}))
        for place, entry in lay_out(manifest, b"", "out").places.items():
            assert os.path.normpath(b"/out/" + place) == b"/out/" + place
            assert all(entry.block_size(number) > 0 for number, _ in entry.blocks())


@fuzz(entries=st.lists(ENTRIES, max_size=3))
def test_a_manifest_is_read_as_it_was_written(entries):
    assert Manifest.decode(Manifest(tuple(entries)).encode()) == Manifest(tuple(entries))


@fuzz(path=mutated(b"1/a/b", b"./a//b/", pieces=[b"/", b"a/", b".."]))
def test_a_path_is_found_or_refused(path):
    assert shown(path).isprintable()
    with suppress(Refused):
        assert all(each.path.startswith(normalised(path)) for each in MANIFEST.children(path))
    with suppress(Refused):
        assert ranks.scope(path, 2).keys() <= {0, 1}


@fuzz(request=mutated(encode_request([1]), pieces=MSGPACK), examples=50)
def test_a_request_for_blocks_stays_inside_the_files(request):
    with suppress(Refused):
        assert all(0 <= skipped < entry.block_count for entry, skipped in decode_request(request, MANIFEST))


@fuzz(words=mutated(TAGS, pieces=["/", " rank=0/9999999999 ", " number "]), examples=80)
def test_a_volume_of_ours_is_rebuilt_or_named(words):
    volume = LogicalVolume("c3", 1, frozenset(tags.PREFIX + word for word in words.split(" ")))
    try:
        rebuilt = rebuild("store1", "fast", Pool(("store1",)), [volume], 7)
    except Failure as failure:
        rebuilt = "of c3 is missing or malformed" in str(failure)
    assert rebuilt or "sckpt.format=1" not in volume.tags


@fuzz(packed=mutated(BACKUP).map(gzip.compress) | mutated(gzip.compress(BACKUP, mtime=0)), examples=60)
def test_a_backup_of_thin_metadata_is_read_or_is_a_failure(tmp_path, packed):
    (tmp_path / "backup").write_bytes(packed)
    with suppress(Failure):
        assert isinstance(thin_backups.volumes(tmp_path / "backup"), dict)


@fuzz(dump=mutated(BACKUP))
def test_nothing_is_added_to_a_dump(dump):
    lines = dump.split(b"\n")
    assert all(line in lines or line.startswith(b"<superblock") for line in thin_backups.only(lines, [3], 6, 1 << 30))


@pytest.mark.parametrize("name", FILES)
@fuzz(data=st.data(), examples=50)
def test_any_file_gets_a_verdict(tmp_path, name, data):
    content = data.draw(mutated(FILES[name], pieces=[b"PK\5\6", b"PK\6\7", FILES[name][-22:], b"\xff" * 8, b'"a":[']))
    (tmp_path / name).write_bytes(content)
    verdict = formats.truncated(tmp_path, Manifest((Entry(name.encode(), "file", 0, len(content)),)), lambda _: False)
    assert verdict is None or (content != FILES[name] and verdict.startswith(f"{name} is "))
