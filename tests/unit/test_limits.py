"""Each limit of docs/limits.md, in a child process under caps on memory and processor time."""

import asyncio
import multiprocessing
import os
import resource
import struct
from contextlib import asynccontextmanager, nullcontext
from functools import wraps
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
from unit.fuzzing import MEMORY, address_space

import checkpoint_pool
from checkpoint_pool import hooks
from checkpoint_pool.adapters import slurm_files, tasks
from checkpoint_pool.agent.jobs import checked_label
from checkpoint_pool.config import Config, Pool, Store
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model import document, hostlist, limits, places
from checkpoint_pool.model.hook import HookEnvironment
from checkpoint_pool.model.manifest import Entry, Manifest
from checkpoint_pool.model.options import Keep, Options
from checkpoint_pool.model.ref import Ref
from checkpoint_pool.model.series import Checkpoint, Claim, Series
from checkpoint_pool.rpc import local, server
from checkpoint_pool.rpc.client import Itself
from checkpoint_pool.rpc.user_calls import Fetch
from checkpoint_pool.rules import admission, retention
from checkpoint_pool.rules.globs import Globs
from checkpoint_pool.store import inspection
from checkpoint_pool.store.catalogue import Catalogue
from checkpoint_pool.store.checks import Checks
from checkpoint_pool.store.snapshots import Snapshots
from checkpoint_pool.trees import checksums, formats, listing

PROCESSOR_SECONDS = 10
CONFIG = Config(("head",), {"store1": Store({"a": "192.0.2.11"})}, {"fast": Pool(("store1",))})
SERIES = Series(
    key="k1",
    claim=Claim(token="ab", job=812, label="812", uid=1001, gid=100),
    options=Options(pool="fast", size=1, keep=Keep(1), expire=1),
    created=0,
    size=1,
    home="store1",
)


