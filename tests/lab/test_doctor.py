"""`sckpt doctor`"""

import json
from contextlib import ExitStack

import pytest
from driver import HOSTS, until

BUILT_FOR = "/usr/local/lib/checkpoint-pool/checkpoint_pool.slurm"
EPILOG = "/usr/local/lib/checkpoint-pool/hooks/epilog"
SHIFT_CLOCK = "python3 -c 'import time; time.clock_settime(time.CLOCK_REALTIME, time.time() + {})'"
FIO = "--fio --pool fast --user user2 --size 4M"


def doctor(cluster, host, options=""):
    done = cluster.run(host, f"sckpt doctor --json {options}", timeout=300)
    assert done.stdout, done.stderr.decode()
    report = json.loads(done.stdout)
    assert done.returncode == (1 if report["findings"] else 0)
    return report


def has(report, check, host, words):
    return any(
        each["check"] == check and words in each["problem"] and host in (None, *each["hosts"]) and each["fix"]
        for each in report["findings"]
    )


def await_agents(cluster):
    def connected():
        done = cluster.run("head", "sckpt status --json")
        return done.returncode == 0 and json.loads(done.stdout)["agents"] == 5

    until(connected, "every agent to be connected")


@pytest.mark.story
def test_a_healthy_cluster_has_no_findings(cluster):
    await_agents(cluster)
    assert doctor(cluster, "store1") == {"ok": True, "hosts": sorted(HOSTS), "findings": []}
    assert "needs root" in cluster.refusal("sckpt doctor")


def test_each_planted_mistake_is_named(cluster, lab):
    """The fixture restores the configuration, Slurm's settings, the cut and the stopped agent."""
    lab.configure_slurm(["UnkillableStepTimeout=55", "JobRequeue=0"])
    cluster.configure(["head"], pool={"alternates": {"main": ["nowhere"]}})
    await_agents(cluster)
    with ExitStack() as undoing:

        def plant(host, mistake, remedy):
            cluster.sh(host, mistake)
            undoing.callback(cluster.sh, host, remedy)

        def hide(host, path):
            plant(host, f"mv {path} {path}.hidden", f"mv {path}.hidden {path}")

        hide("n1", "/etc/slurm/plugstack.conf")
        hide("n1", "/usr/sbin/exportfs")
        plant("n2", f"chmod -x {EPILOG}", f"chmod +x {EPILOG}")
        plant("n3", f"cp -p {BUILT_FOR} /run/built; printf 20.11 > {BUILT_FOR}", f"mv /run/built {BUILT_FOR}")
        plant("n3", SHIFT_CLOCK.format(60), SHIFT_CLOCK.format(-60))
        for host in ("n2", "store2"):
            plant(host, "ip link set fabric-b mtu 9000", "ip link set fabric-b mtu 1500")
        plant("head", "sckpt pool pause fast", "sckpt pool resume fast")
        lab.cut("n1", "a")
        cluster.sh("n4", "systemctl stop sckpt-agent")

        report = doctor(cluster, "n4")

    expected = [
        ("slurm", None, "UnkillableStepTimeout is 55 s"),
        ("slurm", None, "JobRequeue is off"),
        ("partitions", None, "the partition nowhere"),
        ("configuration", "store1", "differs from that on head"),
        ("plugstack", "n1", "does not list"),
        ("nfs", "n1", "exportfs is missing"),
        ("hooks", "n2", f"Epilog={EPILOG} matches no program"),
        ("shim", "n3", "built for Slurm 20.11"),
        ("clock", "n3", "ahead of"),
        ("mtu", "n2", "small frames reach store2 on fabric b"),
        ("mtu", "n3", "is 1500, and the store's is 9000"),
        ("pool", "store1", "pool fast is paused"),
        ("path", "n1", "store1 on fabric a"),
        ("agent", "n4", "is not connected"),
        ("service", "n4", "sckpt-agent is not running"),
    ]
    assert [each for each in expected if not has(report, *each)] == [], json.dumps(report, indent=1)


def test_without_a_controller_a_node_still_finds_its_own_faults(cluster, lab):
    cluster.sh("head", "systemctl stop sckpt-controller")
    lab.cut("n1", "b")
    report = doctor(cluster, "n1")
    assert has(report, "controller", "head", "cannot reach the controller"), report
    assert has(report, "path", "n1", "store1 on fabric b"), report


def test_fio_passes_and_fails_by_the_thresholds(cluster):
    # Only the host that runs the command reads them.
    cluster.configure(["n4"], acceptance={"write": "64K", "read": "64K", "p50": "10s", "p99": "30s"})
    passed = doctor(cluster, "n4", FIO)
    assert passed["ok"], passed
    [result] = passed["measurements"]
    assert 0 < result["speed"]["write_p50"] <= result["speed"]["write_p99"]
    assert (result["store"], result["node"] in ("n1", "n2")) == ("store1", True)
    assert "you have no series" in cluster.refusal(f"sckpt list {result['job']}", "user2")

    cluster.configure(["n4"], acceptance={"write": "1T", "read": "64K", "p99": "1us"})
    failed = doctor(cluster, "n4", FIO)
    assert len(failed["findings"]) == 2, failed
    assert has(failed, "fio", "store1", "acceptance.write") and has(failed, "fio", "store1", "acceptance.p99")
