"""What Slurm, LVM and the kernel say, and Slurm's files. This shows how odd text is survived, not what they print."""

import asyncio
import os
import re
import struct
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import strategies as st
from unit.fuzzing import fuzz, mutated

from checkpoint_pool import hooks
from checkpoint_pool.adapters import (
    commands,
    fanotify,
    lvm,
    mountinfo,
    nvmet,
    processes,
    slurm,
    slurm_files,
    thin_metadata,
)
from checkpoint_pool.adapters.pyslurm import records
from checkpoint_pool.config import Alternate, Store
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.install import plugstack, settings
from checkpoint_pool.install.plan import Plan
from checkpoint_pool.install.root import Root
from checkpoint_pool.model.series import Terms
from checkpoint_pool.rules import jobs, placement

SHOWN = "SlurmUser = slurm(64030)\nAuthInfo  = cred_expire=30\nProlog[0] = /a b \n"
LVS = (
    '{"report":[{"lv":[{"lv_name":"a","lv_size":"4","lv_tags":"x,y","lv_attr":"twi-aotz--","pool_lv":"pool",'
    '"thin_id":"1","lv_uuid":"u","vg_free":"0","lv_metadata_size":"4"}]}]}'
)
DELTA = '<superblock data_block_size="128"><different begin="1" length="2"/><same begin="3" length="1"/>'
GROUP = lvm.Group("group/pool")
# For each question: what the program prints, with `|` between the fields of a table, and the kind of answer.
QUESTIONS = {
    "slurm_uid": (lambda: slurm.Slurm().slurm_uid(), SHOWN, int),
    "requeue_delay": (lambda: slurm.Slurm().requeue_delay(), SHOWN, int),
    "ping": (lambda: slurm.Slurm().is_active_controller("head"), "Slurmctld(primary) at head is UP\n", bool),
    "jobs": (lambda: slurm.Slurm().jobs(), "8_7|1001|RUNNING|5|0|None|9|0|1|1|a,b|5|N/A|N/A|(null)|hi|\n", dict),
    "running_on": (lambda: slurm.Slurm().running_on(9, "n1"), "9|8_7|n[1-2]|\n", str | None),
    "needs": (lambda: slurm.Slurm().needs("9"), "a|1|1|1||||gres/gpu:2||q|gres/gpu:1|f|1-0:00:00||", slurm.Needs),
    "nodes": (lambda: slurm.Slurm().nodes(), "n1|main|idle|n1|6818|0/2/0/2|\n", dict),
    "partition": (
        lambda: slurm.Slurm().test_submission(commands.User(0, 0), ["a"], ["-Ab"], "/"),
        "PartitionName=a AllowAccounts=b State=UP Lineage=/b/ to start at 5\n",
        int,
    ),
    "volumes": (GROUP.volumes, LVS, list),
    "room": (GROUP.room, LVS, lvm.Room),
    "usage": (GROUP.usage, "2048 1 10/100 20/200 - rw discard_passdown", lvm.Usage),
    "delta": (lambda: thin_metadata.Metadata(GROUP).delta(1, 2), DELTA, list),
    "silence": (nvmet.Target(Store({"a": "192.0.2.1"})).silence, "0 0 192.0.2.1:4420 192.0.2.2:9 lastrcv:40\n", dict),
}
SLURM_CONF = b'ClusterName=a # b\ninclude %c.conf\nProlog="/a b" \\\n PrologEpilogTimeout=10\n'
STACK = f"# a\ninclude *.conf\nrequired /b.so c\r\noptional {slurm_files.PLUGIN}\n".encode()


@pytest.fixture
def answer(monkeypatch):
    printed = [""]

    async def run(*words, **_):
        separator = re.search(r"~\w+~", " ".join(words))
        return printed[0].replace("|", separator[0]) if separator else printed[0]

    async def status(_):
        return printed[0].split()

    monkeypatch.setattr(commands, "run", run)
    monkeypatch.setattr(commands, "find", str)
    monkeypatch.setattr(lvm, "_status", status)
    with asyncio.Runner() as runner:

        def ask(question, text):
            printed[0] = text
            return runner.run(question())

        yield ask


@pytest.mark.parametrize("name", QUESTIONS)
def test_any_output_is_an_answer_or_a_failure(answer, name):
    question, usual, kind = QUESTIONS[name]

    @fuzz(text=mutated(usual, pieces=["|", "/", "9"]), examples=20)
    def survives(text):
        with suppress(Failure):
            assert isinstance(answer(question, text), kind)

    assert answer(question, usual)
    survives()


@fuzz(extents=st.lists(st.tuples(st.integers(0, 1 << 40), st.integers(1, 1 << 20), st.booleans()), max_size=4))
def test_extents_are_read_as_listed(extents):
    kinds = ("left_only", "right_only")
    ranges = "".join(f'<{kinds[mapped]} begin="{at}" length="{count}"/>\n' for at, count, mapped in extents)
    found = thin_metadata.extents(f'<superblock data_block_size="2">{ranges}', everything=False)
    assert list(found) == [(at << 10, count << 10, mapped) for at, count, mapped in extents]


@fuzz(spans=st.lists(st.tuples(st.integers(0, 99), st.integers(0, 9), st.integers(1, 3)), min_size=1, max_size=3))
def test_an_arrays_tasks_are_read_as_listed(spans):
    text = ",".join(f"{first}-{first + count * step}:{step}" for first, count, step in spans)
    assert list(records.task_ids(text)) == [first + n * step for first, count, step in spans for n in range(count + 1)]


