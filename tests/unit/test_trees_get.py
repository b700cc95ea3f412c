import io
import os
import random
import resource
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.model.manifest import BLOCK, Entry, Manifest
from checkpoint_pool.trees import receiving
from checkpoint_pool.trees.checksums import damage, scan
from checkpoint_pool.trees.receiving import Download
from checkpoint_pool.trees.request import encode_request
from checkpoint_pool.trees.sending import send

MODEL = random.Random(1).randbytes(3 * BLOCK + 5)
NOBODY = 65534


@pytest.fixture(autouse=True)
def syncs(monkeypatch):
    """A real syncfs would wait for whatever else the machine is writing."""
    calls = []
    monkeypatch.setattr(receiving, "_sync_file_system", calls.append)
    return calls


@pytest.fixture
def home():
    """A directory of an ordinary user, as whom the test runs: root would ignore the modes."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    path = tempfile.mkdtemp()
    yield Path(path)
    os.seteuid(user)
    subprocess.run(["chmod", "-R", "u+rwX", path], check=True)
    subprocess.run(["rm", "-rf", path], check=True)


@pytest.fixture
def root(home):
    root = home / "checkpoint"
    (root / "ckpt").mkdir(parents=True)
    (root / "ckpt/model.pt").write_bytes(MODEL)
    (root / "step").write_bytes(b"7")
    return root


@pytest.fixture
def out(home):
    return home / "out"


def get(root, destination, path=b"", existing="refuse", alter=lambda data: data, manifest=None):
    """Returns the bytes that were fetched."""
    manifest = (manifest or scan(root)).below(path)
    download = Download(manifest, path, destination, existing)
    data = b"".join(send(root, manifest, download.plan()))
    stream, reports = io.BytesIO(alter(data + b"next message")), []
    download.receive(stream, reports.append)
    assert sum(reports) == download.total == len(data) == stream.tell()
    return download.total


def names(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*"))


def test_a_tree_arrives_whole_and_is_not_fetched_twice(root, out, syncs):
    (root / "empty").mkdir(0o750)
    (root / os.fsdecode(b"\xff\n" + b"x" * 253)).touch(0o400)
    (root / "latest").symlink_to("../nowhere")
    os.link(root / "latest", root / "newest", follow_symlinks=False)
    os.link(root / "ckpt/model.pt", root / "best.pt")
    os.mkfifo(root / "pipe", 0o640)
    os.utime(root / "ckpt", ns=(1, 123_456_789))
    (root / "ckpt").chmod(0o555)
    for fetched in (len(MODEL) + 1, 0):
        assert get(root, out) == fetched
        assert damage(out, scan(root)) is None
        assert (out / "best.pt").samefile(out / "ckpt/model.pt")
        assert (out / "ckpt").stat().st_mtime_ns == 123_456_789
    assert len(syncs) == 2


def test_the_real_sync_works_and_reports_errors(root, out, monkeypatch):
    monkeypatch.undo()
    assert get(root, out, b"step") == 1
    with pytest.raises(OSError, match="Bad file descriptor"):
        receiving._sync_file_system(-1)


def test_holes_stay_holes_and_zeros_stay_allocated(root, out):
    (root / "zeros").write_bytes(bytes(2 * BLOCK))
    with (root / "sparse").open("wb") as file:
        file.seek((1 << 32) + 50_000)
        file.write(b"data")
        file.truncate(1 << 33)
    get(root, out)
    assert damage(out, scan(root)) is None
    assert (out / "sparse").stat().st_blocks * 512 < BLOCK // 4
    assert (out / "zeros").stat().st_blocks * 512 >= 2 * BLOCK


def test_setuid_is_dropped_and_closed_modes_are_kept(root, out):
    modes = {b"ckpt": 0o000, b"ckpt/model.pt": 0o200, b"step": 0o6755}
    get(root, out, manifest=Manifest(tuple(replace(e, mode=modes[e.path]) for e in scan(root).entries)))
    assert stat.filemode((out / "step").stat().st_mode) == "-rwxr-xr-x"
    assert stat.filemode((out / "ckpt").stat().st_mode) == "d---------"
    (out / "ckpt").chmod(0o700)
    assert stat.filemode((out / "ckpt/model.pt").stat().st_mode) == "--w-------"


@pytest.mark.parametrize(
    ("path", "destination", "expected"),
    [
        (b"/ckpt/", "new", ["new", "new/model.pt"]),
        (b"ckpt", "a/b/", ["a", "a/b", "a/b/model.pt"]),
        (b"ckpt/model.pt", "best.pt", ["best.pt"]),
        (b"ckpt/model.pt", "new/", ["new", "new/model.pt"]),
        (b"ckpt/model.pt", ".", ["model.pt"]),
    ],
)
def test_where_things_go(root, out, monkeypatch, path, destination, expected):
    out.mkdir()
    monkeypatch.chdir(out)
    get(root, destination, path)
    assert names(out) == expected
    assert (out / expected[-1]).read_bytes() == MODEL


def test_only_a_new_destination_takes_the_directorys_mode(root, out):
    (root / "ckpt").chmod(0o550)
    out.mkdir(0o700)
    get(root, out, b"ckpt")
    get(root, out / "new", b"ckpt")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (out, out / "new")] == [0o700, 0o550]


@pytest.fixture
def occupied(home, out):
    (home / "elsewhere").mkdir()
    out.mkdir()
    (out / "ckpt").symlink_to(home / "elsewhere")
    for name in ("step", "step.~1~", "notes"):
        (out / name).write_bytes(b"8")
    return out


def test_conflicts_are_refused_before_anything_changes(root, occupied):
    before = scan(occupied)
    with pytest.raises(Refused, match=r"out/ckpt, .*out/step.*--overwrite.*--backup"):
        get(root, occupied)
    assert scan(occupied) == before


@pytest.mark.parametrize(("existing", "kept"), [("overwrite", []), ("backup", ["ckpt.~1~", "step.~2~"])])
def test_conflicts_are_replaced_on_request_and_never_written_through(root, occupied, home, existing, kept):
    get(root, occupied, existing=existing)
    assert names(occupied) == sorted(["ckpt", "ckpt/model.pt", "notes", "step", "step.~1~", *kept])
    assert (occupied / "step").read_bytes() == b"7"
    assert names(home / "elsewhere") == []


def test_overwrite_does_not_remove_a_directory_with_files(root, out):
    (out / "step/thesis").mkdir(parents=True)
    with pytest.raises(Refused, match="--backup"):
        get(root, out, existing="overwrite")
    (out / "step/thesis").rmdir()
    get(root, out, existing="overwrite")
    assert damage(out, scan(root)) is None


def test_a_file_in_the_place_of_the_destination_is_a_conflict(root, out):
    out.write_bytes(b"mine")
    with pytest.raises(Refused):
        get(root, out)
    get(root, out, existing="backup")
    assert out.with_name("out.~1~").read_bytes() == b"mine"
    assert damage(out, scan(root)) is None


def test_a_file_that_appears_during_the_copy_is_kept(root, out):
    def intrude(data):
        out.write_bytes(b"mine")
        return data

    with pytest.raises(Refused, match="appeared"):
        get(root, out, b"step", alter=intrude)
    assert out.read_bytes() == b"mine"


def test_a_hard_link_is_made_from_any_name_that_is_there(root, out):
    get(root, out)
    os.link(root / "ckpt/model.pt", root / "best.pt")
    assert get(root, out) == 0
    assert (out / "best.pt").samefile(out / "ckpt/model.pt")


def interrupt(root, out, size):
    with pytest.raises(Unavailable, match="same command again"):
        get(root, out, alter=lambda data: data[:size])


def test_an_interrupted_copy_continues_at_the_block(root, out):
    interrupt(root, out, 2 * BLOCK + 100)
    assert not (out / "ckpt/model.pt").exists()
    assert get(root, out) == BLOCK + 5
    assert damage(out, scan(root)) is None


def test_the_remains_of_another_checkpoint_are_not_trusted(root, out):
    interrupt(root, out, 3 * BLOCK + 1)
    (root / "ckpt/model.pt").write_bytes(MODEL[:BLOCK] + bytes(BLOCK) + MODEL[2 * BLOCK :])
    assert get(root, out) == BLOCK + 5
    assert damage(out, scan(root)) is None


def test_a_checkpoint_may_hold_the_remains_of_a_download(root, out, home):
    interrupt(root, out, 2 * BLOCK)
    (out / "ckpt/model.pt").write_bytes(b"other")
    get(out, home / "second")
    assert damage(home / "second", scan(out)) is None


def test_wrong_bytes_never_appear_under_the_real_name(root, out):
    with pytest.raises(Failure, match=r"ckpt/model\.pt does not match its checksum at 1 MiB"):
        get(root, out, alter=lambda data: data[: BLOCK + 9] + b"rot" + data[BLOCK + 12 :])
    assert not (out / "ckpt/model.pt").exists()


def test_a_stream_may_give_less_than_is_asked(root, out):
    class Trickle(io.BytesIO):
        def read(self, size):
            return super().read(min(size, 70_000))

    download = Download(scan(root), b"", out, "refuse")
    download.receive(Trickle(b"".join(send(root, scan(root), download.plan()))), lambda _: None)
    assert damage(out, scan(root)) is None


def test_a_closed_destination_is_named(root, out):
    out.mkdir(0o500)
    with pytest.raises(Failure, match=r"cannot write .*out/ckpt: Permission denied"):
        get(root, out)


def test_a_copy_that_ran_out_of_room_continues(root, out):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * BLOCK + 10, limits[1]))
    try:
        with pytest.raises(Failure, match=r"cannot write .*model\.pt: File too large"):
            get(root, out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert get(root, out) == BLOCK + 5


@pytest.mark.parametrize(
    "entries",
    [
        [Entry(b"../escape", "file", 0o644)],
        [Entry(b"/escape", "file", 0o644)],
        [Entry(b"..", "directory", 0o755)],
        [Entry(b"a\0", "file", 0o644)],
        [Entry(b"a", "symlink", 0o777, target=b".."), Entry(b"a/escape", "file", 0o644)],
        [Entry(b"a", "directory", 0o755), Entry(b"a", "symlink", 0o777, target=b"..")],
        [Entry(b"a", "file", 0o644, size=1, runs=((5, 1),), digests=bytes(16))],
        [Entry(b"a", "file", 0o644, size=1, runs=((0, 1),))],
    ],
)
def test_an_unsafe_manifest_is_not_followed(out, entries):
    with pytest.raises(Failure, match="unsafe or impossible"):
        Download(Manifest(tuple(entries)), b"", out, "overwrite")


@pytest.mark.parametrize("asked", [b"", b"junk", bytes(1000), *map(encode_request, ([0], [0, 0, 0], [0, -1], [0, 5]))])
def test_a_bad_request_is_refused_at_once(root, asked):
    with pytest.raises(Refused):
        send(root, scan(root), asked)


def test_small_files_are_sent_together(root):
    sizes = [len(chunk) for chunk in send(root, scan(root), encode_request([0, 0]))]
    assert sizes == [1 + BLOCK, BLOCK, BLOCK, 5]


def test_a_file_that_the_store_cannot_read_in_full_ends_the_stream(root):
    manifest = scan(root)
    os.truncate(root / "ckpt/model.pt", BLOCK + 1)
    with pytest.raises(Failure, match=r"ckpt/model\.pt cannot be read"):
        list(send(root, manifest, encode_request([0, 0])))
