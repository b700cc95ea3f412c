"""The catalogue's records of this store's own volumes: those on the way in, on the fabric, and on the way out."""

import sqlite3
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from checkpoint_pool.model.units import DAY
from checkpoint_pool.store.database import together

DEPARTURES_KEPT = 30 * DAY


class Pending(Struct, frozen=True, kw_only=True):
    pool: str
    volume: str
    home: str
    series: str
    base: str | None = None
    offset: int = 0
    """For a copy: what it is a clone of, and up to where it has arrived."""


class Exported(Struct, frozen=True, kw_only=True):
    pool: str
    series: str
    volume: str
    uuid: str
    nodes: tuple[str, ...]
    size: int
    """0 for a clone that is only read."""
    boot: str
    """The store's boot in which the volume is known to hold every write that it acknowledged."""
    broken: str = ""
    """Why it is never exported again."""
    stopped: bool = False
    """That is for lack of room."""


class Holdings:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def condemn(self, pool: str, volumes: Iterable[str]) -> None:
        self._settle(pool, volumes, "INSERT OR IGNORE INTO garbage VALUES (?, ?)")

    def own(self, pool: str, volumes: Iterable[str]) -> None:
        self._settle(pool, volumes, "DELETE FROM garbage WHERE pool = ? AND volume = ?")

    def _settle(self, pool: str, volumes: Iterable[str], statement: str) -> None:
        if rows := [(pool, each) for each in volumes]:
            with together(self._db):
                self._db.executemany("DELETE FROM pending WHERE pool = ? AND volume = ?", rows)
                self._db.executemany(statement, rows)

    def removed(self, pool: str, volume: str) -> None:
        self._db.execute("DELETE FROM garbage WHERE pool = ? AND volume = ?", (pool, volume))

    def garbage(self) -> list[tuple[str, str]]:
        return self._db.execute("SELECT pool, volume FROM garbage ORDER BY rowid").fetchall()

    def is_garbage(self, pool: str, volume: str) -> bool:
        query = "SELECT 1 FROM garbage WHERE pool = ? AND volume = ?"
        return self._db.execute(query, (pool, volume)).fetchone() is not None

    def expect(self, *volumes: Pending) -> None:
        with together(self._db):
            for each in volumes:
                self.removed(each.pool, each.volume)
                values = (each.pool, each.volume, msgspec.json.encode(each))
                self._db.execute("REPLACE INTO pending VALUES (?, ?, ?)", values)

    def advance(self, copy: Pending) -> None:
        """Unless the records have come to name it, or have dropped it."""
        query = "UPDATE pending SET body = ? WHERE pool = ? AND volume = ?"
        self._db.execute(query, (msgspec.json.encode(copy), copy.pool, copy.volume))

    def pending(self) -> dict[str, Pending]:
        rows = self._db.execute("SELECT volume, body FROM pending")
        return {volume: msgspec.json.decode(body, type=Pending) for volume, body in rows}

    def put_export(self, export: Exported) -> None:
        self._db.execute("REPLACE INTO exports VALUES (?, ?)", (export.volume, msgspec.json.encode(export)))

    def drop_export(self, volume: str) -> None:
        self._db.execute("DELETE FROM exports WHERE volume = ?", (volume,))

    def exports(self) -> dict[str, Exported]:
        rows = self._db.execute("SELECT volume, body FROM exports")
        return {volume: msgspec.json.decode(body, type=Exported) for volume, body in rows}

    def facts(self, prefix: str) -> dict[str, str]:
        query = "SELECT name, value FROM facts WHERE name >= ?1 AND name < ?1 || char(0x10FFFF)"
        return {name.removeprefix(prefix): value for name, value in self._db.execute(query, (prefix,))}

    def set_fact(self, name: str, value: str | None) -> None:
        if value is None:
            self._db.execute("DELETE FROM facts WHERE name = ?", (name,))
        else:
            self._db.execute("REPLACE INTO facts VALUES (?, ?)", (name, value))

    def note_departure(self, key: str, term: int) -> None:
        self.set_fact(f"left/{key}", str(term))
        self.set_fact(f"left-since/{key}", None)

    def departure(self, key: str) -> int | None:
        """The term of a series when this store ceased to have a part in it."""
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (f"left/{key}",)).fetchone()
        return int(row[0]) if row else None

    def age_departures(self, now: float) -> None:
        """Each is kept for `DEPARTURES_KEPT` from the first call that sees it."""
        since = self.facts("left-since/")
        with together(self._db):
            for key in self.facts("left/"):
                if key not in since:
                    self.set_fact(f"left-since/{key}", str(now))
                elif now - float(since[key]) > DEPARTURES_KEPT:
                    self.set_fact(f"left/{key}", None)
                    self.set_fact(f"left-since/{key}", None)
