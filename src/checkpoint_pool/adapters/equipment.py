"""Looks this host over for `sckpt doctor`, and changes nothing."""

import asyncio
import hashlib
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

import checkpoint_pool
from checkpoint_pool import config as configuration
from checkpoint_pool.adapters import commands, interfaces, mounts, plugin, slurm_files
from checkpoint_pool.config import Config
from checkpoint_pool.errors import Failure
from checkpoint_pool.model.checkup import Brief, Facts, Nfs
from checkpoint_pool.model.programs import PROGRAMS

_HOOKS = {"controller": ("PrologSlurmctld", "EpilogSlurmctld"), "node": ("Prolog", "Epilog")}


def _package_stamp() -> int:
    try:
        return os.stat(checkpoint_pool.__file__).st_mtime_ns
    except OSError:
        return 0


_STARTED_WITH = _package_stamp()


def _release() -> str:
    from importlib import metadata  # It is slow to import, and a service rarely needs it.

    try:
        return metadata.version("slurm-checkpoint-pool")
    except metadata.PackageNotFoundError:
        return "unknown"


def _digest(config: Config) -> str:
    """Of the meaning, so that comments and layout make no difference."""
    return hashlib.sha256(msgspec.json.encode(config, order="deterministic")).hexdigest()


def _text(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace").strip()
    return ""


async def look(host: str, brief: Brief, config: Config) -> Facts:
    facts = await asyncio.to_thread(_files, host, brief, config)
    modules, programs = _needs(host, brief, config)
    return replace(
        facts,
        missing_modules=tuple([name for name in sorted(modules) if not await _is_loadable(name)]),
        missing_programs=tuple(name for name in sorted(programs) if not shutil.which(name, path=commands.PATH)),
        shim=await _shim_problem() if brief.role in ("node", "login") else "",
    )


def _files(host: str, brief: Brief, config: Config) -> Facts:
    try:
        written, unreadable = _digest(configuration.load()), ""
    except Failure as failure:
        written, unreadable = "", str(failure)
    node, store = brief.role == "node", config.stores.get(host) if brief.role == "store" else None
    own, addresses = interfaces.by_address(), list(store.fabrics.values()) if store else []
    keys = _HOOKS.get(brief.role, ()) if brief.settings else ()
    return Facts(
        host=host,
        role=brief.role,
        release=_release(),
        replaced=_package_stamp() != _STARTED_WITH,
        running=_digest(config),
        written=written,
        unreadable=unreadable,
        multipath_off=node and _is_multipath_off(),
        plugstack=slurm_files.plugstack(brief.settings) if brief.settings and (node or brief.role == "login") else None,
        hooks=tuple(each for key in keys for each in slurm_files.hooks(key, brief.settings)),
        nfs=_nfs() if node else Nfs(),
        unassigned=tuple(each for each in addresses if each not in own),
        without_rdma=tuple(
            each
            for each in addresses
            if store and store.transport == "rdma" and each in own and not interfaces.has_rdma(own[each])
        ),
    )


def _needs(host: str, brief: Brief, config: Config) -> tuple[set[str], set[str]]:
    """Kernel modules and programs."""
    stores = {host} if brief.role == "store" else set(brief.stores)
    systems = {pool.file_system for pool in config.pools.values() if stores & set(pool.stores)}
    transports = {config.stores[name].transport for name in stores & config.stores.keys()}
    if brief.role == "node":
        modules = {*systems, *(f"nvme-{each}" for each in transports), "nfsd", "nfsv4"}
        return modules, {*PROGRAMS["node"], "exportfs"}
    if brief.role == "store":
        modules = {*systems, *(f"nvmet-{each}" for each in transports), "dm-thin-pool"}
        return modules, set(PROGRAMS["store"]).union(*(mounts.MAKERS[each] for each in systems))
    return set(), set()


async def _is_loadable(module: str) -> bool:
    if Path("/sys/module", module.replace("-", "_")).exists():
        return True
    try:
        steps = await commands.run("modprobe", "--dry-run", "--verbose", module, limit=20)
    except Failure:
        return False
    # That is how hardening guides disable a module.
    return not re.search(r"(?m)^install \S*\b(true|false)\s*$", steps)


def _is_multipath_off() -> bool:
    """Until the module is loaded, only the probe can tell."""
    return Path("/sys/module/nvme_core").exists() and _text("/sys/module/nvme_core/parameters/multipath") != "Y"


async def _shim_problem() -> str:
    if not plugin.PLUGIN.exists():
        return f"{plugin.PLUGIN} is missing"
    try:
        release, built = await plugin.slurm_release(), _text(str(plugin.BUILT_FOR))
    except Failure as failure:
        return str(failure)
    return "" if built == release else f"the SPANK plugin was built for Slurm {built or 'unknown'}, not {release}"


def _nfs() -> Nfs:
    serving = _text("/proc/fs/nfsd/threads") not in ("", "0")
    roots = re.findall(r"(?m)^(\S+)\s.*[(,]fsid=(?:0|root)[,)]", _text("/var/lib/nfs/etab"))
    return Nfs(tuple(_text("/proc/fs/nfsd/versions").split()) if serving else (), tuple(dict.fromkeys(roots)))