def capped(test):
    def in_child(arguments):
        resource.setrlimit(resource.RLIMIT_AS, (address_space() + MEMORY,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (PROCESSOR_SECONDS,) * 2)
        try:
            test(**arguments)
        except pytest.fail.Exception as failure:
            raise AssertionError(failure) from None

    @wraps(test)
    def run(**arguments):
        child = multiprocessing.get_context("fork").Process(target=in_child, args=[arguments])
        child.start()
        child.join()
        assert child.exitcode == 0, "its traceback is on stderr, and -9 is the cap on processor time"

    return run


def test_the_page_states_every_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    for name in filter(str.isupper, vars(limits)):
        value, (row,) = getattr(limits, name), [line for line in page.splitlines() if f"`{name}`" in line]
        assert any(f"| {form} " in row for form in (f"{value:,}", f"{value / 1024:g} KiB", f"{value / 2**20:g} MiB"))


@pytest.mark.parametrize(
    ("option", "value", "limit"),
    [
        ("verify", lambda size: "x" * size, limits.LONGEST_VALUE),
        ("ignore", lambda size: ",".join(map(str, range(size))), limits.MOST_ITEMS),
        ("ignore", lambda size: "[" * size, limits.LONGEST_GLOB),
        ("when", lambda size: "marker:" + "x" * size, limits.LONGEST_GLOB),
        ("keep", str, limits.MOST_KEPT),
    ],
)
@capped
def test_an_option_is_admitted_up_to_its_limit(option, value, limit):
    admission.admit({"pool": "fast", option: value(limit)}, CONFIG, None)
    with pytest.raises(Refused, match=f"^--checkpoint-{option}: .* {limit}"):
        admission.admit({"pool": "fast", option: value(limit + 1)}, CONFIG, None)


@capped
def test_labels_and_ranks_are_limited():
    assert checked_label("x" * limits.LONGEST_LABEL)
    with pytest.raises(Refused, match="shorten it to 200"):
        checked_label("x" * (limits.LONGEST_LABEL + 1))
    options = admission.admit({"pool": "fast", "layout": "per-node"}, CONFIG, None)
    admission.require_allowed(options, CONFIG.pool("fast"), "main", limits.MOST_RANKS)
    with pytest.raises(Refused, match="up to 64 nodes"):
        admission.require_allowed(options, CONFIG.pool("fast"), "main", limits.MOST_RANKS + 1)


@capped
def test_the_worst_globs_cope_with_the_deepest_path():
    globs = [f"{'a/**/' * 100}{number}/*" for number in range(8)]
    options = admission.admit({"pool": "fast", "ignore": ",".join(globs)}, CONFIG, None)
    assert not Globs(options.ignore).covers("/".join("a" * 2048))


@capped
def test_host_lists_are_limited():
    assert len(hostlist.expand(f"n[1-{limits.MOST_HOSTS}]")) == limits.MOST_HOSTS
    for text in ("n[1-9999999999]", "n" + "[0-9]" * 30, f"n[1-{limits.MOST_HOSTS}],m"):
        with pytest.raises(Refused, match="more than 200,000"):
            hostlist.expand(text)
    with pytest.raises(Refused, match="more than 255 characters"):
        hostlist.expand("n" * 100_000 + "[1-99999]")


@capped
def test_a_long_node_list_reaches_the_service_whole(monkeypatch):
    nodes, sent = tuple(f"node{number}" for number in range(1, 20_000, 2)), {}
    variables = dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOB_UID", "SLURM_JOB_GID"), "1")
    monkeypatch.setattr(os, "environ", variables | {"SLURM_JOB_NODELIST": ",".join(nodes)})
    monkeypatch.setattr(hooks, "request", lambda *_, environment: sent.update(environment))
    hooks._start("nowhere", "Prolog", "scontrol")
    assert HookEnvironment(sent).nodes == nodes


@capped
def test_aliases_cannot_blow_up_a_configuration():
    lines = ["a0: &a0 {host: a}", *(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}" for n in range(60)), "<<: *a60"]
    with pytest.raises(Refused, match="more than 100,000 values"):
        document.read("\n".join(lines).encode(), Config)


@capped
def test_files_that_include_each_other_are_read_once(tmp_path):
    for number in range(20):
        (tmp_path / f"{number}.conf").write_text("include *.conf\n")
    assert slurm_files.plugstack({"plugstackconfig": [str(tmp_path / "0.conf")]}) == ""


@capped
def test_a_request_that_is_too_large_is_told_so(tmp_path, monkeypatch):
    monkeypatch.setattr(places, "AGENT_SOCKET", tmp_path / "s")
    monkeypatch.setattr(checkpoint_pool, "AGENT_SOCKET", str(tmp_path / "s"))
    monkeypatch.setenv("CHECKPOINT_DIR", "/a")

    async def main():
        async with await server.listen_locally(tmp_path / "s", server.Routes().answer):
            for size in (limits.LONGEST_LOCAL_REQUEST, 20 << 20):
                with pytest.raises(Failure, match="the request is too large"):
                    await asyncio.to_thread(checkpoint_pool.save, "x" * size)
                with pytest.raises(Refused, match="the request is too large"):
                    await asyncio.to_thread(local.ask, Fetch(Ref("a"), bytes(size)))

    asyncio.run(main())


@pytest.mark.parametrize("length", [8, 255], ids=["names", "bytes"])
@capped
def test_an_endless_directory_is_refused_before_any_file_is_looked_at(tmp_path, monkeypatch, length):
    names = (SimpleNamespace(name=str(number).zfill(length)) for number in count())
    monkeypatch.setattr(os, "scandir", lambda _: nullcontext(names))
    with pytest.raises(Refused, match="limit of 2,000,000 names or 256 MiB of paths"):
        checksums.scan(tmp_path)


@capped
def test_the_targets_of_links_count_as_paths(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MOST_PATH_BYTES", 1000)
    (tmp_path / "link").symlink_to("x" * 1000)
    with pytest.raises(Refused, match="of paths"):
        checksums.scan(tmp_path)


@capped
def test_a_tangled_archive_with_many_names_passes(tmp_path):
    def end(size=0, comment=0):
        return b"PK\5\6" + struct.pack("<8xIIH", size, 0, comment)

    # Each of the last records ends the file, and leads into one long chain of archives.
    content = b"PK\3\4" + end() * 999
    content += b"".join(end(22 * number, 22 * (2899 - number)) for number in range(2900))
    (tmp_path / "a.pt").write_bytes(content)
    names = (Entry(b"a.pt", "file", 0o600, len(content), linked=True),) * 100_000
    assert formats.truncated(tmp_path, Manifest(names), lambda _: False) is None


def checkpoint(number, **fields):
    return Checkpoint(
        series="k1",
        number=number,
        epoch=1,
        time=5,
        reason="save",
        volumes=(f"c{number}",),
        stores=(("store1",),),
        **fields,
    )


@capped
def test_a_full_series_refuses_a_save_and_keeps_what_it_has(tmp_path):
    catalogue = Catalogue(tmp_path / "catalogue.db", "store1")
    snapshots = Snapshots(SimpleNamespace(catalogue=catalogue), None, None)
    with catalogue.together():
        catalogue.put(SERIES)
        for number in range(1, limits.MOST_CHECKPOINTS):
            catalogue.add(checkpoint(number, state="good"))
    asyncio.run(snapshots._keep_pace(SERIES))
    catalogue.add(checkpoint(limits.MOST_CHECKPOINTS, state="good"))
    with pytest.raises(Refused, match="at most 5000 checkpoints: free some"):
        asyncio.run(snapshots._keep_pace(SERIES))
    assert len(catalogue.checkpoints("k1")) == limits.MOST_CHECKPOINTS


class Folders:
    """A store whose volumes are folders."""

    name, config, locks = "store1", CONFIG, tasks.Locks()

    def __init__(self, folder):
        self.folder, self.catalogue, self.itself = (
            folder,
            Catalogue(folder / "catalogue.db", "store1"),
            Itself("store1"),
        )
        self.itself.answer = server.Routes(inspection.Inspection(self)).answer
        self.pool = self.volumes = self.outlook = lambda _: self
        self.store, self.source, self.is_up = lambda _: self.itself, lambda stores, *_: stores[0], bool
        self.stranded = self.wake = lambda *_: ""
        self.lease = lambda *_: nullcontext()

    @asynccontextmanager
    async def opened(self, volume, replay):
        yield self.folder / volume

    async def require_working(self):
        pass


@pytest.mark.parametrize("has_older", [True, False])
@capped
def test_a_checkpoint_past_a_limit_is_kept_and_its_job_never_starts_empty(tmp_path, monkeypatch, has_older):
    monkeypatch.setattr(inspection, "MANIFESTS", tmp_path / "manifests")
    for name in ("manifests", "c1", "c2"):
        (tmp_path / name).mkdir()
    os.chdir(tmp_path / "c2")
    for name in ["d" * 250] * 17:
        os.mkdir(name)
        os.chdir(name)
    store = Folders(tmp_path)
    store.catalogue.put(SERIES)
    for number in (1, 2) if has_older else (2,):
        store.catalogue.add(checkpoint(number))

    with nullcontext() if has_older else pytest.raises(Refused, match=r"no checkpoint of 812 passes.*4096 bytes"):
        assert asyncio.run(Checks(store).resume_point(SERIES)).number == 1
    assert "limit of 4096 bytes" in store.catalogue.events("k1")[-1].text
    assert store.catalogue.events("k1")[-1].audience == "owner"
    later = [*store.catalogue.checkpoints("k1"), *(checkpoint(number, state="good") for number in (3, 4))]
    assert 2 not in [each.number for each in retention.surplus(SERIES, later)]
