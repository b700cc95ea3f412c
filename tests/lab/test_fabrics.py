"""The main story over other fabrics than NVMe/TCP on IPv4."""

import yaml
from driver import HOSTS, NODES, together

from checkpoint_pool.lab import installation

STORY = """
first || { srun --ntasks-per-node=1 bash -c 'echo "found $(sha256sum < $CHECKPOINT_DIR/model)"'; await end; exit; }
echo "wrote $(head -c 4M /dev/urandom | tee model | sha256sum)"; sckpt save; await never
"""


def with_store1(cluster, **keys):
    stores = yaml.safe_load(installation.configuration())["stores"]
    cluster.configure(HOSTS, stores=stores | {"store1": stores["store1"] | keys})


def survives(cluster, job, nodes):
    job.has(1)
    cluster.lab.kill("n1")
    job.says("found", nodes)
    assert job.output.count(f"found {job.output.split('wrote ')[1][:64]}") == nodes


def test_the_main_story_over_rdma(cluster):
    hosts = ["store1", "n1", "n3"]
    add = "modprobe rdma_rxe; for net in a b; do rdma link add rxe-$net type rxe netdev fabric-$net; done"
    together(lambda host: cluster.sh(host, add), hosts)
    try:
        with_store1(cluster, transport="rdma")
        job = cluster.submit(STORY, "--exclude=n2,n4")
        survives(cluster, job, 1)
        assert cluster.sh("n3", "cat /sys/class/nvme/*/{transport,state}").split() == ["rdma", "rdma", "live", "live"]
        job.go("end")
        job.ends()
    finally:
        together(lambda host: cluster.run(host, "rdma link delete rxe-a; rdma link delete rxe-b"), ["store1", "n3"])


def test_the_main_story_on_two_nodes_over_ipv6_beside_another_connection(cluster):
    numbers = {"store1": 11} | {node: 20 + int(node[1]) for node in NODES}

    def addresses(verb, host):
        flag = "nodad" if verb == "add" else ""
        return "; ".join(
            f"ip address {verb} 2001:db8:{net}::{numbers[host]}/64 dev fabric-{net} {flag}" for net in "ab"
        )

    # Somebody else's namespace, which the node's agent must neither change nor disconnect.
    theirs = """set -e; modprobe -a nvmet-tcp nvme-tcp; cd /sys/kernel/config/nvmet; truncate -s 16M /var/tmp/theirs
        mkdir -p subsystems/theirs/namespaces/1 ports/9; echo 1 > subsystems/theirs/attr_allow_any_host
        echo -n /var/tmp/theirs > subsystems/theirs/namespaces/1/device_path; echo 1 > subsystems/theirs/namespaces/1/enable
        echo tcp > ports/9/addr_trtype; echo ipv4 > ports/9/addr_adrfam; echo 127.0.0.1 > ports/9/addr_traddr
        echo 4431 > ports/9/addr_trsvcid; ln -s $PWD/subsystems/theirs ports/9/subsystems/; nvme connect -t tcp -a 127.0.0.1 -s 4431 -n theirs"""
    together(lambda host: cluster.sh(host, addresses("add", host)), numbers)
    try:
        cluster.sh("n3", theirs)
        with_store1(cluster, fabrics={net: f"2001:db8:{net}::11" for net in "ab"})
        job = cluster.submit(STORY, "--nodes=2")
        survives(cluster, job, 2)
        assert cluster.sh("n3", "cat /sys/class/nvme/*/address").count("traddr=2001:db8:") == 2
        assert "proto=tcp6" in cluster.sh("n4", "grep checkpoint-pool /proc/mounts")
        job.go("end")
        job.ends()
        assert cluster.sh(
            "n3", "cat /sys/class/nvme/*/{subsysnqn,state} /sys/class/nvme-subsystem/*/iopolicy"
        ).split() == ["theirs", "live", "numa"]
    finally:
        cluster.run(
            "n3",
            "nvme disconnect -n theirs; cd /sys/kernel/config/nvmet; rm ports/9/subsystems/*; rmdir ports/9 subsystems/theirs{/namespaces/1,}",
        )
        together(lambda host: cluster.run(host, addresses("delete", host)), set(numbers) - {"n1"})
