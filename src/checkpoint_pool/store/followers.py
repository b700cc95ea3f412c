"""The catalogue's list of which other stores are owed which series' records."""

import sqlite3
from collections.abc import Iterable

_OWED = "FROM followers f LEFT JOIN series s ON key = f.series WHERE (key IS NULL OR sent != revision OR doubt)"


class Followers:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def add(self, key: str, stores: Iterable[str]) -> None:
        rows = [(key, store) for store in stores]
        self._db.executemany("INSERT OR IGNORE INTO followers (series, store, sent) VALUES (?, ?, -1)", rows)

    def of(self, key: str) -> list[str]:
        return [store for (store,) in self._db.execute("SELECT store FROM followers WHERE series = ?", (key,))]

    def owed(self, store: str, most: int) -> dict[str, int]:
        """Each series with the term of its farewell. Changes go ahead of what is only being sent again."""
        return dict(
            self._db.execute(f"SELECT f.series, f.term {_OWED} AND store = ? ORDER BY sent < 0 LIMIT ?", (store, most))
        )

    def behind(self) -> set[str]:
        """The stores that are owed anything."""
        return {store for (store,) in self._db.execute(f"SELECT DISTINCT store {_OWED}")}

    def is_short_of(self, key: str, store: str, revision: int) -> bool:
        query = "SELECT 1 FROM followers WHERE series = ? AND store = ? AND sent < ?"
        return bool(self._db.execute(query, (key, store, revision)).fetchone())

    def acknowledged(self, key: str, store: str, revision: int) -> None:
        self._db.execute(
            "UPDATE followers SET sent = ?, doubt = 0 WHERE series = ? AND store = ?", (revision, key, store)
        )

    def release(self, key: str, store: str) -> None:
        self._db.execute("DELETE FROM followers WHERE series = ? AND store = ?", (key, store))

    def owe_farewell(self, key: str, term: int) -> None:
        self._db.execute("UPDATE followers SET term = ? WHERE series = ?", (term, key))

    def owed_farewell(self, key: str) -> int | None:
        """The term in which the series went, while a store has yet to hear of that."""
        row = self._db.execute(f"SELECT f.term {_OWED} AND f.series = ? AND key IS NULL", (key,)).fetchone()
        return int(row[0]) if row else None

    def owe_again(self, key: str) -> None:
        self._db.execute("UPDATE followers SET sent = -1 WHERE series = ?", (key,))

    def owe_everything(self, store: str) -> None:
        """It may have lost its catalogue or its pool. That includes the series whose home it is."""
        self._db.execute("UPDATE followers SET sent = -1 WHERE store = ?", (store,))
        query = "INSERT OR IGNORE INTO followers (series, store, sent) SELECT key, home, -1 FROM series WHERE home = ?"
        self._db.execute(query, (store,))

    def doubt(self, key: str | None = None) -> None:
        self._db.execute("UPDATE followers SET doubt = 1 WHERE series = ?1 OR ?1 IS NULL", (key,))

    def doubters(self) -> set[str]:
        return {store for (store,) in self._db.execute("SELECT DISTINCT store FROM followers WHERE doubt")}

    def doubted(self, key: str) -> list[str]:
        return [
            store for (store,) in self._db.execute("SELECT store FROM followers WHERE series = ? AND doubt", (key,))
        ]
