"""Finds damage in the catalogue's file. A catalogue that is set aside is rebuilt from the volumes' tags."""

import asyncio
import logging
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from checkpoint_pool.adapters import systemd
from checkpoint_pool.model.units import HOUR

_WITH_RECORDS = "SELECT name FROM sqlite_master WHERE type = 'table' AND sql LIKE '%body BLOB%'"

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
                if database.execute(f'SELECT 1 FROM "{table}" WHERE NOT json_valid(CAST(body AS TEXT))').fetchone():
                    return f"a record among its {table} cannot be read"
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return str(error)
    return None


def set_aside_if_damaged(path: Path) -> None:
    if why := damage(path):
        aside = path.with_name(f"damaged-{time.strftime('%Y%m%dT%H%M%S')}.sqlite")
        log.error("the catalogue is damaged (%s). It is kept as %s, and rebuilt from the volumes' tags", why, aside)
        # The log goes first, so that it can never be applied to a new file.
        for suffix in ("-wal", "-shm", ""):
            if (part := path.with_name(path.name + suffix)).exists():
                part.rename(f"{aside}{suffix}")


async def watch(path: Path) -> float:
    await asyncio.sleep(HOUR)
    if await asyncio.to_thread(damage, path):
        systemd.start_anew()
    return 0
