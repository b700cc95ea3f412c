"""Puts the in-memory adapters in the place of the real ones, for the rest of this process's life."""

import asyncio
import functools
import importlib
import inspect
import secrets
import sqlite3
import time
import uuid
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import msgspec

from checkpoint_pool.adapters import lvm
from checkpoint_pool.model import places
from checkpoint_pool.rules.applications import Knowledge
from checkpoint_pool.rules.globs import Globs
from sim import clock, files, filesystem, mounts, network, nfs, nvme, nvmet, slurm, thin, watchers
from sim.hosts import here, wall_clock


def _put(module, **stand_ins):
    found = importlib.import_module(f"checkpoint_pool.{module}")
    for name, stand_in in stand_ins.items():
        assert hasattr(found, name), f"{module} has no {name} any more"
        setattr(found, name, stand_in)


def _replace(module, ours):
    """A function with no stand-in must fail, and not act on this machine."""
    found = importlib.import_module(f"checkpoint_pool.{module}")
    for name, function in inspect.getmembers(found, inspect.isfunction):
        if function.__module__ == found.__name__:
            setattr(found, name, getattr(ours, name, None) or _missing(f"{module}.{name}"))


def _missing(name):
    def fail(*_, **__):
        raise NotImplementedError(f"the simulation has no {name}")

    return fail


def _nothing(*_):
    pass


async def _done(*_):
    pass


async def _run(program, *_, **__):
    if program != "mail":
        raise NotImplementedError(f"the simulation has no program {program}")
    return ""


async def _is_stopping():
    return here().stopping


async def _connect():
    return slurm.Client()


def _warm_up():
    """What each history would otherwise work out anew."""
    compiled = functools.cache(Globs)
    _put("rules.applications", Globs=lambda globs: compiled(tuple(globs)))
    Knowledge({}, ())
    kinds = msgspec.Struct.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
        with suppress(TypeError):  # It never crosses the wire.
            msgspec.json.Decoder(kind)


def install():
    time.time = wall_clock
    time.monotonic = lambda: clock.loop.now
    secrets.token_bytes = clock.dice.randbytes
    uuid.uuid4 = lambda: uuid.UUID(int=clock.dice.getrandbits(128), version=4)
    for name in ("open_connection", "start_server", "start_unix_server"):
        setattr(asyncio, name, getattr(network, name))
    # Before the services are imported, since they derive paths of their own.
    for name, path in inspect.getmembers(places, lambda each: isinstance(each, Path)):
        setattr(places, name, files.HostPath(path))
    _replace("adapters.mounts", mounts)
    _replace("adapters.nvme", nvme)
    _replace("adapters.nfs", nfs)
    _replace("adapters.lvm", SimpleNamespace(is_ours=lvm.is_ours))
    _put("adapters.nfs", Server=nfs.Server)
    _put("adapters.commands", run=_run, user_name=str)
    _put("adapters.disk", write_whole=files.write_whole)
    _put("adapters.interfaces", by_address=dict)
    _put("adapters.network", source_for=network.source_for)
    _put("adapters.plugin", require_current=_done)
    _put("adapters.processes", unkillable=lambda uid, job: set())
    _put("adapters.pyslurm", connect=_connect)
    _put("adapters.systemd", ready=_nothing, host_is_stopping=_is_stopping)
    _put("adapters.tasks", in_thread=clock.in_thread)
    trees = ("open_checkpoint", "walk", "Hasher", "sample_damage")
    _put("trees.checksums", **{name: getattr(filesystem, name) for name in trees})
    _put("trees.formats", truncated=_nothing)
    _put("store.boots", boot_id=lambda: str(here().boot))
    _put("store.database", sqlite3=SimpleNamespace(**vars(sqlite3) | {"connect": files.Database}))
    _put("store.inspection", send=filesystem.send, os=SimpleNamespace(cpu_count=lambda: 4, fsdecode=bytes.decode))
    _put("store.service", Target=nvmet.Target)
    # A batch of two chunks, so that a copy can be cut halfway.
    _put("store.transfer", Device=thin.Device, BATCH=8192, RECORDED_EVERY=0.05)
    _put("store.volumes", Group=thin.Group, Metadata=thin.Metadata, LINGER=10)
    descriptors = SimpleNamespace(fchown=_nothing, fchmod=_nothing, close=_nothing)
    _put("agent.guest", os=descriptors, Witness=watchers.Witness)
    _put("agent.record", shutil=SimpleNamespace(rmtree=files.remove_tree))
    _put("agent.service", Slurm=slurm.Client)
    _put("agent.volume", os=descriptors, Watcher=watchers.Watcher, freezer=mounts.freezer)
    _put("controller.mail", pwd=SimpleNamespace(getpwuid=lambda uid: SimpleNamespace(pw_uid=uid, pw_gid=uid)))
    importlib.import_module("checkpoint_pool.controller.service")
    _warm_up()
