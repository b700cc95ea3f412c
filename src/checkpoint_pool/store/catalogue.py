"""The series that a store keeps or follows. No method yields to the event loop, so each is atomic.

A volume on this store belongs to the record that names it. Once none does any more, it is garbage.
"""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from checkpoint_pool.errors import Refused, Unavailable
from checkpoint_pool.model.probe import Probe
from checkpoint_pool.model.series import Audience, Checkpoint, Claim, Dossier, Event, Run, Series
from checkpoint_pool.rules.jobs import without_duplicates
from checkpoint_pool.rules.retention import next_duty
from checkpoint_pool.rules.stores import held_for_run, involved
from checkpoint_pool.rules.succession import is_unknown
from checkpoint_pool.store import database, tags
from checkpoint_pool.store.followers import Followers
from checkpoint_pool.store.holdings import Holdings

MOST_EVENTS = 2000
_RECURRING = ("expiring", "expired")

log = logging.getLogger(__name__)


class Gone(Refused):
    """Retention or the owner has removed the checkpoint meanwhile."""


class Catalogue:
    def __init__(self, path: Path, store: str) -> None:
        self._db, self._store = database.connect(path, store), store
        self.holdings, self.followers = Holdings(self._db), Followers(self._db)
        self.listeners: list[Callable[[str], None]] = []
        """Each is given the key of a series that is changing."""

    def together(self) -> AbstractContextManager[None]:
        """Nothing inside may await."""
        return database.together(self._db)

    def _records[T](self, kind: type[T], query: str, *values: object) -> list[T]:
        return [msgspec.json.decode(row[0], type=kind) for row in self._db.execute(query, values)]

    def _series(self, condition: str, *values: object) -> list[Series]:
        """Oldest first. A follower may have heard of them in another order."""
        found = self._records(Series, f"SELECT body FROM series WHERE {condition} ORDER BY rowid", *values)
        return sorted(found, key=lambda each: each.created)

    def _own_series(self, condition: str, *values: object) -> list[Series]:
        return self._series(f"({condition}) AND home = ?", *values, self._store)

    def require_home(self, series: Series) -> Series:
        if series.home != self._store:
            raise Unavailable(f"{series.title} is kept by {series.home}, and {self._store} cannot act for it")
        return series

    def _touch(self, key: str, stores: Iterable[str] = ()) -> None:
        """Every change passes here, since only the home may make one, and its followers must hear of it."""
        query = "UPDATE series SET revision = revision + 1 WHERE key = ? AND home = ?"
        if not self._db.execute(query, (key, self._store)).rowcount:
            self.require_home(self.series(key))
        self.followers.add(key, set(stores) - {self._store})
        for listener in self.listeners:
            listener(key)

    def _transfer(self, pool: str, before: set[str], after: set[str]) -> None:
        self.holdings.condemn(pool, sorted(before - after))
        self.holdings.own(pool, after - before)

    # Series

    def find(self, key: str) -> Series | None:
        return next(iter(self._series("key = ?", key)), None)

    def series(self, key: str) -> Series:
        if found := self.find(key):
            return found
        raise Refused("the series has been removed")

    def at_epoch(self, key: str, epoch: int) -> Series:
        series = self.series(key)
        if series.home != self._store:
            raise Refused(f"run {epoch} of {series.title} is over on {self._store}: {series.home} has taken its place")
        if series.epoch != epoch:
            raise Refused(f"run {epoch} of {series.title} is over: run {series.epoch} has taken its place")
        return series

    def live(self, key: str, epoch: int) -> tuple[Series, Run]:
        series = self.at_epoch(key, epoch)
        if series.run is None or series.run.state != "live":
            raise Refused(f"run {epoch} of {series.title} has lost its volume, and can change nothing any more")
        return series, series.run

    def of_job(self, identity: str) -> Series | None:
        return self._newest("identity = ?", identity)

    def named(self, uid: int, name: str) -> Series | None:
        """The newest, should a lost store have brought an older one back."""
        return self._newest("uid = ? AND name = ?", uid, name)

    def of_job_or_name(self, claim: Claim, name: str) -> list[Series]:
        """A series that was deleted has given up its name, but is still its job's."""
        condition = "identity = ? OR (uid = ? AND name = ? AND state != 'deleted')"
        return self._series(condition, claim.identity, claim.uid, name or None)

    def _newest(self, condition: str, *values: object) -> Series | None:
        return next(reversed(without_duplicates(self._series(f"{condition} AND state != 'deleted'", *values))), None)

    def matching(self, uid: int, title: str) -> list[Series]:
        """Root's matches are everyone's. Oldest first."""
        mine = "(uid = ?1 OR ?1 = 0)"
        if title[0].isdigit():
            return self._series(f"{mine} AND key IN (SELECT series FROM jobs WHERE label = ?2)", uid, title)
        return self._series(f"{mine} AND name = ?2", uid, title)

    def of_user(self, uid: int) -> list[Series]:
        return self._series("uid = ?", uid) if uid else self._series("1")

    def active(self) -> list[Series]:
        return self._own_series("state = 'active'")

    def of_pool(self, pool: str, home: str | None = None) -> list[Series]:
        return self._series("pool = ? AND home = ?", pool, home) if home else self._series("pool = ?", pool)

    def keys(self, pool: str) -> list[str]:
        """Of the series whose home this store is."""
        return [
            key
            for (key,) in self._db.execute("SELECT key FROM series WHERE pool = ? AND home = ?", (pool, self._store))
        ]

    def footprints(self, pool: str) -> list[tuple[int, str, int]]:
        query = "SELECT uid, account, sum(footprint) FROM series WHERE pool = ? AND home = ? AND state != 'deleted'"
        return self._db.execute(f"{query} GROUP BY uid, account", (pool, self._store)).fetchall()

    def of_interest(self, ended_since: float) -> list[Series]:
        """A series with a copy due counts as just ended."""
        return self._own_series("state = 'active' OR (state = 'ended' AND ended >= ?)", ended_since)

    def due(self, now: float) -> list[Series]:
        return self._own_series("state IN ('ended', 'deleted') AND due <= ?", now)

    def put(self, series: Series) -> Series:
        with self.together():
            before = self.find(series.key)
            if before is None:
                self._write(series)
            self._touch(series.key, involved(series, ()))
            self._write(series)
            running = held_for_run(before.run if before else None, self._store)
            self._transfer(series.pool, running, held_for_run(series.run, self._store))
        return series

    def _write(self, series: Series) -> None:
        claim = series.claim
        self._db.execute(
            "INSERT INTO series (key, uid, name, pool, identity, state, ended, due, body, home, account, footprint) "
            "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12) ON CONFLICT (key) DO UPDATE SET "
            "identity = ?5, state = ?6, ended = ?7, due = ?8, body = ?9, home = ?10, account = ?11, footprint = ?12",
            (
                *(series.key, claim.uid, series.options.name, series.pool, claim.identity, series.state),
                float("inf") if series.copy_due else series.ended,
                *(next_duty(series), msgspec.json.encode(series)),
                *(series.home, series.options.account, series.footprint),
            ),
        )
        self._db.execute("INSERT OR IGNORE INTO jobs VALUES (?, ?)", (claim.label, series.key))
        if series.run:
            self._write_run(series.key, series.run)

    def _write_run(self, key: str, run: Run) -> None:
        self._db.execute("INSERT OR IGNORE INTO jobs VALUES (?, ?)", (run.job, key))
        self._db.execute("REPLACE INTO runs VALUES (?, ?, ?)", (key, run.epoch, msgspec.json.encode(run)))

    def change(self, key: str, **fields: Any) -> Series:
        return self.put(replace(self.series(key), **fields))

    def change_run(self, key: str, epoch: int, **fields: Any) -> Series:
        series = self.at_epoch(key, epoch)
        assert series.run
        return self.put(replace(series, run=replace(series.run, **fields)))

    def runs(self, key: str) -> list[Run]:
        return self._records(Run, "SELECT body FROM runs WHERE series = ? ORDER BY epoch", key)

    def forget(self, series: Series) -> None:
        with self.together():
            self._touch(series.key)
            self.followers.owe_farewell(series.key, series.term)
            # An earlier home is no follower, and may yet hand the series over again.
            if series.successions:
                self.holdings.note_departure(series.key, series.term)
            self.drop(series)

    # Whole records, as they pass between stores

    def revision(self, key: str) -> int:
        return int(self._db.execute("SELECT revision FROM series WHERE key = ?", (key,)).fetchone()[0])

    def dossier(self, key: str) -> Dossier | None:
        series = self.find(key)
        if series is None:
            return None
        return Dossier(
            series=series,
            revision=self.revision(key),
            checkpoints=self.checkpoints(key),
            runs=self.runs(key),
            events=self.events(key),
            followers=self.followers.of(key),
        )

    def held(self, key: str) -> set[str]:
        """The series' volumes on this store."""
        series = self.find(key)
        kept = (volume for each in self.checkpoints(key) + self.strays(key) for volume in each.held_by(self._store))
        return held_for_run(series.run if series else None, self._store).union(kept)

    def adopt(self, dossier: Dossier, strays: Iterable[Checkpoint]) -> None:
        """Replaces this store's records of a series. A stray stays one until they name it."""
        series, key = dossier.series, dossier.series.key
        with self.together():
            before, earlier = self.held(key), self.checkpoints(key)
            strays = [*self.strays(key), *strays]
            for table in ("checkpoints", "runs", "events", "strays"):
                self._db.execute(f"DELETE FROM {table} WHERE series = ?", (key,))
            self._write(series)
            self._db.execute("UPDATE series SET revision = ? WHERE key = ?", (dossier.revision, key))
            for run in dossier.runs:
                self._write_run(key, run)
            for checkpoint in dossier.checkpoints:
                self._write_checkpoint(checkpoint)
            events = [(key, msgspec.json.encode(each)) for each in dossier.events]
            self._db.executemany("INSERT INTO events VALUES (NULL, ?, 0, ?)", events)
            unnamed = [
                (key, msgspec.json.encode(each))
                for each in strays
                if is_unknown(each, dossier.checkpoints, self._store)
            ]
            self._db.executemany("INSERT INTO strays VALUES (?, ?)", unnamed)
            self._transfer(series.pool, before, self.held(key))
            if not tags.are_current(earlier, dossier.checkpoints, self._store):
                self.mark_tagged(key, False)

    def assume(self, series: Series) -> None:
        """Makes this store the home of a series that it has followed."""
        with self.together():
            before = self.held(series.key)
            self._write(series)
            self._db.execute("UPDATE series SET revision = max(revision, ?) WHERE key = ?", (series.term, series.key))
            self._touch(series.key)
            self._transfer(series.pool, before, self.held(series.key))

    def followed(self, pool: str, homes: Iterable[str]) -> list[str]:
        """The keys of the series whose home is none of these."""
        query = "SELECT key FROM series WHERE pool = ? AND home NOT IN (SELECT value FROM json_each(?))"
        return [key for (key,) in self._db.execute(query, (pool, msgspec.json.encode(list(homes)).decode()))]

    def drop(self, series: Series) -> None:
        with self.together():
            self.holdings.condemn(series.pool, sorted(self.held(series.key)))
            self._db.execute("DELETE FROM checkpoints WHERE series = ?", (series.key,))
            self._db.execute("DELETE FROM series WHERE key = ?", (series.key,))

    def strays(self, key: str | None = None) -> list[Checkpoint]:
        return self._records(Checkpoint, "SELECT body FROM strays WHERE series = ?1 OR ?1 IS NULL ORDER BY rowid", key)

    def clear_strays(self, key: str) -> None:
        self._db.execute("DELETE FROM strays WHERE series = ?", (key,))

    # Checkpoints

    def checkpoints(self, key: str) -> list[Checkpoint]:
        return self._records(Checkpoint, "SELECT body FROM checkpoints WHERE series = ? ORDER BY number", key)

    def checkpoint(self, key: str, number: int) -> Checkpoint:
        query = "SELECT body FROM checkpoints WHERE series = ? AND number = ?"
        for found in self._records(Checkpoint, query, key, number):
            return found
        raise Gone(f"checkpoint {number} has been removed")

    def current(self, checkpoint: Checkpoint) -> Checkpoint:
        """Its record now. Another store's records may have given its number to another, so its volumes count."""
        found = self.checkpoint(checkpoint.series, checkpoint.number)
        if not (set(found.volumes) & set(checkpoint.volumes)) - {""}:
            raise Gone(f"checkpoint {checkpoint.number} is another one now: try again")
        return found

    def next_number(self, key: str) -> int:
        return self.change(key, numbered=self.series(key).numbered + 1).numbered

    def add(self, checkpoint: Checkpoint) -> Checkpoint:
        return self._put_checkpoint(checkpoint, set())

    def change_checkpoint(self, checkpoint: Checkpoint, **fields: Any) -> Checkpoint:
        with self.together():
            before = self.current(checkpoint)
            after = replace(before, **fields)
            if not tags.are_current([before], [after], self._store):
                self.mark_tagged(checkpoint.series, False)
            return self._put_checkpoint(after, before.held_by(self._store))

    def _put_checkpoint(self, checkpoint: Checkpoint, held: set[str]) -> Checkpoint:
        with self.together():
            self._touch(checkpoint.series, (store for stores in checkpoint.stores for store in stores))
            self._write_checkpoint(checkpoint)
            self._transfer(self.series(checkpoint.series).pool, held, checkpoint.held_by(self._store))
        return checkpoint

    def _write_checkpoint(self, checkpoint: Checkpoint) -> None:
        values = (checkpoint.series, checkpoint.number, checkpoint.deleted, msgspec.json.encode(checkpoint))
        self._db.execute("REPLACE INTO checkpoints VALUES (?, ?, ?, ?)", values)
        self._db.execute("INSERT OR IGNORE INTO untidy VALUES (?)", (checkpoint.series,))

    def discard(self, series: Series, checkpoint: Checkpoint) -> None:
        with self.together():
            self._touch(series.key)
            held = self.current(checkpoint).held_by(self._store)
            values = (series.key, checkpoint.number)
            self._db.execute("DELETE FROM checkpoints WHERE series = ? AND number = ?", values)
            self.holdings.condemn(series.pool, sorted(held))

    def deleted(self, pool: str) -> list[Checkpoint]:
        """Those that can still be brought back, the longest deleted first."""
        query = (
            "SELECT c.body FROM checkpoints c JOIN series s ON key = c.series WHERE deleted AND pool = ? AND home = ?"
        )
        return self._records(Checkpoint, f"{query} ORDER BY deleted", pool, self._store)

    def review_deleted(self) -> None:
        self._db.execute("INSERT OR IGNORE INTO untidy SELECT series FROM checkpoints WHERE deleted")

    def mark_tagged(self, key: str, tagged: bool) -> None:
        if tagged:
            self._db.execute("DELETE FROM mistagged WHERE series = ?", (key,))
        else:
            self._db.execute("INSERT OR IGNORE INTO mistagged SELECT key FROM series WHERE key = ?", (key,))

    def mistagged(self) -> list[Series]:
        return self._series("key IN (SELECT series FROM mistagged)")

    def mark_tidy(self, key: str) -> None:
        self._db.execute("DELETE FROM untidy WHERE series = ?", (key,))

    def untidy(self) -> list[Series]:
        return self._own_series("key IN (SELECT series FROM untidy)")

    # Events

    def note(
        self, series: Series, kind: str, text: str, audience: Audience = "story", probe: Probe | None = None
    ) -> None:
        """A recovery that is tried again and again tells each thing once."""
        query = "SELECT body FROM events WHERE series = ? ORDER BY id DESC LIMIT 40"
        for earlier in self._records(Event, query, series.key) if kind not in _RECURRING else ():
            if earlier.epoch == series.epoch and earlier.kind == kind and _subject(earlier.probe) == _subject(probe):
                if _outcome(earlier.text, earlier.probe) == _outcome(text, probe):
                    return
                break
        log.info("job %s, series %s: %s", series.claim.label, series.key, text)
        event = Event(
            series=series.key,
            epoch=series.epoch,
            time=time.time(),
            kind=kind,
            text=text,
            audience=audience,
            probe=probe,
        )
        with self.together():
            self._touch(series.key)
            values = (series.key, audience != "story", msgspec.json.encode(event))
            self._db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?)", values)
            self._db.execute(
                "DELETE FROM events WHERE id IN "
                "(SELECT id FROM events WHERE series = ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
                (series.key, MOST_EVENTS),
            )

    def events(self, key: str) -> list[Event]:
        return self._records(Event, "SELECT body FROM events WHERE series = ? ORDER BY id", key)

    def untold(self) -> list[Event]:
        # Ordered by `id` alone, SQLite would read every event instead of the index.
        rows = self._db.execute("SELECT id, body FROM events WHERE untold ORDER BY untold, id LIMIT 100")
        return [replace(msgspec.json.decode(body, type=Event), id=id_) for id_, body in rows]

    def told(self, ids: Iterable[int]) -> None:
        with self.together():
            self._db.executemany("UPDATE events SET untold = 0 WHERE id = ?", [(id_,) for id_ in ids])


def _subject(probe: Probe | None) -> str | None:
    return probe.node if probe else None


def _outcome(text: str, probe: Probe | None) -> object:
    return ([stage.error for stage in probe.stages], probe.dead_fabrics) if probe else text
