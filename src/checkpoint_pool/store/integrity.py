"""Finds damage in the catalogue's file. A catalogue that is set aside is rebuilt from the volumes' tags."""

import asyncio
import logging
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from checkpoint_pool.adapters import systemd
from checkpoint_pool.model.units import HOUR

_WITH_RECORDS = "SELECT name FROM sqlite_master WHERE type = 'table' AND sql LIKE '%body BLOB%'"
_UNREADABLE = "NOT json_valid(CAST(body AS TEXT))"

log = logging.getLogger(__name__)


def damage(path: Path) -> str | None:
    """A full or failing disk, or a lock, is no damage."""
    if not path.exists():
        return None
    try:
        with closing(sqlite3.connect(path)) as database:
            database.text_factory = lambda text: text.decode(errors="replace")
            if (verdict := database.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                return " ".join(verdict.split())
            for (table,) in database.execute(_WITH_RECORDS).fetchall():
                if database.execute(f'SELECT 1 FROM "{table}" WHERE {_UNREADABLE}').fetchone():
                    return f"a record among its {table} cannot be read"
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return str(error)
    return None


def set_aside_if_damaged(path: Path) -> None:
    """An index or a line of a story is not worth the rest, so it first tries to do without those."""
    if not (why := damage(path)):
        return
    aside = path.with_name(f"damaged-{time.strftime('%Y%m%dT%H%M%S')}.sqlite")
    # The log comes first, so that it can never be applied to a new file.
    parts = {Path(f"{path}{suffix}"): f"{aside}{suffix}" for suffix in ("-wal", "-shm", "")}
    for part in filter(Path.exists, parts):
        shutil.copy(part, parts[part])
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("REINDEX")
        database.execute(f"DELETE FROM events WHERE {_UNREADABLE}")
    outcome = "mended"
    if damage(path):
        outcome = "rebuilt from the volumes' tags"
        for part in parts:
            part.unlink(missing_ok=True)
    log.error("the catalogue was damaged (%s). It is kept as %s, and %s", why, aside, outcome)


async def watch(path: Path) -> float:
    await asyncio.sleep(HOUR)
    if await asyncio.to_thread(damage, path):
        systemd.start_anew()
    return 0
