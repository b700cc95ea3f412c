"""Reads the checker's facts off the lab's hosts, with stock tools and a copy of each catalogue."""

import io
import json
import re
import sqlite3
import tarfile
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from promises.facts import Facts, Save, State, Store

from checkpoint_pool.adapters.lvm import is_ours
from checkpoint_pool.lab.topology import NODES, STORES
from checkpoint_pool.store.catalogue import Catalogue

_ON_NODE = """
grep /run/checkpoint-pool/ /proc/mounts
cat /sys/class/nvme/*/subsysnqn 2>/dev/null
find /run/checkpoint-pool/{dirs,records,probes,peers,hooks} -mindepth 1
pgrep -af '[s]ckpt-freeze' | grep -v pgrep
grep checkpoint-pool /var/lib/nfs/etab
systemctl is-active sckpt-nfs | grep ^activ
true
"""
_ON_STORE = """
cd /run; mkdir -p look; cd look
lvs --reportformat json -o vg_name,lv_name,lv_tags,lv_attr > volumes
{ ls /sys/kernel/config/nvmet/subsystems; grep /run/checkpoint-pool/ /proc/$(systemctl show --value -p MainPID sckpt-store)/mounts; } > left
tar c --ignore-failed-read volumes left -C /var/lib/checkpoint-pool catalogue.sqlite catalogue.sqlite-wal 2>/dev/null; true
"""
_ON_HEAD = "sinfo -h -N -t drain -o 'node %N %E'; squeue -h -o 'job %i %T %r %k'"
_ROWS = ("exports", "pending")


def _state_by_tags(facts, tags):
    """Where jobs write what they like, a volume stands for the state that its tags name."""
    fields = dict(tag.removeprefix("sckpt.").partition("=")[::2] for tag in tags)
    if "number" not in fields:
        return {}
    state, (rank, ranks) = _numbered(fields["series"], fields["number"]), fields.get("rank", "0/1").split("/")
    facts.states[state] = State(fields["series"], None, frozenset(map(str, range(int(ranks)))))
    return {rank: str(state)}


def _numbered(series, number):
    return zlib.crc32(f"{series}@{number}".encode())


def _read_store(facts, name, archive):
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in (each for each in tar if each.isfile()):
            Path(folder, Path(member.name).name).write_bytes(tar.extractfile(member).read())
        rows = json.loads(Path(folder, "volumes").read_text())["report"][0]["lv"]
        facts.leftovers[f"{name} exports and mounts"] = Path(folder, "left").read_text().splitlines()
        catalogue = Catalogue(Path(folder, "catalogue.sqlite"), name)
        with closing(catalogue._db) as database:
            store = Store({each.key: catalogue.dossier(each.key) for each in catalogue.of_user(0)})
            store.draining = bool(catalogue.holdings.facts("switch/draining/"))
            for table in _ROWS:
                facts.leftovers[f"{name} {table}"] = [row[0] for row in database.execute(f"SELECT volume FROM {table}")]
    ours = [row for row in rows if is_ours(row["lv_name"]) and not row["lv_name"].startswith("blank-")]
    for row in ours:
        store.tags[row["lv_name"]] = tags = set(row["lv_tags"].split(","))
        store.volumes[row["lv_name"]] = _state_by_tags(facts, tags)
    facts.leftovers[f"{name} writable"] = [row["lv_name"] for row in ours if row["lv_attr"][1] == "w"]
    facts.leftovers[f"{name} suspended"] = [row["lv_name"] for row in rows if row["lv_attr"][4] == "s"]
    unzeroed = (row["vg_name"] for row in rows if row["lv_attr"][0] == "t" and row["lv_attr"][7] != "z")
    facts.exposed += (f"{group} on {name} does not zero new blocks" for group in unzeroed)
    facts.stores[name] = store


class _OneCopy(dict):
    def __missing__(self, pool):
        return 1


def look(cluster):
    scripts = {each.name: _ON_NODE for each in NODES} | {each.name: _ON_STORE for each in STORES} | {"head": _ON_HEAD}
    with ThreadPoolExecutor() as threads:
        said = dict(
            zip(scripts, threads.map(lambda host: cluster.run(host, scripts[host]).stdout, scripts), strict=True)
        )
    facts = Facts(copies=_OneCopy(safe=2))
    for each in NODES:
        facts.leftovers[f"{each.name} attachments"] = said[each.name].decode().splitlines()
    for kind, name, rest in (line.split(" ", 2) for line in said["head"].decode().splitlines()):
        (facts.drained if kind == "node" else facts.jobs)[name] = rest
    for each in STORES:
        try:
            _read_store(facts, each.name, said[each.name])
        except (sqlite3.DatabaseError, tarfile.TarError) as error:  # It was copied while it changed.
            return Facts(leftovers={f"{each.name} unreadable": [str(error)]})
    return facts


def homes(facts):
    found = (
        each for name, store in facts.stores.items() for each in store.dossiers.values() if each.series.home == name
    )
    return sorted(found, key=lambda each: each.series.created)


def add_saves(facts, output):
    """`sckpt save` prints each checkpoint that it acknowledges."""
    by_title = {each.series.title: each.series for each in homes(facts)}
    for title, number in re.findall(r"^([\w.-]+)@([0-9]+)$", output, re.MULTILINE):
        key, keep = (by_title[title].key, by_title[title].options.keep.last) if title in by_title else (title, 1)
        facts.saves.append(Save(title, key, int(number), _numbered(key, number), 0, 0, keep))
