"""What the lab offers to other tests: rate limits, spare disks and tools."""

import pytest

from checkpoint_pool.errors import Refused
from checkpoint_pool.lab.guest import DATA_DISKS

MEGABITS = 20
SERVE = """
import socket
server = socket.create_server(("", 5201))
for _ in range(2):
    with server.accept()[0] as peer:
        peer.sendall(bytes(10_000_000))
"""
FETCH = """
import socket, sys, time
while (peer := socket.socket()).connect_ex((sys.argv[1], 5201)):
    time.sleep(0.1)
start = time.monotonic()
print(len(peer.makefile("rb").read()) * 8e-6 / (time.monotonic() - start))
"""


@pytest.mark.parametrize(("sender", "address", "receiver"), [("n1", "192.0.2.21", "n2"), ("n2", "192.0.2.22", "n1")])
def test_a_limit_holds_in_each_direction_until_it_is_lifted(cluster, lab, sender, address, receiver):
    def megabits():
        return float(lab.run(receiver, ["python3", "-c", FETCH, address], timeout=60).stdout)

    lab.run(sender, ["systemd-run", "--collect", "python3", "-c", SERVE])
    lab.limit("n1", "a", 5)
    lab.limit("n1", "a", MEGABITS)
    limited = megabits()
    if sender == "n1":
        lab.limit("n1", "a", None)
    else:
        lab.up()
    free = megabits()
    print(f"{limited:.1f} Mbit/s with the limit, {free:.0f} without")
    assert MEGABITS / 2 < limited < MEGABITS * 1.1
    assert free > MEGABITS * 2


def test_a_limit_is_positive(lab):
    with pytest.raises(Refused, match="cut the link"):
        lab.limit("n1", "a", 0)


def test_stores_have_two_disks_and_tools_but_no_ssh_service(cluster):
    assert cluster.sh("store2", f"blockdev --getsize64 {' '.join(DATA_DISKS)}").split() == [str(64 << 30)] * 2
    cluster.sh("store2", "type rsync restic ssh sshd && python3 -c 'import ensurepip'")
    assert cluster.sh("store2", "find /etc/ssh -name 'ssh_host_*'; ss -Htln sport = 22") == ""


def test_an_emulated_kernel_avoids_cmpxchg16b_and_programs_keep_it(cluster):
    emulated = cluster.sh("n1", "systemd-detect-virt").strip() == "qemu"
    assert ("cx16" not in cluster.sh("n1", "cat /proc/cpuinfo").split()) == emulated
    assert "x86-64-v2 (supported" in cluster.sh("n1", "/lib64/ld-linux-x86-64.so.2 --help")
