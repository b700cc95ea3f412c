"""What doctor makes of facts, and how it reads them from files."""

import pytest
from msgspec.structs import replace

from checkpoint_pool.adapters import interfaces, slurm_files
from checkpoint_pool.adapters.plugin import PLUGIN
from checkpoint_pool.config import Acceptance, Alternate, Config, Pool, Store
from checkpoint_pool.errors import Refused
from checkpoint_pool.model import document
from checkpoint_pool.model.checkup import Facts, Finding, Hook, Nfs, Way
from checkpoint_pool.model.load import Load
from checkpoint_pool.model.slurm import Node
from checkpoint_pool.model.units import GIB, TIB
from checkpoint_pool.rules import cluster_findings, host_findings
from checkpoint_pool.rules.acceptance import Speed, shortfalls

POOL = Pool(("s",), partitions=("main",), alternates={"main": (Alternate("spare"),)})
CONFIG = Config(("head",), {"s": Store({"a": "192.0.2.11"})}, {"fast": POOL})
WELL = Facts(host="n1", role="node", release="1", running="x", written="x")
SLURM = {"prologflags": ["Alloc,Contain,DeferBatch"], "unkillablesteptimeout": ["60 sec"], "jobrequeue": ["1"]}


def way(**fields):
    return {"ways": (replace(Way(store="s", fabric="a", address="192.0.2.11", mtu=9000, far_mtu=9000), **fields),)}


def hooks(key, *lines):
    return {"hooks": tuple(Hook(key, *each) for each in lines)}


def assert_only(found, words):
    said = [f"{each.check}: {each.problem}. {each.fix}" for each in found]
    assert len(said) == bool(words) and all(words in each for each in said), said


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, ""),
        ({"release": "2"}, "the release is 2, and head has 1"),
        ({"replaced": True}, "the package has changed"),
        ({"written": "y", "running": "y"}, "differs from that on head"),
        ({"running": "y"}, "systemctl reload"),
        ({"written": "", "unreadable": "line 3: a tab"}, "line 3: a tab"),
        ({"missing_modules": ("nvme-tcp",)}, "nvme-tcp cannot be loaded"),
        ({"missing_programs": ("exportfs",)}, "nfs-utils"),
        ({"multipath_off": True}, "nvme_core.multipath=Y"),
        ({"shim": "it is stale"}, "sckpt install node"),
        ({"plugstack": "optional"}, ""),
        ({"plugstack": "required"}, "`optional`"),
        ({"plugstack": ""}, "does not list"),
        ({"unassigned": ("192.0.2.11",)}, "does not have its fabric address"),
        ({"without_rdma": ("192.0.2.11",)}, "no RDMA device"),
        ({"nfs": Nfs(("+3", "+4", "+4.1"), ("/",))}, ""),
        ({"nfs": Nfs(("+3", "+4", "-4.0", "+4.1"))}, "4.0 off"),
        ({"nfs": Nfs((), ("/srv",))}, "/srv with fsid=0"),
        (hooks("Prolog", ("/ours", True, True), ("/site", True, False)), ""),
        (hooks("Prolog", ("/ours", True, True), ("/site", False, False)), "Prolog=/site matches no program"),
        (hooks("Epilog", ("", False, False)), "no Epilog runs"),
        (hooks("PrologSlurmctld", ("/ours", True, True), ("/site", True, False)), "/site is not chained"),
        (way(), ""),
        (way(fault="route"), "no route to s on fabric a"),
        (way(fault="rdma"), "no RDMA device"),
        (way(fault="silent"), "does not answer on port 7471"),
        (way(fault="filtered"), "port 4420"),
        (way(fault="frames"), "those of 9000 bytes do not"),
        (way(mtu=1500), "is 1500, and the store's is 9000"),
    ],
)
def test_a_host(changes, words):
    assert_only(host_findings.of_host(replace(WELL, **changes), replace(WELL, host="head"), CONFIG), words)


