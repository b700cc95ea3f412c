"""Fast detection marks no healthy node down."""

import pytest
from driver import until

WORKING = 'first || { echo "found $(cat state)"; exit; }; echo 1 > state; sckpt save; echo ready; await go'


def verdicts(cluster):
    """Each time that the controller looks into a silent node, it logs what it made of it."""
    return cluster.sh("head", "journalctl -I -o cat -u sckpt-controller")


class TestFalseAlarms:
    @pytest.fixture(scope="class")
    @classmethod
    def job(cls, shared_cluster):
        job = shared_cluster.submit(WORKING, "--nodelist=n1")
        job.says("ready")
        until(lambda: "checkpoint-pool=" in job.field("admin_comment"), "the controller to know the run")
        return job

    @pytest.fixture
    def verdict(self, shared_cluster, job):
        before = len(verdicts(shared_cluster))

        def wait_for(text):
            until(lambda: text in verdicts(shared_cluster)[before:], lambda: f"{text!r} in {verdicts(shared_cluster)}")

        yield wait_for
        for host in shared_cluster.lab.status():
            for net in host.cut:
                shared_cluster.lab.mend(host.host, net)
        wait_for("n1 is heard again")
        assert not shared_cluster.node_states()["n1"].startswith("down")
        assert (job.state, job.field("RestartCnt")) == ("RUNNING", "0")

    def test_a_stopped_agent_with_both_fabrics_cut(self, shared_cluster, verdict):
        shared_cluster.sh("n1", "systemctl stop sckpt-agent")
        for net in "ab":
            shared_cluster.lab.cut("n1", net)
        verdict("its slurmd's host answers")
        shared_cluster.sh("n1", "systemctl start sckpt-agent")

    def test_a_cut_management_network(self, shared_cluster, verdict):
        until(lambda: shared_cluster.sh("n1", "cat /sys/class/nvme/*/state").split() == ["live"] * 2, "both paths")
        shared_cluster.lab.cut("n1", "mgmt")
        verdict("a fabric path is alive")

    def test_a_cut_off_controller(self, shared_cluster, verdict):
        shared_cluster.lab.cut("head", "mgmt")
        verdict("cannot reach store1")

    def test_a_store_that_is_out_of_reach(self, shared_cluster, verdict):
        for net in ("a", "b", "mgmt"):
            shared_cluster.lab.cut("store1", net)
        shared_cluster.lab.cut("n1", "mgmt")
        verdict("cannot reach store1")
        shared_cluster.lab.mend("n1", "mgmt")
        verdict("n1 is heard again")

    def test_a_cpu_so_busy_that_no_daemon_runs(self, shared_cluster, verdict):
        hog = "echo -1 > /proc/sys/kernel/sched_rt_runtime_us; chrt -f 99 timeout 15 chrt -f 50 sh -c 'while :; do :; done'"
        daemons = "systemctl kill --kill-whom=main --signal={} slurmd sckpt-agent"
        shared_cluster.run("n1", f"{daemons.format('STOP')}; {hog}; echo 950000 > /proc/sys/kernel/sched_rt_runtime_us")
        verdict("its slurmd's host answers")
        shared_cluster.sh("n1", daemons.format("CONT"))


def test_it_stands_back_when_many_nodes_fall_silent(cluster, lab):
    cluster.configure(["head"], fast_detection={"enabled": True, "max_nodes": 2})
    job = cluster.submit(WORKING, "--nodelist=n1")
    job.says("ready")
    for node in ("n1", "n2", "n3"):
        for net in ("mgmt", "a", "b"):
            lab.cut(node, net)
    until(lambda: "many nodes are silent at once" in verdicts(cluster), lambda: verdicts(cluster))
    assert job.state == "RUNNING"
    assert not any(state.startswith("down") for state in cluster.node_states().values())
