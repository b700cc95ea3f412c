"""The parts of building the lab that need neither root nor QEMU."""

from pathlib import Path

import pytest

from checkpoint_pool.errors import Refused
from checkpoint_pool.lab import cache, releases, slurm, state
from checkpoint_pool.lab.debian import Debian, choose_mirror
from checkpoint_pool.lab.image import Image
from checkpoint_pool.lab.product import Product, read_tree, requirements


@pytest.fixture(autouse=True)
def _own_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("SCKPT_LAB_CACHE", str(tmp_path / "cache"))


def test_a_build_is_reused_until_its_inputs_change() -> None:
    builds: list[Path] = []
    first = cache.built("image", {"a": b"1"}, builds.append)
    assert cache.built("image", {"a": b"1"}, builds.append) == first
    assert len(builds) == 1
    second = cache.built("image", {"a": b"2"}, builds.append)
    assert list(cache.directory().glob("[!.]*")) == [second] != [first]


def test_each_release_is_cached_beside_the_others() -> None:
    folders = [cache.built(f"image-{each.name}", {}, lambda _: None) for each in releases.RELEASES]
    assert sorted(cache.directory().glob("[!.]*")) == sorted(folders)


def test_the_release_is_13_unless_a_known_one_is_chosen(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("SCKPT_LAB_DEBIAN", raising=False)
    assert releases.chosen().name == "13"
    monkeypatch.setenv("SCKPT_LAB_DEBIAN", "11")
    with pytest.raises(Refused, match="12, 13, testing"):
        releases.chosen()


def test_an_interrupted_build_is_never_used() -> None:
    def interrupted(folder: Path) -> None:
        (folder / "half").touch()
        raise InterruptedError

    with pytest.raises(InterruptedError):
        cache.built("image", {}, interrupted)
    finished = cache.built("image", {}, lambda folder: (folder / "whole").touch())
    assert [path.name for path in finished.iterdir()] == ["whole"]


@pytest.mark.parametrize(
    ("targets", "mirror"),
    [
        (
            "https://vendor.example/debian/ bookworm stable\n"
            "http://mirror.example/debian-security/ bookworm-security main\n"
            "http://mirror.example/debian/ bookworm main\n",
            "http://mirror.example/debian/",
        ),
        ("https://vendor.example/apt/ stable main\n", "http://deb.debian.org/debian"),
        ("", "http://deb.debian.org/debian"),
    ],
)
def test_the_mirror_is_the_machines_own_debian_archive(targets: str, mirror: str) -> None:
    assert choose_mirror(targets, "bookworm") == mirror


def test_the_package_is_read_through_links_and_without_byte_code(tmp_path: Path) -> None:
    (tmp_path / "hooks").mkdir()
    (tmp_path / "hooks/prolog").write_bytes(b"hook")
    (tmp_path / "package/__pycache__").mkdir(parents=True)
    (tmp_path / "package/__pycache__/old.pyc").touch()
    (tmp_path / "package/hooks").symlink_to("../hooks")
    assert read_tree(tmp_path / "package") == {"package/hooks/prolog": b"hook"}


@pytest.mark.parametrize(
    ("changed", "reinstalls"),
    [("hooks.py", True), ("__init__.py", True), ("shipped/spank/shim.c", True), ("store/__init__.py", False)],
)
def test_only_some_changes_need_another_install(changed: str, reinstalls: bool) -> None:
    before, after = (Product({f"checkpoint_pool/{changed}": content}) for content in (b"old", b"new"))
    assert before.digest != after.digest
    assert (before.install_digest != after.install_digest) == reinstalls


def test_guests_get_the_dependencies_without_the_extras() -> None:
    assert any(each.startswith("click") for each in requirements())
    assert not any(each.startswith("pytest") for each in requirements())


@pytest.mark.parametrize(("number", "knows_it"), [("0x160508", False), ("0x170b0a", False), ("0x180500", True)])
def test_slurmd_waits_longer_for_systemd_where_it_has_the_setting(tmp_path, monkeypatch, number, knows_it):
    header = tmp_path / "usr/include/slurm/slurm_version.h"
    header.parent.mkdir(parents=True)
    header.write_text(f"#define SLURM_VERSION_NUMBER {number}\n")
    monkeypatch.setattr(state, "image", lambda: Image(Debian(tmp_path), tmp_path, tmp_path, tmp_path, 0))
    assert (b"SystemdTimeout=" in slurm.files()["/etc/slurm/cgroup.conf"]) == knows_it