@pytest.mark.parametrize(
    ("changes", "partitions", "words"),
    [
        ({}, "main spare", ""),
        ({}, "main", "the partition spare"),
        ({"prologflags": ["X11,Alloc"]}, "main spare", "PrologFlags=X11,Alloc,DeferBatch"),
        ({"unkillablesteptimeout": ["20 sec"]}, "main spare", "UnkillableStepTimeout=60"),
        ({"jobrequeue": ["0"]}, "main spare", "JobRequeue=1"),
    ],
)
def test_slurm(changes, partitions, words):
    assert_only(cluster_findings.of_slurm(SLURM | changes, partitions.split(), CONFIG), words)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, ""),
        ({"problem": "s has no thin pool", "data": 1}, "no thin pool"),
        ({"paused": True}, "sckpt pool resume fast"),
        ({"draining": True}, "sckpt pool resume fast s"),
        ({"data": 0.75}, "vgextend sckpt-fast"),
        ({"metadata": 0.75}, "--poolmetadatasize"),
        ({"volumes": 99, "promised": 99 * TIB}, ""),
        ({"volumes": 100, "promised": 100 * TIB}, "overcommitted 100.0 times"),
    ],
)
def test_a_pool(changes, words):
    assert_only(cluster_findings.of_share("fast", "s", Load(capacity=TIB, **changes), CONFIG), words)


@pytest.mark.parametrize(
    ("theirs", "words"), [(90, ""), (115, ""), (130, ""), (89, "11 s behind"), (180, "60 s ahead")]
)
def test_a_slow_answer_is_no_wrong_clock(theirs, words):
    assert_only(cluster_findings.of_clock("n1", "head", 100, theirs, 120, 10), words)


@pytest.mark.parametrize(
    ("partition", "state", "expected"),
    [
        ("main", "idle", True),
        ("spare", "drained", True),
        ("other", "idle", False),
        ("main", "idle~", False),
        ("main", "down*", False),
    ],
)
def test_which_nodes_need_an_agent(partition, state, expected):
    node = Node(name="n1", partitions=(partition,), state=state)
    assert bool(cluster_findings.pools_of(node, CONFIG) and cluster_findings.is_expected(node)) == expected


def test_what_hosts_have_in_common_is_said_once():
    found = [Finding("shim", "stale", "build", (host,)) for host in ("n2", "n1", "n2")]
    assert cluster_findings.merged(found) == [Finding("shim", "stale", "build", ("n1", "n2"))]


@pytest.mark.parametrize(
    ("text", "failed"),
    [
        ("{}", []),
        ("{write: 1G/s, read: 2G, p50: 200us, p99: 2 ms}", []),
        ("{write: 1.5G, read: 2G}", ["write"]),
        ("{read: 3G, p50: 150us, p99: 0.0015s}", ["read", "p50", "p99"]),
    ],
)
def test_thresholds(text, failed):
    found = shortfalls(Speed(GIB, 2 * GIB, 0.0002, 0.001, 0.0001, 0.002), document.read(text.encode(), Acceptance))
    assert [each.partition("acceptance.")[2].split()[0] for each in found] == failed


@pytest.mark.parametrize("latency", ["2", "0ms", "fast", "-1ms", "2m"])
def test_a_latency_needs_its_unit(latency):
    with pytest.raises(Refused, match=r"line 1: p99: .* such as 500us"):
        document.read(f"p99: {latency}".encode(), Acceptance)


@pytest.mark.parametrize(
    ("value", "exists", "runs_ours"),
    [
        ("prolog", True, True),
        ("chain", True, True),
        ("sit[e+]", True, True),
        ("site", True, False),
        ("gone", False, False),
    ],
)
def test_a_hook_is_found_behind_chains_and_stubs(tmp_path, value, exists, runs_ours):
    ours = tmp_path / "prolog"
    texts = {"prolog": "", "chain": f'OURS = "{ours}"', "sit+": f"{ours} ;;", "site": f"# {ours}\n{ours}-slurmctld"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    [hook] = slurm_files.hooks("Prolog", {"prolog": [f"{tmp_path}/{value}"]}, tmp_path)
    assert (hook.exists, hook.runs_ours) == (exists, runs_ours)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (f"optional {PLUGIN}", "optional"),
        (f"#optional {PLUGIN}", ""),
        ("include d/*", "required"),
        ("include plugstack.conf", ""),
    ],
)
def test_plugstack(tmp_path, monkeypatch, text, kind):
    (tmp_path / "d").mkdir()
    for name, content in {"slurm.conf": "", "plugstack.conf": text, "d/ours": f"required {PLUGIN}"}.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    assert slurm_files.plugstack({}) == kind


def test_interfaces():
    assert interfaces.by_address()["127.0.0.1"] == "lo"
    assert interfaces.mtu_towards("127.0.0.1") >= 1500
