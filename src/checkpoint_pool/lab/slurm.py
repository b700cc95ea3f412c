"""The lab's Slurm: its configuration, and bringing its daemons and nodes into service."""

import re

from checkpoint_pool.lab import state
from checkpoint_pool.lab.guest import Guest
from checkpoint_pool.lab.topology import HEAD, Host
from checkpoint_pool.lab.waiting import on_each, until_clear

DAEMONS = {"head": "slurmctld", "node": "slurmd"}
_DROP_IN = "/etc/slurm/lab-extra.conf"

_SLURM_CONF = """\
ClusterName=lab
SlurmctldHost=head
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld/slurmctld.pid
SlurmdPidFile=/run/slurm/slurmd.pid
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdLogFile=/var/log/slurm/slurmd.log
MailProg=/usr/local/sbin/lab-mail
ProctrackType=proctrack/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
ReturnToService=1
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=head
AccountingStorageEnforce=associations,limits,qos
# A guest has one CPU. Declaring more lets several jobs share a node.
SlurmdParameters=config_overrides
NodeName=n[1-4] CPUs=8 RealMemory=3800
PartitionName=main Nodes=n[1-2] Default=YES
PartitionName=spare Nodes=n[3-4]
"""
_OUT_OF_SERVICE = {"DOWN", "DRAIN", "FAIL"}
_NOT_YET = {"COMPLETING", "UNKNOWN", "NOT_RESPONDING", "INVALID_REG"}
_SECONDS = 180
# Earlier daemons read their configuration in place, and give no sign when they have finished.
_REPLACES_ITSELF = (23, 11)
_HAS_SYSTEMD_TIMEOUT = (24, 5)


def _is_at_least(release: tuple[int, int]) -> bool:
    image = state.image()
    return image is not None and image.debian.slurm_release >= release


def files() -> dict[str, bytes]:
    include = f"include {_DROP_IN}\n".encode()
    # By default slurmd exits if systemd takes a second to make its scope, as it can in an emulated guest.
    timeout = b"SystemdTimeout=60000\n" if _is_at_least(_HAS_SYSTEMD_TIMEOUT) else b""
    return {
        "/etc/slurm/slurm.conf": b"\n".join([_SLURM_CONF.encode(), state.PRODUCT_SLURM_LINES.read(), include]),
        "/etc/slurm/cgroup.conf": b"CgroupPlugin=cgroup/v2\n" + timeout,
    }


def drop_in(lines: bytes) -> dict[str, bytes]:
    # Every Slurm command would warn about an empty file.
    return {_DROP_IN: b"# Lines from Lab.configure_slurm\n" + lines}


def write_drop_in(guest: Guest) -> bool:
    """Give the guest the current extra lines, and tell whether it had others."""
    lines, noted = state.EXTRA_SLURM_LINES.read(), guest.note("extra-slurm-lines")
    if noted.read() == lines:
        return False
    guest.write(drop_in(lines))
    guest.sync()
    noted.write(lines)
    return True


def _show(guest: Guest, *what: str) -> str:
    shown = guest.run(["env", "SLURM_TIME_FORMAT=%s", "scontrol", "show", *what])
    return (shown.stdout + shown.stderr).decode(errors="replace")


def _field(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else ""


def await_controller() -> None:
    def obstacle() -> str | None:
        ping = Guest(HEAD).run(["scontrol", "ping"])
        return None if ping.returncode == 0 else (ping.stdout + ping.stderr).decode(errors="replace")

    until_clear(obstacle, _SECONDS, "slurmctld to answer")


def resume(node: Host) -> None:
    head = Guest(HEAD)

    def obstacle() -> str | None:
        shown = _show(head, "node", node.name)
        flags = set(_field(r"\bState=(\S+)", shown).split("+"))
        if flags & _OUT_OF_SERVICE:
            head.run(["scontrol", "update", f"NodeName={node.name}", "State=RESUME"])
        if flags & (_OUT_OF_SERVICE | _NOT_YET):
            return shown
        # Until this slurmd has registered, Slurm may yet mark the node down as "unexpectedly rebooted".
        started = _field(r"Boot time\s*= (\d+)", _show(Guest(node), "slurmd"))
        registered = _field(r"SlurmdStartTime=(\d+)", shown)
        # slurmd reads the clock once for each of the two, a moment apart.
        return None if started and registered and int(registered) >= int(started) - 2 else shown

    until_clear(obstacle, _SECONDS, f"{node.name} to be in service in Slurm")


def restart(nodes: list[Host]) -> None:
    Guest(HEAD).call("systemctl", "restart", "slurmctld")
    await_controller()
    on_each(nodes, lambda node: Guest(node).call("systemctl", "restart", "slurmd"))
    on_each(nodes, resume)


def reconfigure(nodes: list[Host]) -> None:
    """Return once slurmctld and the slurmd of these nodes have each replaced themselves."""
    if not _is_at_least(_REPLACES_ITSELF):
        restart(nodes)
        return

    def daemon_pid(host: Host) -> bytes:
        return Guest(host).call("systemctl", "show", "--property=MainPID", DAEMONS[host.kind])

    before = {host: daemon_pid(host) for host in (HEAD, *nodes)}
    Guest(HEAD).call("scontrol", "reconfigure")

    def obstacle() -> str | None:
        for host in list(before):
            if daemon_pid(host) == before[host]:
                return f"{DAEMONS[host.kind]} on {host.name} still runs with the old one"
            del before[host]
        return None

    until_clear(obstacle, _SECONDS, "Slurm to read its new configuration")
    await_controller()
