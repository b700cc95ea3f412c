import shutil
from pathlib import Path

import pytest
from conftest import cluster, lab, shared_cluster  # noqa: F401 (tests/lab/conftest.py)
from driver import NODES, Cluster, together

from checkpoint_pool.lab import debian

from . import software

HOSTS = ["head", *NODES]

# Each host takes a copy, because a loop device would read its file from /home one page at a time.
_MOUNT = f"""set -e
dd if=/home/apps/disk of=/var/tmp/apps.disk bs=4M status=none
mkdir -p {software.PREFIX}
modprobe loop
mount -t ext4 -o loop,ro /var/tmp/apps.disk {software.PREFIX}
install /home/apps/stall.so {software.STALL}
"""
_REMOVE = f"""set -e
if mountpoint -q {software.PREFIX}; then umount --lazy {software.PREFIX}; fi
rm -df {software.PREFIX} {software.STALL} /var/tmp/apps.disk
"""


@pytest.fixture(scope="session")
def applications(lab):  # noqa: F811
    """Mounts the applications on the login node and the compute nodes."""
    image = software.image(debian.bootstrap(print), print)
    guests, staging = Cluster(lab), lab.home / "apps"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        try:
            (staging / "disk").hardlink_to(image)
        except OSError:
            shutil.copy(image, staging / "disk")
        source = Path(__file__).with_name("stall.c").read_bytes()
        guests.sh("head", "gcc -shared -fPIC -o /home/apps/stall.so -x c -", input=source)
        together(lambda host: guests.sh(host, _REMOVE + _MOUNT, timeout=900), HOSTS)
        yield
    finally:
        shutil.rmtree(staging)
        together(lambda host: guests.sh(host, _REMOVE), HOSTS)
