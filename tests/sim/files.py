"""Each host's own files, and its catalogue."""

import errno
import sqlite3
import time
from pathlib import PurePosixPath
from types import SimpleNamespace

from sim.hosts import edge, effect, here, process


class HostPath(PurePosixPath):
    """`files` has each path's content, which is None for a directory, and its time."""

    def _entry(self):
        if str(self) not in here().files:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", str(self))
        return here().files[str(self)]

    def exists(self):
        return str(self) in here().files

    def stat(self):
        return SimpleNamespace(st_mtime=self._entry()[1])

    def read_bytes(self):
        return self._entry()[0]

    def read_text(self):
        return self.read_bytes().decode()

    def write_text(self, text):
        write_whole(self, text.encode())

    def mkdir(self, mode=0, parents=False, exist_ok=False):
        here().files.setdefault(str(self), (None, time.time()))

    def chmod(self, mode):
        pass

    def iterdir(self):
        return [HostPath(path) for path in here().files if path.rpartition("/")[0] == str(self)]

    def unlink(self, missing_ok=False):
        if not missing_ok:
            self._entry()
        with effect("file"):
            here().files.pop(str(self), None)

    rmdir = unlink


def write_whole(path, content, mode=0, owner=-1):
    with effect("file"):
        here().files[str(path)] = (content, time.time())


def remove_tree(root, ignore_errors):
    with effect("file"):
        here().files = {path: each for path, each in here().files.items() if not f"{path}/".startswith(f"{root}/")}


class Rows(list):
    fetchall = list.copy

    def fetchone(self):
        return self[0] if self else None


class Database:
    """Real SQLite in memory. Each commit is a side effect, and a crash rolls back what was under way."""

    def __init__(self, path, isolation_level):
        host = here()
        self._db = host.database = host.database or sqlite3.connect(":memory:", isolation_level=isolation_level)
        process().on_death[self] = self._db.rollback
        self._answers = {}

    def _run(self, method, statement, values):
        process()
        self._answers.clear()
        if not self._db.in_transaction:
            edge("catalogue")
        cursor = method(statement, values)
        if not self._db.in_transaction:
            edge("catalogue")
        return cursor

    def execute(self, statement, values=()):
        if not statement.startswith("SELECT"):
            return self._run(self._db.execute, statement, values)
        process()
        # An idle store asks the same things again and again.
        if (question := (statement, *values)) not in self._answers:
            self._answers[question] = Rows(self._db.execute(statement, values))
        return self._answers[question]

    def executemany(self, statement, rows):
        return self._run(self._db.executemany, statement, rows)
