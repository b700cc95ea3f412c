"""`sckpt drill`"""

import json

DRILL = "sckpt drill --pool fast --user user2 --large 8M --small 200"


def test_a_drill_proves_recovery_and_touches_no_other_job(cluster):
    other = cluster.submit("echo ready; await never", "--nodelist=n1")
    other.says("ready")

    results = json.loads(cluster.sh("head", f"{DRILL} --json"))

    assert [(each["alternate"], each["workload"]["name"], each["verdict"]) for each in results] == [
        ("spare", "large", "ok"),
        ("spare", "small", "ok"),
    ]
    for each in results:
        assert each["node"] in ("n3", "n4")
        assert {len(probe["stages"]) for probe in each["probes"]} == {5}
        assert min(each["useful_cold"], each["useful_warm"]) >= each["restart"] > 0
        assert (each["cpus"], each["shared_store"]) == (16, "store1")
        assert "you have no series" in cluster.refusal(f"sckpt list {each['job']}", "user2")
    assert (other.state, other.field("RestartCnt")) == ("RUNNING", "0")


def test_a_drill_fails_and_names_the_stage_when_the_alternate_has_no_path(cluster, lab):
    for node in ("n3", "n4"):
        for net in "ab":
            lab.cut(node, net)
    done = cluster.run("head", DRILL)
    assert done.returncode == 1
    assert b"fast: main>spare: n3 failed at stage connect with store1" in done.stdout
    assert b"both partitions depend on store1" in done.stdout
    assert cluster.sh("head", "squeue -h") == ""
