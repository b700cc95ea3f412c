import io
import json
import os
import pickle
import random
import struct
import zipfile
from unittest import mock

import h5py
import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkpoint_pool.model.manifest import Entry, Manifest
from checkpoint_pool.trees.checksums import scan
from checkpoint_pool.trees.formats import truncated

seeded = settings(derandomize=True, database=None, deadline=None)


def zipped(*members, comment=b"", zip64=False):
    buffer = io.BytesIO()
    limit = -1 if zip64 else zipfile.ZIP64_LIMIT
    with mock.patch.object(zipfile, "ZIP64_LIMIT", limit), zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = comment
        for number, member in enumerate(members):
            archive.writestr(zipfile.ZipInfo(str(number)), member)
    return buffer.getvalue()


def npz():
    buffer = io.BytesIO()
    numpy.savez(buffer, weights=numpy.arange(9))
    return buffer.getvalue()


def safetensors(*sizes):
    header, end = {"__metadata__": {"data_offsets": "a string"}}, 0
    for number, size in enumerate(sizes):
        header[f"t{number}"] = {"dtype": "U8", "shape": [size], "data_offsets": [end, end + size]}
        end += size
    text = json.dumps(header, sort_keys=True).encode()
    return struct.pack("<Q", len(text)) + text + bytes(end)


def hdf5(**options):
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", **options) as file:
        file["weights"] = numpy.arange(9)
    return buffer.getvalue()


def hdf5_version_1():
    """h5py cannot write this superblock. It is version 0 with four more bytes before the addresses."""
    old = hdf5(libver="earliest")
    return old[:8] + b"\1" + old[9:24] + b"\x40\0\0\0" + old[24:-4]


VALID = {
    "plain.pt": zipped(b"weights", b"more"),
    "comment.pth": zipped(b"weights", comment=b"step 7"),
    "zip64.ckpt": zipped(b"weights", zip64=True),
    "nested.pt": zipped(zipped(b"inner"), zipped(), zipped(b"a") + zipped(b"b")),
    "nested64.pt": zipped(zipped(b"inner", zip64=True), zip64=True),
    "arrays.npz": npz(),
    "nothing.npz": zipped(),
    "model.safetensors": safetensors(5, 0, 300),
    "v0.h5": hdf5(libver="earliest"),
    "v1.h5": hdf5_version_1(),
    "v2.hdf5": hdf5(libver=("v108", "v108")),
    "v3.ckpt": hdf5(libver="latest"),
}


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    root = tmp_path_factory.mktemp("formats")

    def check(name, data, sizes=None):
        """The verdict on a file, or the list of verdicts as it is cut to each of the falling sizes."""
        (root / name).write_bytes(data)
        verdicts = []
        for size in sizes or [len(data)]:
            os.truncate(root / name, size)
            manifest = Manifest((Entry(name.encode(), "file", 0o644, size),))
            verdicts.append(truncated(root, manifest, lambda _: False))
        (root / name).unlink()
        return verdicts if sizes else verdicts[0]

    return check


def assert_only_whole_passes(check, name, data, shortest=0):
    whole, *cut = check(name, data, range(len(data), shortest - 1, -1))
    assert whole is None
    assert all(verdict and "truncated" in verdict for verdict in cut)


@pytest.mark.parametrize("name", VALID)
def test_every_strict_prefix_is_reported(check, name):
    assert_only_whole_passes(check, name, VALID[name])


