"""Sends log records to the journal, with the job and the series that their first words name as fields."""

import logging
import os
import re
import socket
import struct
from collections.abc import Callable

SOCKET = "/run/systemd/journal/socket"

_LONGEST = 60_000
_SUBJECT = re.compile(r"(?:detaching )?job (?P<job>[0-9]+(?:_[0-9]+)?)\b(?:, series (?P<of>[\w-]+))?|series ([\w-]+)")
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}

series_of: list[Callable[[str], str | None]] = []
"""How a service finds a job's series, for messages that name only the job."""


def subject(message: str) -> list[tuple[str, str]]:
    """Only the start counts, since the rest may be a user's text. An array's task is also found by the array's id."""
    if not (match := _SUBJECT.match(message)):
        return []
    job, series = match["job"] or "", match["of"] or match[3]
    series = series or next(filter(None, (find(job) for find in series_of)), "")
    fields = [("SCKPT_JOB", job), ("SCKPT_JOB", job.partition("_")[0]), ("SCKPT_SERIES", series)]
    return [(name, value) for name, value in dict.fromkeys(fields) if value]


class Journal(logging.StreamHandler):  # type: ignore[type-arg]
    """What the journal does not take goes to stderr."""

    def __init__(self, identifier: str, address: str = SOCKET) -> None:
        super().__init__()
        self._identifier, self._address = identifier, address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setblocking(False)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = self.format(record)
            fields = [
                ("MESSAGE", message),
                ("PRIORITY", str(_PRIORITIES.get(record.levelno, 2))),
                ("SYSLOG_IDENTIFIER", self._identifier),
                *subject(message),
            ]
            self._socket.sendto(b"".join(_field(*each) for each in fields), self._address)
        except Exception:
            super().emit(record)


def _field(name: str, text: str) -> bytes:
    """With its length, so that no line of a value can pass for another field."""
    value = text.encode(errors="backslashreplace")[:_LONGEST]
    return name.encode() + b"\n" + struct.pack("<Q", len(value)) + value + b"\n"


def handler(identifier: str) -> logging.Handler:
    """A shell can inherit JOURNAL_STREAM, so it must be what stderr leads to."""
    stderr = os.fstat(2)
    is_journal = os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"
    return Journal(identifier) if is_journal else logging.StreamHandler()
