"""A pool that can be filled in a moment, and that lasts through a power cut."""

from contextlib import contextmanager

from driver import HOSTS, until
from test_capacity import SMALL, dismantle

DISK = "/dev/vdb"
"""store2 has no use for it, since it does not serve pool `fast`."""


@contextmanager
def small_pool(cluster):
    cluster.configure(HOSTS, pools={"small": SMALL | {"grow": False, "overcommit": 2000}})
    try:
        cluster.sh("store2", f"vgs sckpt-small || sckpt pool create small {DISK} --size 300M")
        until(lambda: all(each["state"] == "up" for each in cluster.json("pools")), "the pools")
        yield
    finally:
        cluster.lab.boot("store2", "head")
        dismantle(cluster, "sckpt-small")
        cluster.run("store2", f"pvremove {DISK}")


def fill(cluster):
    """As a volume of the site's own would, in a pool that it shares."""
    cluster.sh("store2", "lvcreate -qy -T -V 1G -n filler sckpt-small/pool")
    assert cluster.run("store2", "dd if=/dev/zero of=/dev/sckpt-small/filler bs=4M oflag=direct").returncode
