from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model.manifest import BLOCK, Entry, Manifest, shown

seeded = settings(derandomize=True, database=None, deadline=None)


def file(path, blocks=b"", **fields):
    """A file with one whole block for each letter."""
    digests = b"".join(bytes([letter]) * 16 for letter in blocks)
    runs = ((0, len(blocks)),) if blocks else ()
    return Entry(path, "file", 0o644, len(blocks) * BLOCK, runs=runs, digests=digests, **fields)


TREE = Manifest(
    (
        Entry(b"ckpt", "directory", 0o755),
        file(b"ckpt2", b"ab", linked=True, inode=7),
        file(b"ckpt/model.pt", b"ab", linked=True, inode=7),
        Entry(b"ckpt/old", "directory", 0o755),
        file(b"ckpt/old/\xff", b"c"),
        Entry(b"latest", "symlink", 0o777, target=b"ckpt"),
    )
)


def paths(entries):
    return [entry.path for entry in entries]


def test_a_manifest_survives_storage():
    assert Manifest.decode(TREE.encode()) == TREE


def test_hard_links_share_their_stored_digests():
    links = Manifest(tuple(file(b"%d" % n, b"x" * 1000, linked=True, inode=1) for n in range(100)))
    assert len(links.encode()) < 2 * 16 * 1000


def test_a_later_version_is_named():
    with pytest.raises(Failure, match=r"version 2.*Upgrade"):
        Manifest.decode(Manifest(version=2).encode())


def test_every_flipped_bit_and_every_cut_is_noticed():
    data = TREE.encode()
    for at in range(len(data)):
        flipped = [data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :] for bit in range(8)]
        for damaged in (data[:at], *flipped):
            with pytest.raises(Failure, match="manifest"):
                Manifest.decode(damaged)


def test_size_counts_hard_links_once():
    assert (TREE.size, TREE.files) == (3 * BLOCK, 3)


@pytest.mark.parametrize(
    ("now", "blocks"),
    [
        ([file(b"a", b"xyz")], 0),
        ([file(b"renamed", b"xyz")], 0),
        ([file(b"a", b"xQz")], 1),
        ([file(b"a", b"xyzQQ")], 2),
        ([file(b"a", b"xyz"), file(b"copy", b"xyz")], 3),
        ([], 0),
    ],
)
def test_changed_bytes(now, blocks):
    assert Manifest(tuple(now)).changed_bytes(Manifest((file(b"a", b"xyz"),))) == blocks * BLOCK


def test_all_of_a_first_checkpoint_is_changed():
    assert TREE.changed_bytes(None) == TREE.size


@pytest.mark.parametrize("spelling", [b"ckpt", b"/ckpt/", b"./ckpt", b"ckpt//."])
def test_below(spelling):
    assert paths(TREE.below(spelling).entries) == [b"ckpt", b"ckpt/model.pt", b"ckpt/old", b"ckpt/old/\xff"]


@pytest.mark.parametrize("wrong", [b"ckpt/modle.pt", b"model.pt", b"latest/model.pt"])
def test_an_absent_path_names_the_nearest(wrong):
    with pytest.raises(Refused, match=r"nearest paths are: ckpt/model\.pt"):
        TREE.below(wrong)


def test_children():
    assert paths(TREE.children(b"/")) == [b"ckpt", b"ckpt2", b"latest"]
    assert paths(TREE.children(b"ckpt/")) == [b"ckpt/model.pt", b"ckpt/old"]
    assert paths(TREE.children(b"ckpt2")) == [b"ckpt2"]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("größe 1.pt".encode(), "größe 1.pt"),
        (b"a\nb\x1b[2J", r"a\nb\x1b[2J"),
        (b"\xff", r"\xff"),
        (rb"\xff", r"\\xff"),
        ("\u202eevil".encode(), r"\u202eevil"),
    ],
)
def test_shown(path, text):
    assert shown(path) == text


@seeded
@given(st.binary())
def test_any_bytes_are_shown_safely_and_decode_to_a_failure_at_worst(data):
    assert shown(data).isprintable()
    with suppress(Failure):
        assert isinstance(Manifest.decode(data), Manifest)
