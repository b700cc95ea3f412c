"""The store's SQLite file. A new one is made by the same steps that bring an old one up to date."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from checkpoint_pool.errors import Failure
from checkpoint_pool.model import format_1

_FORMAT_1 = """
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
"""
_FORMAT_2 = """
ALTER TABLE series ADD home TEXT;
ALTER TABLE series ADD revision INTEGER DEFAULT 0;
ALTER TABLE series ADD pool TEXT;
ALTER TABLE series ADD account TEXT DEFAULT '';
ALTER TABLE series ADD footprint INTEGER DEFAULT 0;
-- The stores that are owed a series' records, or word that it is gone. With doubt, one may have taken it over.
CREATE TABLE followers (
    series TEXT, store TEXT, sent INTEGER DEFAULT 0, doubt INTEGER DEFAULT 0, term INTEGER DEFAULT 0,
    PRIMARY KEY (series, store));
CREATE TABLE strays (series TEXT REFERENCES series ON DELETE CASCADE, body BLOB);
-- Volumes that were made for a home, and that its records do not name yet.
CREATE TABLE pending (pool TEXT, volume TEXT, body BLOB, PRIMARY KEY (pool, volume));
CREATE TABLE exports (volume TEXT PRIMARY KEY, body BLOB);
"""
# No part of any format: a release that does not know an index still keeps it up to date.
_INDEXES = """
CREATE INDEX IF NOT EXISTS series_by_end ON series (state, ended);
"""


def _script(database: sqlite3.Connection, script: str) -> None:
    """`executescript` would commit."""
    for statement in script.split(";\n"):
        database.execute(statement)


def _to_format_1(database: sqlite3.Connection, store: str) -> None:
    _script(database, _FORMAT_1)


def _to_format_2(database: sqlite3.Connection, store: str) -> None:
    _script(database, _FORMAT_2)
    for key, body in database.execute("SELECT key, body FROM series").fetchall():
        series = json.loads(body)
        pool, run = series["options"]["pool"], series.get("run")
        database.execute("UPDATE series SET home = ?, pool = ? WHERE key = ?", (store, pool, key))
        if run and run["state"] == "live":
            [volume] = run["volumes"]
            export = {"pool": pool, "series": key, "volume": volume["name"], "uuid": volume["uuid"]}
            export |= {"nodes": [volume["node"]], "size": series["size"], "boot": run["boot"]}
            database.execute("INSERT INTO exports VALUES (?, ?)", (volume["name"], json.dumps(export).encode()))
    for table, lift in {"series": format_1.series, "runs": format_1.run, "checkpoints": format_1.checkpoint}.items():
        for row, body in database.execute(f"SELECT rowid, body FROM {table}").fetchall():
            lifted = json.dumps(lift(json.loads(body), store)).encode()
            database.execute(f"UPDATE {table} SET body = ? WHERE rowid = ?", (lifted, row))


_STEPS = (_to_format_1, _to_format_2)
VERSION = len(_STEPS)


@contextmanager
def together(database: sqlite3.Connection) -> Iterator[None]:
    """Nothing inside may await."""
    database.execute("SAVEPOINT together")
    try:
        yield
    except BaseException:
        database.execute("ROLLBACK TO together")
        raise
    finally:
        database.execute("RELEASE together")


def connect(path: Path, store: str) -> sqlite3.Connection:
    try:
        database = sqlite3.connect(path, isolation_level=None)
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
            database.execute(f"PRAGMA {pragma}")
        version = database.execute("PRAGMA user_version").fetchone()[0]
        if version > VERSION:
            raise Failure(f"{path} was written by a newer release (format {version}): upgrade this host")
        with together(database):
            for step in _STEPS[version:]:
                step(database, store)
            _script(database, _INDEXES)
            database.execute(f"PRAGMA user_version = {VERSION}")
    except sqlite3.DatabaseError as error:
        raise Failure(f"cannot open the catalogue {path}: {error}. See that its disk works and has room") from None
    return database
