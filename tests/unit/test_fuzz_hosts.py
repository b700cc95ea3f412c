"""The kernel's tables of NVMe and NFS, the site's hook lines, and the machine that builds the lab."""

import os
from contextlib import suppress
from fnmatch import fnmatchcase

from hypothesis import strategies as st
from unit.fuzzing import fuzz, mutated

from checkpoint_pool.adapters import nfs, nvme
from checkpoint_pool.errors import Refused
from checkpoint_pool.install import wiring
from checkpoint_pool.install.settings import Settings
from checkpoint_pool.lab.debian import choose_mirror
from checkpoint_pool.model import places
from checkpoint_pool.model.fabric import NQN_PREFIX


@fuzz(
    name=mutated(b"nqn.2014-08.org.example:disk", pieces=[NQN_PREFIX.encode()]),
    address=mutated(b"traddr=192.0.2.7,trsvcid=4420,src_addr=192.0.2.8"),
)
def test_anothers_controller_does_not_hide_ours(tmp_path, monkeypatch, name, address):
    monkeypatch.setattr(nvme, "_CONTROLLERS", tmp_path)
    ours = {"subsysnqn": f"{NQN_PREFIX}job1\n".encode(), "address": b"traddr=2001:db8::1,trsvcid=4420\n"}
    for controller, files in {"nvme0": {"subsysnqn": name, "address": address}, "nvme1": ours}.items():
        (tmp_path / controller).mkdir(exist_ok=True)
        for attribute, content in (files | {"state": b"live\n"}).items():
            (tmp_path / controller / attribute).write_bytes(content)
    assert nvme.Connection("nvme1", "job1", "2001:db8::1") in nvme.connections()
    assert nvme.connections("job1") == [nvme.Connection("nvme1", "job1", "2001:db8::1")]
    assert nvme.is_reachable("job1") and not nvme.is_reachable("job1", "job2")


@fuzz(line=mutated(b"/srv/a\\040b\t192.0.2.0/24(rw,sync,fsid=0)", pieces=[b"\t", b"/"]))
def test_anothers_export_does_not_hide_ours(tmp_path, monkeypatch, line):
    monkeypatch.setattr(nfs, "_EXPORTED", table := tmp_path / "etab")
    table.write_bytes(line + f"\n{places.DIRS}/0a1b\t192.0.2.21(rw,sync)\n".encode())
    assert nfs.exported() == [(f"{places.DIRS}/0a1b", "192.0.2.21")]


@fuzz(
    examples=60,
    key=st.sampled_from(list(wiring.NAMES)),
    hook=mutated("/etc/slurm/prolog.sh", "/etc/slurm/prolog.d/*", "/etc/p/[0-9]?-*.sh", pieces=["/", "..", "+]", "?"]),
    release=st.sampled_from([(22, 5), (24, 11)]),
    canary=st.booleans(),
)
def test_a_sites_hook_is_joined_once_or_refused(key, hook, release, canary):
    with suppress(Refused):
        first = wiring.wire(Settings({key.lower(): [hook]}), release, canary)
        again = wiring.wire(Settings({name.lower(): lines for name, lines in first.lines.items()}), release, canary)
        assert again == first
        assert wiring.site_hooks(key, first.lines[key]) == wiring.site_hooks(key, [hook])
        assert all(".." not in path.parts and path.is_relative_to(wiring.CHAINS) for path in first.chains)
        lines = [os.path.normpath(line) for each in first.lines.values() for line in each]
        assert all(any(fnmatchcase(str(stub), line) for line in lines) for stub in first.stubs)


@fuzz(targets=mutated("http://mirror.example/debian/ bookworm main\n"))
def test_a_mirror_is_one_word(targets):
    assert len(choose_mirror(targets, "bookworm").split()) == 1
