"""A pool that can be filled in a moment, and that lasts through a power cut."""

from contextlib import contextmanager

from driver import HOSTS, until


@contextmanager
def small_pool(cluster):
    """Pool `small`: 300 MiB on store2, in what its volume group has to spare."""
    terms = {"stores": ["store2"], "size": "2G", "thin_pool": "sckpt-safe/small", "grow": False, "overcommit": 2000}
    cluster.sh("store2", "lvcreate -qy -T -L 300M --poolmetadatasize 8M -Zy --errorwhenfull y sckpt-safe/small")
    try:
        cluster.configure(HOSTS, pools={"small": terms})
        until(lambda: all(each["state"] == "up" for each in cluster.json("pools")), "the pools")
        yield
    finally:
        cluster.sh("store2", "systemctl start sckpt-store")
        cluster.sh("head", "squeue -h -o %F | sort -u | xargs -r scancel")

        def ours():
            return [each for each in cluster.json("list", "--deleted", user="root") if each["pool"] == "small"]

        until(lambda: all(each["state"] != "active" for each in ours()), ours)
        for each in ours():
            cluster.sckpt("rm", "--now", each["job"], user="root")
        until(lambda: "job" not in cluster.sh("store2", "lvs -S pool_lv=small"), "its volumes to go")
        cluster.sh("store2", "lvremove -qy -S pool_lv=small; lvremove -qy -S 'lv_name=~^small'")


def fill(cluster):
    """As a volume of the site's own would, in a pool that it shares."""
    cluster.sh("store2", "lvcreate -qy -T -V 1G -n filler sckpt-safe/small")
    assert cluster.run("store2", "dd if=/dev/zero of=/dev/sckpt-safe/filler bs=4M oflag=direct").returncode