def test_the_examples_cover_each_superblock():
    assert [VALID[name][8] for name in ("v0.h5", "v1.h5", "v2.hdf5", "v3.ckpt")] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "data",
    [hdf5(userblock_size=1024), hdf5(userblock_size=1024, libver="latest"), bytes(1024) + hdf5()],
    ids=["old", "new", "prepended"],
)
def test_hdf5_after_a_user_block(check, data):
    assert_only_whole_passes(check, "model.h5", data, shortest=1024 + 8)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize(
    ("name", "options"), [("m%d.h5", {"driver": "family", "memb_size": 4096}), ("m", {"driver": "split"})]
)
def test_hdf5_spread_over_several_files_passes(tmp_path, libver, name, options):
    with h5py.File(tmp_path / name, "w", libver=libver, **options) as file:
        file["weights"] = numpy.arange(2000)
    assert truncated(tmp_path, scan(tmp_path), lambda _: False) is None


@pytest.mark.parametrize(
    "data",
    [
        zipped(b"a") + bytes(4000),
        zipped(b"a" * 70_000) + zipped(b"b" * 70_000, zip64=True) + zipped(b"c" * 70_000),
        zipped(b"a", comment=zipped(b"b")),
        zipped(b"a", comment=b"c" * 0xFFFF),
    ],
    ids=["padded", "saved three times", "zip in the comment", "longest comment"],
)
def test_unusual_whole_zips_pass(check, data):
    assert check("model.pt", data) is None


@pytest.mark.parametrize("suffix", ["pt", "ckpt", "npz", "zip", "bin", "safetensors", "h5", "nc", "keras"])
def test_other_content_passes(check, suffix):
    others = [pickle.dumps({"step": 7}, 2), b"step 7\n", b"12345678{text", bytes(5000), b"CDF\1" + bytes(28)]
    others += [random.Random(seed).randbytes(600) for seed in range(20)]
    assert [check(f"model.{suffix}", data) for data in others] == [None] * len(others)


@pytest.mark.parametrize("name", ["a.bin", "a.pth.tar", "a.zip", "a.keras"])
def test_loose_suffixes_need_the_whole_magic(check, name):
    assert check(name, zipped(b"a"), [40, 2, 0]) == [f"{name} is a truncated zip archive", None, None]


def test_exempt_paths_and_other_kinds_are_skipped(tmp_path):
    os.mkfifo(tmp_path / "a.pt")
    (tmp_path / "b.pt").touch()
    (tmp_path / "c.pt").symlink_to("b.pt")
    (tmp_path / "d.txt").write_bytes(b"PK\3\4")
    assert truncated(tmp_path, scan(tmp_path), lambda _: False) == "b.pt is truncated: it is empty"
    assert truncated(tmp_path, scan(tmp_path), lambda path: path == b"b.pt") is None


def test_a_deeply_nested_safetensors_header_passes(check):
    header = b'{"a":{"b":' + b"[" * 100_000
    assert check("a.safetensors", struct.pack("<Q", len(header)) + header) is None


members = st.recursive(
    st.binary(max_size=20), lambda inner: st.lists(inner, max_size=2).map(lambda m: zipped(*m)), max_leaves=3
)


@settings(seeded, max_examples=25)
@given(st.lists(members, max_size=3), st.booleans())
def test_prefixes_of_generated_zips(check, members, zip64):
    assert_only_whole_passes(check, "a.pt", zipped(*members, zip64=zip64))


@settings(seeded, max_examples=15)
@given(st.lists(st.integers(0, 50), max_size=4))
def test_prefixes_of_generated_safetensors(check, sizes):
    assert_only_whole_passes(check, "a.safetensors", safetensors(*sizes))


fragments = st.binary(max_size=8) | st.sampled_from([b"\xff" * 8, bytes(8), b"PK\5\6", b"PK\6\7", b"PK\6\6"])


@settings(seeded, max_examples=400)
@given(st.sampled_from(list(VALID)), st.lists(st.tuples(st.integers(-120, 120), fragments), max_size=6))
def test_malformed_files_get_a_verdict(check, name, edits):
    data = bytearray(VALID[name])
    for offset, fragment in edits:
        start = offset % len(data)
        data[start : start + len(fragment)] = fragment
    verdict = check(name, data)
    assert verdict is None or verdict.startswith(f"{name} is a truncated")
