import errno
import os
from pathlib import Path

import pytest

from checkpoint_pool.adapters import nvme
from checkpoint_pool.model.fabric import NQN_PREFIX

CONNECTION = nvme.Connection("nvme0", "job1", "192.0.2.11")


@pytest.fixture
def switch(tmp_path, monkeypatch):
    monkeypatch.setattr(nvme, "_CONTROLLERS", tmp_path)
    (tmp_path / "nvme0").mkdir()
    (tmp_path / "nvme0/subsysnqn").write_text(f"{NQN_PREFIX}job1\n")
    return tmp_path / "nvme0/delete_controller"


def refuse(monkeypatch, number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "open", fail)


def test_a_connection_is_deleted(switch):
    switch.touch()
    nvme.disconnect(CONNECTION)
    assert switch.read_text() == "1"


def test_a_switch_that_is_gone_is_not_made_anew(switch):
    nvme.disconnect(CONNECTION)
    assert not switch.exists()


@pytest.mark.parametrize("excuse", [errno.ENODEV, errno.EBUSY])
def test_only_a_deletion_or_a_first_connect_under_way_excuses_a_failure(excuse, switch, monkeypatch):
    refuse(monkeypatch, excuse)
    nvme.disconnect(CONNECTION)
    refuse(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output"):
        nvme.disconnect(CONNECTION)


def test_a_device_name_that_was_used_again_is_not_taken_for_the_old_volume(tmp_path, monkeypatch):
    monkeypatch.setattr(nvme, "_SUBSYSTEMS", tmp_path)
    monkeypatch.setattr(Path, "exists", lambda _: True)
    namespace = tmp_path / "nvme-subsys0/nvme0n1"
    namespace.mkdir(parents=True)

    def found_with(export, uuid):
        (namespace.parent / "subsysnqn").write_text(f"{NQN_PREFIX}{export}\n")
        (namespace / "uuid").write_text(f"{uuid}\n")
        return nvme.device("job1", "first")

    assert found_with("job1", "first") == Path("/dev/nvme0n1")
    assert found_with("job2", "second") is None
    assert found_with("job1", "second") is None


def test_a_controller_name_that_was_used_again_is_not_deleted(switch):
    switch.touch()
    switch.with_name("subsysnqn").write_text(f"{NQN_PREFIX}job2\n")
    nvme.disconnect(CONNECTION)
    assert not switch.read_text()
