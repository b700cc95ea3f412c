"""`sckpt status`, the metrics, the alert command and the journal."""

import re

import pytest
from driver import until

PORT = 7472
HEARD = "/run/checkpoint-pool/test-alerts"
SCRAPE = f"exec 3<>/dev/tcp/127.0.0.1/{PORT} && printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' >&3 && cat <&3"


@pytest.mark.story
def test_an_administrator_watches_a_job_lose_a_path(cluster, lab, request):
    def scrape():
        return cluster.run("head", SCRAPE).stdout.decode()

    def reaches(metric, least=1):
        def value():
            found = re.search(rf"(?m)^sckpt_{re.escape(metric)} (\S+)", scrape())
            return float(found[1]) if found else 0

        until(lambda: value() >= least, lambda: f"{metric} in:\n{scrape()}")

    def heard(line):
        until(lambda: line in cluster.run("head", f"cat {HEARD}").stdout.decode(), f"the alert command to hear {line}")

    request.addfinalizer(lambda: cluster.run("head", f"rm -f {HEARD}"))
    command = f"sh -c 'echo $ALERT_NAME $ALERT_STATE $ALERT_POOL >> {HEARD}'"
    cluster.configure(["head"], metrics_port=PORT, alert_command=command, alert_checkpoint_age="1s")
    reaches("agents_connected", 5)
    job = cluster.submit("echo 1 > state; sckpt save; echo saved; await go", "--nodelist=n1")
    job.says("saved")
    reaches('paths_live{fabric="b",store="store1"}')
    lab.cut("n1", "b")

    for metric in (
        'path_losses_total{fabric="b",store="store1"}',
        'paths_down{fabric="b",store="store1"}',
        'operation_seconds_count{operation="start",pool="fast"}',
        'operation_seconds_count{operation="save",pool="fast"}',
        'link_received_bytes_total{fabric="a",store="store1"}',
        'pool_size_bytes{pool="safe",store="store2"}',
    ):
        reaches(metric)
    heard("SckptCheckpointOld firing fast")
    [own] = cluster.json("status")["jobs"]
    assert (own["job"], own["paths_down"]) == (job.id, ["n1>store1/b"])
    others = cluster.json("status", user="user2")
    assert (others["jobs"], others["pools"][0]["running"] + others["pools"][1]["running"]) == ([], 1)
    screen = cluster.sh("head", "sckpt status")
    assert "SckptCheckpointOld" in screen and "n1>store1/b" in screen and len(screen.splitlines()) <= 24

    lab.mend("n1", "b")
    job.go()
    job.ends()
    heard("SckptCheckpointOld resolved fast")
    for host, service in (("n1", "agent"), ("store1", "store")):
        fields = f"SCKPT_JOB={job.id} SCKPT_SERIES={own['series']} SYSLOG_IDENTIFIER=sckpt-{service}"
        assert f"job {job.id}" in cluster.sh(host, f"journalctl -q -o cat {fields}")

    cluster.sh("head", "sckpt pool pause fast")
    try:
        held = cluster.submit("true")
        held.held("paused")
        entries = f"journalctl -q -o cat -u sckpt-controller SCKPT_JOB={held.id}"
        until(lambda: f"job {held.id} held" in cluster.sh("head", entries), "the controller's entry")
        cluster.sh("head", f"scancel {held.id}")
    finally:
        cluster.sh("head", "sckpt pool resume fast")
