"""A damaged catalogue, the backup of thin metadata, and leaks."""

import gzip
import sqlite3
from contextlib import closing

import pytest

from checkpoint_pool.adapters import thin_backups
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.leaks import Held
from checkpoint_pool.model.options import Keep, Options
from checkpoint_pool.model.series import Claim, Run, Series, Volume
from checkpoint_pool.rules import leaks
from checkpoint_pool.store import database, integrity

DUMP = b"""<!-- {"format": 1, "volumes": {"uuid-1": 1, "uuid-2": 2}} -->
<superblock uuid="" time="3" transaction="7" version="2" data_block_size="128" nr_data_blocks="0">
  <def name="9">
    <single_mapping origin_block="0" data_block="4" time="0"/>
  </def>
  <device dev_id="1" mapped_blocks="1" transaction="0" creation_time="0" snap_time="1">
    <ref name="9"/>
  </device>
  <device dev_id="2" mapped_blocks="1" transaction="1" creation_time="1" snap_time="1">
    <single_mapping origin_block="0" data_block="55" time="1"/>
  </device>
</superblock>
"""


@pytest.fixture
def catalogue(tmp_path):
    path = tmp_path / "catalogue.sqlite"
    with closing(database.connect(path, "store1")) as opened:
        opened.execute("INSERT INTO exports VALUES ('v', ?)", (b'{"marker": 1}',))
    return path


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: b"not a database" * 100,
        lambda content: content[:4096] + b"\xff" * 8192 + content[12288:],
        lambda content: content[: len(content) // 2],
        lambda content: content.replace(b'{"marker"', b'["marker"'),
    ],
    ids=["header", "pages", "cut", "record"],
)
def test_a_damaged_catalogue_is_kept_aside(catalogue, spoil):
    catalogue.write_bytes(spoiled := spoil(catalogue.read_bytes()))
    integrity.set_aside_if_damaged(catalogue)
    assert not catalogue.exists()
    assert [each.read_bytes() for each in catalogue.parent.glob("damaged-*.sqlite")] == [spoiled]


def test_an_unreadable_line_of_a_story_costs_only_itself(catalogue):
    with closing(sqlite3.connect(catalogue, isolation_level=None)) as opened:
        opened.execute("INSERT INTO events VALUES (NULL, NULL, 0, ?)", (b"{torn",))
    integrity.set_aside_if_damaged(catalogue)
    with closing(sqlite3.connect(catalogue)) as opened:
        assert opened.execute("SELECT (SELECT count(*) FROM exports), count(*) FROM events").fetchone() == (1, 0)


def test_a_sound_catalogue_stays_also_while_it_is_written(catalogue):
    with closing(sqlite3.connect(catalogue)) as writer:
        writer.execute("DELETE FROM exports")
        integrity.set_aside_if_damaged(catalogue)
    assert catalogue.exists()


def test_a_restore_takes_only_the_wanted_devices_at_the_present_transaction():
    kept = b"".join(thin_backups.only(DUMP.splitlines(keepends=True), {1}, 42, 100 << 16))
    assert b'nr_data_blocks="100"' in kept
    assert kept.startswith(b'<superblock uuid="" time="3" transaction="42" ') and kept.endswith(b"</superblock>\n")
    assert b'dev_id="1"' in kept and b"<def" in kept and kept.count(b"</device>") == 1
    assert b'dev_id="2"' not in kept and b'"55"' not in kept


def test_a_backup_names_its_volumes_and_its_format(tmp_path):
    (path := tmp_path / "backup").write_bytes(gzip.compress(DUMP))
    assert thin_backups.volumes(path) == {"uuid-1": 1, "uuid-2": 2}
    path.write_bytes(gzip.compress(DUMP.replace(b'"format": 1', b'"format": 2')))
    with pytest.raises(Failure, match="newer release"):
        thin_backups.volumes(path)
    with pytest.raises(Failure, match="cannot read the backup"):
        thin_backups.volumes(tmp_path / "none")


@pytest.mark.parametrize(("state", "leaked"), [("live", {"n2"}), ("closed", {"n1", "n2", "store1"})])
def test_only_a_run_accounts_for_a_mount_a_connection_or_an_export(state, leaked):
    volumes = (Volume("run1", "", "n1", "store1"),)
    series = Series(
        key="key",
        claim=Claim(token="", job=7, label="7", uid=1, gid=1),
        options=Options(pool="fast", size=1, keep=Keep(2), expire=1),
        created=0,
        size=1,
        home="store1",
        run=Run(epoch=1, job="7", restarts=0, partition="", nodes=("n1",), volumes=volumes, started=0, state=state),
    )
    attached = Held({"mount": ["/run/checkpoint-pool/dirs/key"], "connection": ["run1"]})
    held = [
        *(("n1", attached), ("n2", attached), ("n3", Held({"connection": ["probe"]}))),
        ("store1", Held({"export": ["run1", "probe"]}, passing=["probe"])),
    ]
    assert {each.hosts[0] for each in leaks.findings(held, [series])} == leaked
