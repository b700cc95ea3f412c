"""The store's records, in SQLite. No method yields to the event loop, so each is atomic."""

import logging
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from checkpoint_pool.errors import Failure, Refused
from checkpoint_pool.model.probe import Probe
from checkpoint_pool.model.series import Audience, Checkpoint, Event, Run, Series
from checkpoint_pool.rules.retention import next_duty
from checkpoint_pool.store import tags

T = TypeVar("T")

VERSION = 1
MOST_EVENTS = 2000
_RECURRING = ("expiring", "expired")

log = logging.getLogger(__name__)

_SCHEMA = f"""
BEGIN;
CREATE TABLE series (
    key TEXT PRIMARY KEY, uid INTEGER, name TEXT, identity TEXT, state TEXT, ended REAL, due REAL, body BLOB);
CREATE INDEX series_of_user ON series (uid, name);
CREATE INDEX series_of_job ON series (identity);
CREATE INDEX series_by_state ON series (state, due);
CREATE TABLE jobs (label TEXT, series TEXT REFERENCES series ON DELETE CASCADE, PRIMARY KEY (label, series));
CREATE INDEX jobs_of_series ON jobs (series);
CREATE TABLE runs (
    series TEXT REFERENCES series ON DELETE CASCADE, epoch INTEGER, body BLOB, PRIMARY KEY (series, epoch));
CREATE TABLE checkpoints (
    series TEXT REFERENCES series, number INTEGER, deleted REAL, body BLOB, PRIMARY KEY (series, number));
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT, series TEXT REFERENCES series ON DELETE CASCADE, untold INTEGER, body BLOB);
CREATE INDEX events_of_series ON events (series);
CREATE INDEX events_untold ON events (untold) WHERE untold;
-- Series with checkpoints to check or retain, and series whose tags are behind.
CREATE TABLE untidy (series TEXT PRIMARY KEY REFERENCES series ON DELETE CASCADE);
CREATE TABLE mistagged (series TEXT PRIMARY KEY REFERENCES series ON DELETE CASCADE);
-- The only volumes that are ever removed. A volume is listed before it is made, until a record owns it.
CREATE TABLE garbage (pool TEXT, volume TEXT, PRIMARY KEY (pool, volume));
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Gone(Refused):
    """Retention or the owner has removed the checkpoint meanwhile."""


class Catalogue:
    def __init__(self, path: Path) -> None:
        try:
            self._db = sqlite3.connect(path, isolation_level=None)
            for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
                self._db.execute(f"PRAGMA {pragma}")
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version == 0:
                self._db.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            raise Failure(
                f"cannot open the catalogue {path}: {error}. "
                "Move it and its -wal file aside, and the store rebuilds it from the volumes' tags"
            ) from None
        if version > VERSION:
            raise Failure(f"{path} was written by a newer release (format {version}): upgrade this host")

    @contextmanager
    def together(self) -> Iterator[None]:
        """Nothing inside may await."""
        self._db.execute("SAVEPOINT together")
        try:
            yield
        except BaseException:
            self._db.execute("ROLLBACK TO together")
            raise
        finally:
            self._db.execute("RELEASE together")

    def _records(self, kind: type[T], query: str, *values: object) -> list[T]:
        return [msgspec.json.decode(row[0], type=kind) for row in self._db.execute(query, values)]

    def _series(self, condition: str, *values: object) -> list[Series]:
        return self._records(Series, f"SELECT body FROM series WHERE {condition} ORDER BY rowid", *values)

    # Series

    def series(self, key: str) -> Series:
        for found in self._series("key = ?", key):
            return found
        raise Refused("the series has been removed")

    def at_epoch(self, key: str, epoch: int) -> Series:
        series = self.series(key)
        if series.epoch != epoch:
            raise Refused(f"run {epoch} of {series.title} is over: run {series.epoch} has taken its place")
        return series

    def live(self, key: str, epoch: int) -> tuple[Series, Run]:
        series = self.at_epoch(key, epoch)
        if series.run is None or series.run.state != "live":
            raise Refused(f"run {epoch} of {series.title} has lost its volume, and can change nothing any more")
        return series, series.run

    def of_job(self, identity: str) -> Series | None:
        return next(iter(self._series("identity = ? AND state != 'deleted'", identity)), None)

    def named(self, uid: int, name: str) -> Series | None:
        return next(iter(self._series("uid = ? AND name = ? AND state != 'deleted'", uid, name)), None)

    def matching(self, uid: int, title: str) -> list[Series]:
        """Root's matches are everyone's. Oldest first."""
        mine = "(uid = ?1 OR ?1 = 0)"
        if title[0].isdigit():
            return self._series(f"{mine} AND key IN (SELECT series FROM jobs WHERE label = ?2)", uid, title)
        return self._series(f"{mine} AND name = ?2", uid, title)

    def of_user(self, uid: int) -> list[Series]:
        return self._series("uid = ?", uid) if uid else self._series("1")

    def active(self) -> list[Series]:
        return self._series("state = 'active'")

    def of_interest(self, ended_since: float) -> list[Series]:
        """A series with a copy due counts as just ended."""
        return self._series("state = 'active' OR (state = 'ended' AND ended >= ?)", ended_since)

    def due(self, now: float) -> list[Series]:
        return self._series("state IN ('ended', 'deleted') AND due <= ?", now)

    def put(self, series: Series) -> Series:
        claim = series.claim
        with self.together():
            self._db.execute(
                "INSERT INTO series VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT (key) DO UPDATE "
                "SET identity = ?4, state = ?5, ended = ?6, due = ?7, body = ?8",
                (
                    *(series.key, claim.uid, series.options.name, claim.identity, series.state),
                    float("inf") if series.copy_due else series.ended,
                    next_duty(series),
                    msgspec.json.encode(series),
                ),
            )
            self._db.execute("INSERT OR IGNORE INTO jobs VALUES (?, ?)", (claim.label, series.key))
            if run := series.run:
                body = msgspec.json.encode(run)
                self._db.execute("REPLACE INTO runs VALUES (?, ?, ?)", (series.key, run.epoch, body))
        return series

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
            for checkpoint in self.checkpoints(series.key):
                self.discard(series, checkpoint)
            self._db.execute("DELETE FROM series WHERE key = ?", (series.key,))

    # Checkpoints

    def checkpoints(self, key: str) -> list[Checkpoint]:
        return self._records(Checkpoint, "SELECT body FROM checkpoints WHERE series = ? ORDER BY number", key)

    def checkpoint(self, key: str, number: int) -> Checkpoint:
        query = "SELECT body FROM checkpoints WHERE series = ? AND number = ?"
        for found in self._records(Checkpoint, query, key, number):
            return found
        raise Gone(f"checkpoint {number} has been removed")

    def next_number(self, key: str) -> int:
        return self.change(key, numbered=self.series(key).numbered + 1).numbered

    def add(self, pool: str, checkpoint: Checkpoint) -> Checkpoint:
        with self.together():
            self.own(pool, checkpoint.volumes)
            return self._put_checkpoint(checkpoint)

    def change_checkpoint(self, key: str, number: int, **fields: Any) -> Checkpoint:
        with self.together():
            before = self.checkpoint(key, number)
            after = replace(before, **fields)
            if tags.changeable(before) != tags.changeable(after):
                self.mark_tagged(key, False)
            return self._put_checkpoint(after)

    def _put_checkpoint(self, checkpoint: Checkpoint) -> Checkpoint:
        values = (checkpoint.series, checkpoint.number, checkpoint.deleted, msgspec.json.encode(checkpoint))
        self._db.execute("REPLACE INTO checkpoints VALUES (?, ?, ?, ?)", values)
        self._db.execute("INSERT OR IGNORE INTO untidy VALUES (?)", (checkpoint.series,))
        return checkpoint

    def discard(self, series: Series, checkpoint: Checkpoint) -> None:
        with self.together():
            values = (series.key, checkpoint.number)
            self._db.execute("DELETE FROM checkpoints WHERE series = ? AND number = ?", values)
            self.condemn(series.pool, checkpoint.volumes)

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
        return self._series("key IN (SELECT series FROM untidy)")

    # Volumes that no record owns

    def condemn(self, pool: str, volumes: Iterable[str]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO garbage VALUES (?, ?)", [(pool, each) for each in volumes])

    def own(self, pool: str, volumes: Iterable[str]) -> None:
        rows = [(pool, each) for each in volumes]
        self._db.executemany("DELETE FROM garbage WHERE pool = ? AND volume = ?", rows)

    def garbage(self) -> list[tuple[str, str]]:
        return self._db.execute("SELECT pool, volume FROM garbage ORDER BY rowid").fetchall()

    def is_garbage(self, pool: str, volume: str) -> bool:
        query = "SELECT 1 FROM garbage WHERE pool = ? AND volume = ?"
        return self._db.execute(query, (pool, volume)).fetchone() is not None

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
        rows = self._db.execute("SELECT id, body FROM events WHERE untold ORDER BY id LIMIT 100")
        return [replace(msgspec.json.decode(body, type=Event), id=id_) for id_, body in rows]

    def told(self, ids: Iterable[int]) -> None:
        with self.together():
            self._db.executemany("UPDATE events SET untold = 0 WHERE id = ?", [(id_,) for id_ in ids])

    # Facts about the store itself

    def facts(self, prefix: str) -> dict[str, str]:
        query = "SELECT name, value FROM facts WHERE substr(name, 1, length(?1)) = ?1"
        return {name.removeprefix(prefix): value for name, value in self._db.execute(query, (prefix,))}

    def set_fact(self, name: str, value: str | None) -> None:
        if value is None:
            self._db.execute("DELETE FROM facts WHERE name = ?", (name,))
        else:
            self._db.execute("REPLACE INTO facts VALUES (?, ?)", (name, value))


def _subject(probe: Probe | None) -> str | None:
    return probe.node if probe else None


def _outcome(text: str, probe: Probe | None) -> object:
    return ([stage.error for stage in probe.stages], probe.dead_fabrics) if probe else text
