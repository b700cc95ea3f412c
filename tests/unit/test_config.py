from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkpoint_pool import config
from checkpoint_pool.config import Alternate, Application, Config, FastDetection, Pool, Quotas, Store
from checkpoint_pool.errors import Refused
from checkpoint_pool.model import document
from checkpoint_pool.model.options import Keep
from checkpoint_pool.model.units import DAY, GIB, HOUR, MIB, TIB

seeded = settings(derandomize=True, database=None, deadline=None)

EXAMPLE = Path(__file__).parents[2] / "etc" / "checkpoint-pool.yaml"
SMALL = """\
controllers: [head]
stores:
  store1:
    fabrics: {a: 192.0.2.11}
pools:
  fast:
    stores: [store1]
"""


def read(text):
    return document.read(text.encode(), Config)


def test_the_example():
    loaded = config.load(EXAMPLE)
    assert loaded.controllers == ("head",)
    assert loaded.stores == {"store1": Store({"a": "192.0.2.11", "b": "198.51.100.11"})}
    assert loaded.pool("fast") == Pool(
        ("store1",), size=TIB, keep=Keep(5), expire=30 * DAY, alternates={"main": (Alternate("spare"),)}
    )
    assert not loaded.fast_detection.enabled


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "  \n"])
def test_the_example_as_editors_save_it(encoding, newline):
    data = EXAMPLE.read_text().replace("\n", newline).encode(encoding)
    assert document.read(data, Config) == config.load(EXAMPLE)


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("size: 1.5T", 3 * TIB // 2),
        ("size: '500 GB'", 500 * GIB),
        ("keep: last=2,every=6h", Keep(2, 6 * HOUR)),
        ("expire: 14-0", 14 * DAY),
        ("expire: 12:00:00", 12 * HOUR),
        ("max_restarts: 010", 10),
        ("alternates: {no: [2024, 1.10, null]}", {"no": (Alternate("2024"), Alternate("1.10"), Alternate("null"))}),
        ("alternates: {main: spare}", {"main": (Alternate("spare"),)}),
        ("alternates:\n      main: spare, backup", {"main": (Alternate("spare"), Alternate("backup"))}),
        (
            "alternates: {a: [{partition: b, time_limit: 4h, qos: null}]}",
            {"a": (Alternate("b", time_limit=4 * HOUR),)},
        ),
        ("alternates:", {}),
        ("headroom: 80%", 0.8),
        ("headroom: 25 %", 0.25),
        ("headroom: 25", 0.25),
        ("headroom: 0.25", 0.25),
        ("overcommit: 20:1", 20),
        ("overcommit: 2.5x", 2.5),
        ("overcommit: 300%", 3),
        ("copy_rate: 500M/s", 500 * MIB),
        ("copy_rate: 1.5 GB/s", 3 * GIB // 2),
        ("copy_rate: null", None),
        ("lost_after: 2min", 120),
        ("scrub: 2w", 14 * DAY),
        ("file_system: EXT4", "ext4"),
        ("thin_pool: flash/thin", "flash/thin"),
        ("grow: no", False),
        ("partitions: no, 2024", ("no", "2024")),
        ("quotas:\n      users: {default: 1.5T, 1001: 5G}", Quotas(users={"default": 3 * TIB // 2, "1001": 5 * GIB})),
    ],
)
@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_pools_values(line, value, mark, newline):
    text = f"{mark}{SMALL}    {line}\n".replace("\n", newline)
    assert getattr(read(text).pool("fast"), line.partition(":")[0]) == value


def test_a_backup_controller():
    assert read(SMALL.replace("[head]", "head, backup")).controllers == ("head", "backup")


def test_two_copies_need_two_failure_domains():
    stores = "11}\n    failure_domain: 1\n  store2: {fabrics: {a: '2001:DB8::2'}, transport: RDMA, failure_domain: 2}"
    text = SMALL.replace("11}", stores).replace("[store1]", "store1, store2") + "    copies: 2"
    assert read(text).stores["store2"] == Store({"a": "2001:db8::2"}, transport="rdma", failure_domain="2")
    with pytest.raises(Refused, match=r"line 10: .*two failure domains"):
        read(text.replace("domain: 2", "domain: 1"))


def test_the_other_sections():
    loaded = read(SMALL + "fast_detection: {enabled: Yes}\nnotify_command: ~\napplications: {ours: {complete: '*.ok'}}")
    assert loaded.fast_detection == FastDetection(enabled=True)
    assert loaded.notify_command is None
    assert loaded.applications == {"ours": Application(complete=("*.ok",))}


def test_anchors_and_merges():
    pools = read(
        SMALL.replace("fast:", "fast: &usual") + "    keep: 2\n  same: *usual\n  big:\n    keep: 9\n    <<: *usual\n"
    ).pools
    assert pools["same"] == pools["fast"] == Pool(("store1",), keep=Keep(2))
    assert pools["big"] == Pool(("store1",), keep=Keep(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALL + "    size: 500", "line 8: pools.fast.size: '500' is not a size: .* such as 500G"),
        (SMALL + "    expire: 30", "line 8: pools.fast.expire: '30' is not a time: .* such as 14d"),
        (SMALL + "    size:", "line 8: pools.fast.size: expected one value"),
        (SMALL + "    size: [1T]", "line 8: pools.fast.size: expected one value"),
        (SMALL + "    size: 17T", "line 8: pools.fast: size: expected 512 MiB to max_size"),
        (SMALL + "    expire: 400d", "line 8: pools.fast: expire: it is longer than max_expire"),
        (SMALL + "    max-size: 1T", "line 8: pools.fast: unknown key 'max-size': did you mean 'max_size'"),
        (SMALL + "zzz: 1", "line 8: unknown key 'zzz': the keys are controllers, stores, pools"),
        (SMALL + "    stores: [store1]", "line 8: pools.fast: 'stores' is given twice"),
        (SMALL + "\tsize: 1T", "line 8: a tab is not allowed"),
        (SMALL + "  slow:\n    size: 1T", "line 9: pools.slow: the key 'stores' is missing"),
        (SMALL + "  slow:\n    stores: [nas]", "line 9: pools.slow.stores: 'nas' is not under `stores`"),
        (SMALL + "  a/b: {}", "line 8: pools: 'a/b' is not a name"),
        (SMALL + "  slow: &loop {<<: *loop}", "line 8: pools.slow: `<<` merges these lines into themselves"),
        (SMALL + "contacts: ops@example.org", "line 8: contacts: expected lines of the form `key: value`"),
        (SMALL + "controller_port: 70000", "line 8: controller_port: '70000' is not a port"),
        (SMALL + "authenticate_hosts: maybe", "line 8: authenticate_hosts: 'maybe' is neither true nor false"),
        (SMALL + "    size:\xa01T\n    keep: 5", "line 9: .*':'"),
        (SMALL + "---\na: b", "line 8: expected a single document"),
        (SMALL.replace("192.0.2.11", "store1"), "line 4: stores.store1.fabrics.a: 'store1' is not an IP address"),
        (SMALL.replace("[head]", "[]"), "line 1: controllers: name each host"),
        (SMALL + "    headroom: 120%", "line 8: pools.fast.headroom: '120%' is not a share"),
        (SMALL + "    headroom: 5%", "line 8: pools.fast: headroom: give 10% to 90%"),
        (SMALL + "    overcommit: 0", "line 8: pools.fast.overcommit: '0' is not a ratio"),
        (SMALL + "    copy_rate: 500", "line 8: pools.fast.copy_rate: '500' is not a size"),
        (SMALL + "    copy_rate: 1K/s", "line 8: pools.fast.copy_rate: '1K/s' is too slow"),
        (SMALL + "    copies: 3", "line 8: pools.fast: copies: give 1 or 2"),
        (SMALL + "    copies: 2", "line 8: pools.fast.copies: two copies need stores in two failure domains"),
        (SMALL + "    lost_after: 5s", "line 8: pools.fast: lost_after: give 20s or more"),
        (SMALL + "    lost_after: 120", "line 8: pools.fast.lost_after: '120' is not a time"),
        (SMALL + "    file_system: zfs", "line 8: pools.fast.file_system: 'zfs' is neither xfs nor ext4"),
        (SMALL + "    thin_pool: /dev/flash/thin", "line 8: pools.fast.thin_pool: .* GROUP/VOLUME"),
        (SMALL + "    quota: {}", "line 8: pools.fast: unknown key 'quota': did you mean 'quotas'"),
        (SMALL + "    quotas:\n      users: {ann: 5}", "line 9: pools.fast.quotas.users.ann: '5' is not a size"),
        (SMALL + "  b:\n    stores: store1\n    thin_pool: sckpt-fast/b", "line 10: pools.b.thin_pool: pool fast has"),
        (SMALL.replace("[store1]", "[store1, store1]"), "line 7: pools.fast: stores: name each"),
        (SMALL.replace("11}", "11}\n    transport: roce"), "line 5: stores.store1.transport: 'roce' is neither"),
        ("# nothing\n", "the file is empty"),
        ("a: \0", "save it as UTF-8"),
        ('a: "\\UFFFFFFFF"', "out of range"),
        pytest.param("- " * 2000, "nested too deeply", id="deep"),
    ],
)
def test_a_fault_is_told_with_its_place_and_the_expected_form(text, message):
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
        with pytest.raises(Refused, match=message):
            read(saved)


def test_errors_name_the_file(tmp_path):
    path = tmp_path / "site.yaml"
    with pytest.raises(Refused, match=r"cannot read .*site\.yaml: No such file.*Start from"):
        config.load(path)
    path.write_bytes("# caf\xe9\n".encode("latin-1"))
    with pytest.raises(Refused, match=r"site\.yaml: not readable as text"):
        config.load(path)


PIECES = st.sampled_from([b"&a ", b"*a", b"<<: ", b"- ", b"? ", b": ", b"[", b"{", b"!!set ", b"~", b"\n", b"\n  "])


@settings(seeded, max_examples=200)
@given(st.lists(st.tuples(st.integers(0, len(SMALL)), st.integers(0, 8), PIECES | st.binary(max_size=4)), max_size=3))
def test_damaged_bytes_are_read_or_refused(edits):
    data = SMALL.encode()
    for at, length, piece in edits:
        data = data[:at] + piece + data[at + length :]
    with suppress(Refused):
        assert isinstance(document.read(data, Config), Config)
