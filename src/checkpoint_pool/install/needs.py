"""What must be there before anything is placed."""

from pathlib import Path

from checkpoint_pool import config
from checkpoint_pool.adapters import commands, mounts
from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.install.files import place
from checkpoint_pool.install.plan import Plan
from checkpoint_pool.model import places
from checkpoint_pool.model.programs import PROGRAMS
from checkpoint_pool.rpc.tls import ClusterKey

_NOBODY = commands.User(65534, 65534)


def configuration(plan: Plan) -> None:
    path = plan.root.at(places.CONFIG)
    if plan.root.live or path.exists():
        config.load(path)
    else:
        plan.remarks.append(f"The image has no {places.CONFIG}: add it, or deliver it at boot before the key")


def programs(plan: Plan, roles: set[str]) -> None:
    for program in ("systemctl", *(program for role in sorted(roles) for program in PROGRAMS.get(role, ()))):
        plan.root.require(program)
    if "store" in roles and (path := plan.root.at(places.CONFIG)).exists():
        for kind in sorted({pool.file_system for pool in config.load(path).pools.values()}):
            for program in mounts.MAKERS[kind]:
                plan.root.require(program)
    if "node" in roles and not all(map(plan.root.which, ("exportfs", "mount.nfs"))):
        plan.remarks.append("Jobs on several nodes need nfs-utils (Debian: nfs-kernel-server), which is not installed")


async def python(plan: Plan, roles: set[str], path: Path) -> None:
    if not plan.root.at(path).is_file():
        raise Refused(
            f"the services would run on {path}, which is not in {plan.root.folder}: "
            "install this package there, and name its Python with --python"
        )
    if plan.root.live and roles & {"login", "node"}:
        try:
            await commands.run(str(path), "-IB", "-c", "import checkpoint_pool", user=_NOBODY)
        except Failure, OSError:
            raise Failure(
                f"users cannot run {path} or import this package from it: "
                "install it where everyone can read it, such as a virtual environment in /opt"
            ) from None


def key(plan: Plan, roles: set[str]) -> None:
    path = plan.root.at(places.KEY)
    if not plan.root.live:
        plan.remarks.append(
            f"The image holds {places.KEY}, so whoever can fetch it can read every checkpoint: remove that file"
            if path.exists()
            else f"Deliver {places.KEY} at boot, with mode 0600. The services start when it is there"
        )
    elif "controller" in roles and not path.exists():
        from checkpoint_pool.install.key import new_key

        plan.add(f"create {path}", lambda: place(path, new_key(), 0o600))
        plan.remarks.append(f"Copy {path} to every host, as you do munge.key")
    else:
        ClusterKey(path)
