"""Devices that come late or change their names, and paths that are missing or given up."""

from driver import until

RESUMING = 'first || { echo "found $(cat state)"; await go; exit; }; echo 1 > state; sckpt save; echo ready; '


def namespaces(cluster):
    lines = cluster.sh("n1", "grep -H . /sys/class/nvme-subsystem/*/nvme*n1/uuid").splitlines()
    return {line.split("/")[-2]: line.partition(":")[2] for line in lines}


def paths(cluster, node="n1"):
    return cluster.sh(node, "cat /sys/class/nvme/*/state 2>/dev/null; true").split()


def test_a_device_that_appears_after_the_connect_and_an_address_that_comes_late(cluster):
    address = "198.51.100.11/24 dev fabric-b"
    cluster.sh("store1", f"ip address delete {address}; systemctl restart sckpt-store")
    try:
        cluster.sh("n1", "systemctl kill --signal=STOP --kill-whom=main sckpt-agent")
        job = cluster.submit("echo ready; await go; echo 1 > state; sckpt save", "--nodelist=n1")
        enable = f"/sys/kernel/config/nvmet/ports/*/subsystems/*job{job.id}-*/namespaces/1/enable"
        until(
            lambda: cluster.run("store1", f"found=$(ls {enable}) && echo 0 | tee $found").returncode == 0, "the export"
        )
        cluster.sh("n1", "systemctl kill --signal=CONT --kill-whom=main sckpt-agent")
        until(lambda: paths(cluster) == ["live"], "one path")
        assert cluster.run("n1", "ls /dev/nvme*n1").returncode
        cluster.sh("store1", f"echo 1 | tee {enable}")
        job.says("ready")
    finally:
        cluster.sh("n1", "systemctl kill --signal=CONT --kill-whom=main sckpt-agent")
        cluster.sh("store1", f"ip address add {address}")
    until(lambda: paths(cluster) == ["live", "live"], "the second path")
    cluster.lab.cut("n1", "a")
    job.go()
    job.ends()
    assert job.field("RestartCnt") == "0"


def test_an_outage_outlasts_the_reconnect_limit_and_another_job_gets_the_devices_names(cluster, lab):
    """The agent sets no such limit, but a site's udev rule may."""
    job = cluster.submit(RESUMING + "await never", "--nodelist=n1")
    job.says("ready")
    [(name, uuid)] = namespaces(cluster).items()
    controller = f"/sys/class/nvme/{name.removesuffix('n1')}"
    before = cluster.sh("n1", f"cat {controller}/subsysnqn")
    limits = "/sys/class/nvme/*/ctrl_loss_tmo"
    assert cluster.sh("n1", f"cat {limits}").split() == ["off", "off"]
    cluster.sh("n1", f"systemctl stop sckpt-agent; echo 2 | tee {limits}")
    for net in "ab":
        lab.cut("n1", net)
    until(lambda: not paths(cluster), "the kernel to give up")
    for net in "ab":
        lab.mend("n1", net)
    cluster.sh("n1", "systemctl start sckpt-agent")
    until(lambda: cluster.json("status")["agents"] == 5, "the agent")
    other = cluster.submit("echo other > state; echo ready; await go; sckpt save", "--nodelist=n1", user="user2")
    other.says("ready")
    job.says("found 1")
    # A device is named after whichever of its controllers answers first, so only theirs are sure to be used again.
    assert before != cluster.sh("n1", f"cat {controller}/subsysnqn")
    assert uuid not in namespaces(cluster).values()
    job.go()
    job.ends()
    other.go()
    other.ends()
    assert other.field("RestartCnt") == "0"
    assert (cluster.read(job.id, "state"), cluster.read(other.id, "state", "user2")) == ("1\n", "other\n")


def test_cloned_nodes_that_share_a_host_id_are_told_apart(cluster):
    clone = """mkdir -p /etc/nvme; mount -t tmpfs clone /etc/nvme; id=11111111-2222-4333-8444-555555555555
        echo $id > /etc/nvme/hostid; echo nqn.2014-08.org.nvmexpress:uuid:$id > /etc/nvme/hostnqn
        systemctl restart sckpt-agent"""
    try:
        for node in ("n1", "n2"):
            cluster.sh(node, clone)
        jobs = [cluster.submit("echo ready; await go; hostname > state; sckpt save", f"-w{n}") for n in ("n1", "n2")]
        for job in jobs:
            job.says("ready")
        one, two = (set(cluster.sh(node, "cat /sys/class/nvme/*/host{id,nqn}").split()) for node in ("n1", "n2"))
        assert len(one) == len(two) == 2 and not one & two
        for job in jobs:
            job.go()
            job.ends()
        assert [cluster.read(job.id, "state") for job in jobs] == ["n1\n", "n2\n"]
    finally:
        for node in ("n1", "n2"):
            cluster.run(node, "umount /etc/nvme")


def test_a_node_lets_go_of_a_volume_whose_store_fell_silent_in_the_middle_of_a_freeze(cluster, lab):
    """The log is on the store and the metadata is not, so the freeze waits with the file system's lock held."""
    script = RESUMING + "await cut; mkdir new; sync -f .; echo $PWD; await never"
    job = cluster.submit(script, "--nodelist=n1", "--checkpoint-when=request")
    job.says("ready")
    job.go("cut")
    job.says("/run/checkpoint-pool/")
    for net in "ab":
        lab.cut("n1", net)
    directory = job.output.split()[-1]
    freezer = cluster.sh("n1", f"setsid fsfreeze --freeze {directory} >/dev/null 2>&1 & echo $!").strip()
    until(lambda: "xfs_ail_push" in cluster.sh("n1", f"cat /proc/{freezer}/stack"), "the freeze to wait", 20)
    # As the agent does when it gives the run up, which here would take minutes.
    cluster.sh("n1", "nvme disconnect-all", timeout=60)
    for net in "ab":
        lab.mend("n1", net)
    job.says("found 1")
    job.go()
    job.ends()
    assert cluster.run("n1", f"kill -0 {freezer}").returncode