@fuzz(
    text=mutated("mine checkpoint-pool=k [checkpoint-pool hold: a]", "gpu:a100:2(S:0),nic"), cause=st.text(min_size=1)
)
def test_a_hold_can_be_lifted_whatever_its_cause(text, cause):
    comment = text[: jobs.LONGEST_COMMENT].replace("[", "(").strip()
    assert jobs.with_hold(jobs.with_hold(comment, cause), None) == comment
    assert placement.terms_on(Alternate("a", gres_type="h100"), Terms(gres=text)).gres.count(",") == text.count(",")


@fuzz(name=mutated(b"mnt/a", pieces=[b"\r1\v1\v8:1\v/\v/run\v", b"\f", b"\t", b"\\040"]), examples=50)
def test_no_name_of_a_mount_makes_a_row_of_its_own(name):
    name = b"/" + name
    escaped = re.sub(rb"[ \t\n\\]", lambda match: b"\\%03o" % match[0][0], name)
    table = b"7 1 0:44 / %b rw - fuse %b rw\n8 1 253:2 / /b rw - xfs /dev/c rw\n" % (escaped, escaped)
    found = [(each.id, each.device, each.point) for each in mountinfo.parse(table)]
    assert found == [(b"7", "0:44", Path(os.fsdecode(name))), (b"8", "253:2", Path("/b"))]


@fuzz(name=mutated(b"Tgid: 1", b"SigPnd: zz", b") R 1 1 1 1 1 4"))
def test_no_name_of_a_process_passes_for_a_field(monkeypatch, name):
    files = {
        "status": b"Name:\t%b\nState:\tD\nTgid:\t7\nSigPnd:\t0000\nShdPnd:\t0100\n" % name[:15].replace(b"\n", b"\\n"),
        "stat": b"7 (%b) S 1 1 1 0 -1 0 0" % name[:15],
    }
    monkeypatch.setattr(processes, "_read", lambda _, path: files.get(os.path.basename(path), b""))
    monkeypatch.setattr(processes, "_of_user", lambda _: ["self"])
    assert processes.process_of(8) == 7 and not processes.is_exiting(7) and processes.unkillable(0, 1)


def event(change):
    def info(kind, handle, name=b""):
        body = bytes(8) + handle + name
        return struct.pack("BBH", kind, 0, 4 + len(body) + -len(body) % 4) + body + bytes(-len(body) % 4)

    infos = info(2, change.directory, change.name + b"\0") + info(1, change.file)
    return struct.pack("IBBHQii", 24 + len(infos), 3, 0, 24, change.mask, -1, change.pid) + infos


HANDLES = st.binary(max_size=128).map(lambda handle: struct.pack("Ii", len(handle), 1) + handle)
NAMES = st.binary(max_size=255).map(lambda name: name.replace(b"\0", b""))


@fuzz(
    changes=st.lists(
        st.builds(fanotify.Change, st.integers(0, 1 << 40), st.integers(0, 1 << 22), HANDLES, HANDLES, NAMES),
        max_size=4,
    )
)
def test_fanotifys_events_are_read_whatever_the_names(monkeypatch, changes):
    source, sink = os.pipe()
    os.write(sink, b"".join(map(event, changes)))
    os.close(sink)
    monkeypatch.setattr(fanotify.libc, "call", lambda *_: source)
    group = fanotify.Changes()
    assert group.read() == changes
    group.close()


@fuzz(content=mutated(SLURM_CONF, pieces=[b"\ninclude ", b"slurm.conf", b"../", b"#", b"9"]), examples=50)
def test_slurm_conf_is_read_or_refused(tmp_path, monkeypatch, content):
    (tmp_path / "slurm.conf").write_bytes(content)
    (tmp_path / "a.conf").write_text("KillWait=5")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    assert 0 < hooks._allowed(45) <= 45
    with suppress(Refused):
        assert all(map(all, settings._parse(Root.of(tmp_path), Path("/slurm.conf")).values()))


@fuzz(text=mutated(SHOWN, "#define SLURM_VERSION_NUMBER 0x180b05"))
def test_slurms_settings_and_release_are_read_from_any_text(tmp_path, text):
    assert all(value and value == value.strip() for each in settings.from_shown(text).values.values() for value in each)
    (tmp_path / "slurm_version.h").write_text(text)
    assert max(settings.release_of_headers(Root.of(tmp_path), Path("/")) or [0]) < 256


@fuzz(content=mutated(STACK, STACK[:30], pieces=[b"include *\n"]))
def test_any_plugstack_conf_is_left_as_it_was_found(tmp_path, monkeypatch, content):
    def carry_out(change):
        plan = Plan(Root.of(tmp_path))
        change(plan, settings.Settings(path=Path("/etc/slurm.conf")))
        for _, act in plan.steps:
            act()
        return plan.root.read(Path("/etc/plugstack.conf"))

    path = tmp_path / "etc/plugstack.conf"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    assert slurm_files.plugstack({"plugstackconfig": [str(path)]}) == "" or b"checkpoint_pool.so" in content
    others = carry_out(plugstack.delist)
    assert others == content or b"checkpoint_pool.so" in content
    assert carry_out(plugstack.enlist) == carry_out(plugstack.enlist)
    assert slurm_files.plugstack({"plugstackconfig": [str(path)]}) == "optional"
    assert carry_out(plugstack.delist) == others
