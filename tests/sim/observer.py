"""Reads the facts off the simulated hosts."""

from promises.facts import Store

from checkpoint_pool.model import places
from checkpoint_pool.rules.outlook import Sightings
from checkpoint_pool.store.catalogue import Catalogue
from checkpoint_pool.store.followers import Followers
from sim import filesystem, slurm
from sim.clock import loop
from sim.hosts import hosts
from sim.workload import facts

disasters = []
"""The stores that have lost data."""
drained = set()
"""Those that were ever told to give up their copies."""


def note_losses():
    outlook = Sightings.outlook

    def noting(*arguments):
        found = outlook(*arguments)
        if found.lost and loop.now - max(facts.losses[-1:], default=0) > 0.5:
            facts.losses.append(loop.now)
        return found

    Sightings.outlook = noting


def _stores():
    return [host for host in hosts.values() if host.groups]


def _volumes(host):
    return {name: each for group in host.groups.values() for name, each in group.items() if "blank" not in name}


def _files(volume):
    try:
        return {name: each.decode() for name, each in filesystem.read(volume).items() if name != "scratch"}
    except OSError:
        return None


def _column(host, query):
    return [row[0] for row in host.database.execute(query)] if host.database else []


def dossiers(host):
    catalogue = Catalogue.__new__(Catalogue)
    catalogue._db, catalogue._store, catalogue.followers = host.database, host.name, Followers(host.database)
    if not _column(host, "SELECT name FROM sqlite_master"):
        return {}
    return {key: catalogue.dossier(key) for key in _column(host, "SELECT key FROM series")}


def _copied_elsewhere(host):
    """The volumes that another store has, and knows to be good."""
    return {
        name
        for other in _stores()
        if other is not host
        for dossier in dossiers(other).values()
        for each in dossier.checkpoints
        if each.state == "good" and not each.deleted
        for name in each.held_by(other.name)
        if name in _volumes(other)
    }


def are_copied(host, names):
    return set(names) <= _copied_elsewhere(host)


def can_spare(host):
    """Whether each of its series has a deputy and a checkpoint to go on from."""
    copied = _copied_elsewhere(host)
    return all(
        dossier.series.deputy and any(set(each.volumes) <= copied for each in dossier.checkpoints)
        for dossier in dossiers(host).values()
    )


def forfeit_all_on(host):
    """Whatever was called copied must survive, unless the other copy may have been drained away since."""
    promised = set() if drained - {host.name} else {each.state for each in facts.saves if each.copied}
    copied = _copied_elsewhere(host)
    states = {each for name, v in _volumes(host).items() if name not in copied for each in (_files(v) or {}).values()}
    for number, state in facts.states.items():
        state.forfeited |= str(number) in states and number not in promised
    for save in facts.saves:
        save.forfeited |= facts.states[save.state].forfeited


def look():
    for host in _stores():
        volumes = _volumes(host)
        draining = bool(_column(host, "SELECT name FROM facts WHERE name LIKE 'switch/draining/%'"))
        facts.stores[host.name] = Store(dossiers(host), {name: _files(v) for name, v in volumes.items()}, draining)
        rows = {
            "exports": [*host.subsystems, *_column(host, "SELECT volume FROM exports")],
            "pending": _column(host, "SELECT volume FROM pending"),
            "garbage": _column(host, "SELECT volume FROM garbage"),
            "strays": _column(host, "SELECT series FROM strays"),
            "followers": sorted(Followers(host.database).behind()),
            "untagged": [name for name, v in volumes.items() if not any("number=" in tag for tag in v.tags)],
        }
        facts.leftovers |= {f"{host.name} {kind}": things for kind, things in rows.items()}
    for name, host in hosts.items():
        rows = {
            "mounts": list(map(str, host.mounts)),
            "controllers": list(host.controllers),
            "shares": list(map(str, host.shares)),
            "records": [path for path in host.files if path.startswith(f"{places.RECORDS}/")],
        }
        facts.leftovers |= {f"{name} {kind}": things for kind, things in rows.items()}
    waiting = [job for job in slurm.queue.values() if not job.listed().finished]
    facts.jobs = {job.label: f"{job.state} {job.admin_comment}" for job in waiting}
    return facts


def describe():
    for name, store in look().stores.items():
        print(f"{name} has {store.volumes}")
        for key, dossier in store.dossiers.items():
            series, run = dossier.series, dossier.series.run
            print(f"  {series.title} {key} {dossier.version} {series.state}, deputy {series.deputy}", end=", ")
            print(f"run {series.epoch} {run and run.state}, followers {dossier.followers}")
            for each in dossier.checkpoints:
                flags = " deleted" * bool(each.deleted) + " pinned" * each.pinned + " unsealed" * each.unsealed
                print(f"    @{each.number} {each.state}{flags} {each.volumes} {each.stores} {each.detail}")
