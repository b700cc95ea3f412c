"""Checks this host's services, and has the controller check the rest. Without one, it does what it can itself."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from checkpoint_pool import config as configuration
from checkpoint_pool.adapters import commands
from checkpoint_pool.controller.checkup import Round
from checkpoint_pool.errors import Failure
from checkpoint_pool.model import places
from checkpoint_pool.model.checkup import Checkup, Finding, Role
from checkpoint_pool.rpc.client import Cluster
from checkpoint_pool.rpc.health_calls import CheckAll
from checkpoint_pool.rpc.tls import ClusterKey
from checkpoint_pool.rules.cluster_findings import merged

_ROLES: dict[str, Role] = {"controller": "controller", "store": "store", "agent": "login"}


def _own_name() -> str:
    """As the services have it."""
    with suppress(OSError):
        for line in Path("/etc/default/sckpt").read_text().splitlines():
            if line.startswith("SCKPT_NAME="):
                return line.partition("=")[2].strip("\"' ")
    return os.environ.get("SCKPT_NAME") or socket.gethostname().partition(".")[0]


async def _services() -> dict[str, bool]:
    """Whether each that is installed here runs."""
    found = {}
    for name in _ROLES:
        with suppress(Failure):
            shown = (await commands.run("systemctl", "show", "-pLoadState,ActiveState", f"sckpt-{name}")).split()
            if "LoadState=not-found" not in shown:
                found[name] = "ActiveState=active" in shown
    return found


async def check() -> Checkup:
    host, services = _own_name(), await _services()
    findings = [
        Finding(
            "service",
            f"sckpt-{name} is not running",
            f"See `journalctl -u sckpt-{name}`, then run: systemctl start sckpt-{name}",
            (host,),
        )
        for name, running in services.items()
        if not running
    ]
    try:
        config, key = configuration.load(), ClusterKey(places.KEY)
    except Failure as failure:
        fix = "Mend that, and run this again: nothing else could be checked"
        return Checkup([host], [Finding("configuration", str(failure), fix, (host,)), *findings])
    hosts = []
    try:
        checkup = await Cluster(config, key).controller.ask(CheckAll())
        hosts, findings = checkup.hosts, findings + checkup.findings
    except Failure as failure:
        problem = f"{failure}, so other nodes are unchecked"
        fix = f"Run `sckpt doctor` there, and see that {host} has its key and reaches port {config.controller_port}"
        findings.append(Finding("controller", problem, fix, config.controllers))
    # The controller hears nothing from a service that is down, or from another controller on standby.
    if host not in hosts or not all(services.values()):
        for role in [_ROLES[name] for name in services] or [_ROLES["agent"]]:
            checkup = await Round(host, role, config, key, None).run()
            hosts, findings = hosts + checkup.hosts, findings + checkup.findings
    return Checkup(sorted(set(hosts)), merged(findings))
