"""slurmdbd and its database, so that the lab has accounts and QOS."""

from checkpoint_pool.lab.guest import Guest
from checkpoint_pool.lab.topology import USERS
from checkpoint_pool.lab.waiting import until_clear

_SLURMDBD_CONF = b"""\
DbdHost=head
SlurmUser=slurm
LogFile=/var/log/slurm/slurmdbd.log
PidFile=/run/slurmdbd/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageUser=slurm
"""
# With MariaDB 11.8's client library, slurmdbd dies when it has to make the database itself.
_DATABASE = """
CREATE DATABASE IF NOT EXISTS slurm_acct_db;
GRANT ALL ON slurm_acct_db.* TO slurm@localhost IDENTIFIED VIA unix_socket
"""


def set_up(head: Guest) -> None:
    head.write({"/etc/slurm/slurmdbd.conf": _SLURMDBD_CONF}, mode=0o600, owner="slurm")
    head.call("systemctl", "--root=/", "enable", "mariadb", "slurmdbd")
    head.call("systemctl", "start", "mariadb")
    head.call("mariadb", "--execute", _DATABASE)
    head.call("systemctl", "start", "slurmdbd")

    def obstacle() -> str | None:
        listing = head.run(["sacctmgr", "list", "cluster"])
        return listing.stderr.decode(errors="replace") if listing.returncode else None

    until_clear(obstacle, 180, "slurmdbd to answer")
    # `add` fails for what is there already, after an interrupted `lab up`.
    head.run(["sacctmgr", "--immediate", "add", "cluster", "lab"])
    head.run(["sacctmgr", "--immediate", "add", "account", "research"])
    head.run(["sacctmgr", "--immediate", "add", "user", ",".join(USERS), "account=research"])
