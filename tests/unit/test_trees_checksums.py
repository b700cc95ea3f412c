import errno
import os
import random
import socket
import subprocess

import pytest
from blake3 import blake3
from msgspec.structs import replace

from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model.manifest import BLOCK, Manifest
from checkpoint_pool.trees import listing
from checkpoint_pool.trees.checksums import changed, damage, sample, sample_damage, scan

MODEL = random.Random(1).randbytes(4 * BLOCK + 5)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "ckpt").mkdir()
    (tmp_path / "ckpt/model.pt").write_bytes(MODEL)
    (tmp_path / "step").write_bytes(b"7")
    (tmp_path / "latest").symlink_to("ckpt")
    return tmp_path


@pytest.fixture
def bad_disk(monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    return lambda: monkeypatch.setattr(os, "pread", fail)


def entry(manifest, path):
    return manifest.below(path).entries[0]


def corrupt(path, offset, data=b"rot"):
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_digests_are_blake3_of_aligned_blocks(root):
    expected = [(n, blake3(MODEL[n * BLOCK : (n + 1) * BLOCK]).digest()[:16]) for n in range(5)]
    assert list(entry(scan(root), b"ckpt/model.pt").blocks()) == expected


def test_holes_written_zeros_and_unwritten_extents_are_alike(tmp_path):
    for name in ("holes", "zeros", "unwritten"):
        with (tmp_path / name).open("wb") as file:
            if name == "zeros":
                file.write(bytes(5 * BLOCK))
            if name == "unwritten":
                os.posix_fallocate(file.fileno(), 0, 5 * BLOCK)
            file.truncate(5 * BLOCK)
            for offset in (BLOCK - 1, BLOCK // 2, 3 * BLOCK + 9000):
                file.seek(offset)
                file.write(b"xy")
    holes, unwritten, zeros = scan(tmp_path).entries
    assert holes.runs == zeros.runs == unwritten.runs == ((0, 2), (3, 1))
    assert holes.digests == zeros.digests == unwritten.digests
    assert (holes.sparse, zeros.sparse) == (True, False)


def test_a_terabyte_of_holes_is_not_read(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.seek(1 << 40)
        file.write(b"end")
    assert scan(tmp_path).entries[0].runs == ((1 << 20, 1),)


def test_links_are_not_followed_and_special_files_not_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.symlink("..", "up")
    os.mkfifo(b"pipe\xff")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    manifest = scan(tmp_path)
    assert [(e.path, e.kind) for e in manifest.entries] == [(b"pipe\xff", "fifo"), (b"up", "symlink")]
    assert damage(tmp_path, manifest) is None


def test_a_tree_deeper_than_the_recursion_limit_works_up_to_the_longest_path(tmp_path):
    subprocess.run(["mkdir", "-p", "d/" * 2048], cwd=tmp_path, check=True)
    try:
        manifest = scan(tmp_path)
        assert len(manifest.entries) == 2048
        (tmp_path / "d").rename(tmp_path / "longer")
        with pytest.raises(Refused, match="limit of 4096 bytes"):
            scan(tmp_path)
        assert changed(tmp_path, manifest)
    finally:
        subprocess.run(["rm", "-rf", "d", "longer"], cwd=tmp_path, check=True)


def test_too_many_names_are_refused(root, monkeypatch):
    monkeypatch.setattr(listing, "MOST_NAMES", 3)
    with pytest.raises(Refused, match="limit of 3 names"):
        scan(root)


def test_unchanged_files_are_not_read_again_even_under_a_renamed_parent(root, bad_disk):
    earlier = scan(root)
    (root / "ckpt").rename(root / "done")
    bad_disk()
    assert entry(scan(root, earlier), b"done/model.pt").digests == entry(earlier, b"ckpt/model.pt").digests


def test_the_change_time_gives_away_a_write_that_restored_the_modification_time(root):
    # Dated back, because the kernel's clock for files may not have ticked since the fixture wrote them.
    earlier = Manifest(tuple(replace(e, ctime_ns=e.ctime_ns - 1) for e in scan(root).entries))
    corrupt(root / "ckpt/model.pt", BLOCK)
    assert changed(root, earlier)
    assert scan(root, earlier).changed_bytes(earlier) == BLOCK


def test_the_times_of_directories_are_no_change(root, bad_disk):
    manifest = scan(root)
    os.utime(root / "ckpt", (1, 1))
    assert damage(root, manifest) is None
    bad_disk()
    assert not changed(root, manifest)


def test_no_manifest_means_an_empty_tree(tmp_path):
    assert not changed(tmp_path, None)
    (tmp_path / "a").touch()
    assert changed(tmp_path, None)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda r: (r / "step").unlink(), "step is missing"),
        (lambda r: (r / "ckpt/new\n").touch(), r"ckpt/new\n is not in the manifest"),
        (lambda r: (r / "step").write_bytes(b"10"), "step has 2 bytes instead of 1"),
        (lambda r: (r / "ckpt").chmod(0o711), "ckpt has mode 0711"),
        (lambda r: os.utime(r / "step", (1, 1)), "step has a different modification time"),
        (lambda r: ((r / "step").unlink(), os.mkfifo(r / "step")), "step is a fifo instead of a file"),
        (lambda r: ((r / "latest").unlink(), (r / "latest").symlink_to("x")), "latest points to x"),
    ],
)
def test_changed_metadata_is_a_change_and_damage(root, change, phrase):
    manifest = scan(root)
    change(root)
    assert changed(root, manifest)
    assert damage(root, manifest).startswith(phrase)


@pytest.mark.parametrize("data", [b"rot", bytes(BLOCK)], ids=["wrong", "zeroed"])
def test_damage_locates_a_bad_block(root, data):
    manifest = scan(root)
    corrupt(root / "ckpt/model.pt", 3 * BLOCK, data)
    assert damage(root, manifest) == "ckpt/model.pt does not match its checksum at 3 MiB"


def test_data_in_what_was_a_hole_is_damage(root):
    os.truncate(root / "step", 3 * BLOCK)
    manifest = scan(root)
    corrupt(root / "step", 2 * BLOCK)
    assert damage(root, manifest) == "step does not match its checksum at 2 MiB"


def test_a_read_error_reaches_each_caller_in_its_own_form(root, bad_disk):
    (root / "step").unlink()
    manifest = scan(root)
    bad_disk()
    assert damage(root, manifest) == "ckpt/model.pt cannot be read (Input/output error)"
    with pytest.raises(Failure, match=r"ckpt/model\.pt cannot be read"):
        scan(root)
    with pytest.raises(OSError, match="Input/output"):
        sample_damage(root, sample(manifest))


def test_a_sample_spreads_over_the_tree_and_reads_only_its_blocks(root):
    few = Manifest.decode(sample(scan(root), 3).encode())
    assert [(e.path, e.runs) for e in few.entries] == [
        (b"step", ((0, 1),)),
        (b"ckpt/model.pt", ((1, 1), (4, 1))),
    ]
    corrupt(root / "ckpt/model.pt", 0)
    assert sample_damage(root, few) is None
    corrupt(root / "ckpt/model.pt", 4 * BLOCK)
    assert sample_damage(root, few) == "ckpt/model.pt does not match its checksum at 4 MiB"
    assert sample(Manifest()) == Manifest()


def test_a_sample_is_not_read_through_a_symlink(root):
    few = sample(scan(root))
    (root / "ckpt").rename(root / "elsewhere")
    (root / "ckpt").symlink_to("elsewhere")
    with pytest.raises(NotADirectoryError):
        sample_damage(root, few)
