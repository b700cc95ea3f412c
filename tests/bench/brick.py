"""The shell Prolog and Epilog, with OpenStack's os-brick in the place of nvme-cli."""

import shutil
from contextlib import contextmanager

import by_hand

from checkpoint_pool.lab import cache, debian
from checkpoint_pool.lab.programs import call

REQUIREMENT = "os-brick==7.3.0"
FOLDER = "/opt/os-brick"

# It is root already, so it needs no privsep daemon. It has no option for a secret, so that is added to its command.
_SCRIPT = f"""
import sys
sys.path.insert(0, "{FOLDER}")
from os_brick import privileged
from os_brick.initiator.connectors import nvmeof
from oslo_concurrency import lockutils

class Connector(nvmeof.NVMeOFConnector):
    def run_nvme_cli(self, words, **options):
        secret = ["-I", "{by_hand.HOST[-36:]}", "-S", open("/run/by-hand-key").read().strip()]
        return super().run_nvme_cli([*words, *secret] if words[0] == "connect" else words, **options)

privileged.default.set_client_mode(False)
lockutils.set_defaults("/run/lock")
volume = dict(
    target_nqn="{by_hand.EXPORT}", vol_uuid="{by_hand.UUID}", host_nqn="{by_hand.HOST}",
    portals=[(address, 4430, "tcp") for address in {by_hand.ADDRESSES}],
)
connector = Connector(None, use_multipath=True)
connector.connect_volume(volume) if sys.argv[1] == "connect" else connector.disconnect_volume(volume, None)
"""
CONNECT = f"/usr/bin/python3 {FOLDER}/hook.py connect"
DETACH = f"umount {by_hand.DIRECTORY} && /usr/bin/python3 {FOLDER}/hook.py disconnect"


def _archive():
    stock = debian.bootstrap(print)

    def build(folder):
        root = folder / "root"
        stock.python(stock.pip, "install", "--only-binary=:all:", "--no-user", "--no-compile", f"-t{root}", REQUIREMENT)
        (root / "hook.py").write_text(_SCRIPT)
        stock.python(
            "-c", "import compileall, sys; compileall.compile_dir(sys.argv[1], ddir=sys.argv[2], quiet=2)", root, FOLDER
        )
        call("tar", "-cf", folder / "files.tar", "-C", root, ".")
        shutil.rmtree(root)

    inputs = {"recipe": (REQUIREMENT + _SCRIPT).encode(), "debian": stock.root.parent.name.encode()}
    return cache.built("os-brick", inputs, build) / "files.tar"


@contextmanager
def installed(cluster):
    """On n1's own disk, with its byte code."""
    staged = cluster.lab.home / "os-brick.tar"
    shutil.copy(_archive(), staged)
    try:
        cluster.sh("n1", f"mkdir -p {FOLDER}; tar -xb 2048 -f /home/{staged.name} -C {FOLDER}; sync", timeout=900)
        yield
    finally:
        staged.unlink()
        cluster.run("n1", f"rm -rf {FOLDER}")
