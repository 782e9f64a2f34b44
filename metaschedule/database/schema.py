"""The tables of a database, and opening a file without harming one that is not ours."""

from __future__ import annotations

import os
import sqlite3
import time
from pathlib import Path

from metaschedule.errors import DatabaseError

APPLICATION_ID = int.from_bytes(b"MSch")
SCHEMA_VERSION = 1
BUSY_SECONDS = 60

# `texts` holds each JSON value that records share, once, under its hash. A task is a workload on a
# target; its `baseline` is the first reference time stored. `rank` is NULL for a failure.
_SCHEMA = f"""
CREATE TABLE texts (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE tasks (
    id INTEGER PRIMARY KEY, workload_key TEXT NOT NULL, target_key TEXT NOT NULL,
    workload INTEGER NOT NULL REFERENCES texts, target INTEGER NOT NULL REFERENCES texts,
    family TEXT NOT NULL, is_foreign INTEGER NOT NULL, args_info TEXT NOT NULL,
    shape TEXT NOT NULL, baseline REAL,
    UNIQUE (workload_key, target_key)
);
CREATE TABLE records (
    id INTEGER PRIMARY KEY, task INTEGER NOT NULL REFERENCES tasks, identity INTEGER NOT NULL,
    rank REAL, run TEXT NOT NULL, "order" INTEGER NOT NULL, status TEXT NOT NULL, error TEXT,
    key TEXT NOT NULL, final INTEGER NOT NULL, reference REAL, drift REAL NOT NULL,
    elapsed REAL NOT NULL, timestamp REAL NOT NULL, timings TEXT NOT NULL, phases TEXT NOT NULL,
    decisions TEXT NOT NULL, samples TEXT NOT NULL,
    workload INTEGER NOT NULL REFERENCES texts, target INTEGER NOT NULL REFERENCES texts,
    environment INTEGER NOT NULL REFERENCES texts, sketch INTEGER NOT NULL REFERENCES texts,
    UNIQUE (task, timestamp, identity)
);
CREATE INDEX records_by_rank ON records (task, rank);
CREATE TABLE settings (key TEXT PRIMARY KEY, json TEXT NOT NULL);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {SCHEMA_VERSION}
"""

_ADVICE = {
    sqlite3.SQLITE_NOTADB: "It is not a database. To read a log, use `metaschedule import`.",
    sqlite3.SQLITE_CORRUPT: "The file is damaged. Restore it from a copy.",
    sqlite3.SQLITE_READONLY: "It is read-only. Copy it to a place where you may write.",
    sqlite3.SQLITE_FULL: "Free some space and run again. Earlier records are safe.",
    sqlite3.SQLITE_IOERR: "The disk may be full. Earlier records are safe.",
    sqlite3.SQLITE_BUSY: f"Another process has held it for {BUSY_SECONDS} s. Try again later.",
    sqlite3.SQLITE_CANTOPEN: "Check that its folder exists, and that you may use it.",
}


def explain(path: Path, error: sqlite3.Error) -> DatabaseError:
    advice = _ADVICE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "")
    return DatabaseError(f"cannot use the database {str(path)!r}: {error}. {advice}".rstrip())


def connect(path: Path, create: bool) -> sqlite3.Connection:
    """A connection, in autocommit mode, to a database of this version."""
    if os.path.isdir(path):
        raise DatabaseError(f"{str(path)!r} is a folder. Name a database file.")
    if not create and not os.path.exists(path):
        raise DatabaseError(f"there is no database {str(path)!r}. Tune or import to make one.")
    if os.path.isfile(path) and os.path.getsize(path) == 1:  # SQLite would take it for empty
        raise DatabaseError(f"{str(path)!r} is not a database. Name another file.")
    connection = sqlite3.connect(
        _address(path), BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
    try:
        connection.execute("PRAGMA trusted_schema = OFF")
        if _is_empty(connection, path):
            if not create:
                raise DatabaseError(f"{str(path)!r} is empty. Tune or import to fill it.")
            _initialise(connection, path)
        # With a write-ahead log, this loses no commit when a process dies, and a power cut can
        # lose the last commits but not damage the file.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA cache_size = -32768")
    except BaseException:
        connection.close()
        raise
    return connection


def _address(path: Path) -> str:
    if str(path) == ":memory:":
        return "file::memory:"
    file = Path(os.path.realpath(path))
    writable = all(os.access(each, os.W_OK, effective_ids=True) for each in (file, file.parent))
    if writable or not os.path.exists(file):
        return file.as_uri()
    # A reader too would make the log's files beside the database, unless it is `immutable`.
    return file.as_uri() + ("?mode=ro" if os.path.exists(f"{file}-wal") else "?immutable=1")


def _is_empty(connection: sqlite3.Connection, path: Path) -> bool:
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return True
    if application != APPLICATION_ID:
        raise DatabaseError(f"{str(path)!r} is another program's database. Name another file.")
    if version != SCHEMA_VERSION:
        raise DatabaseError(
            f"{str(path)!r} has schema version {version}, from a newer metaschedule; "
            f"this one reads version {SCHEMA_VERSION}. Upgrade metaschedule."
        )
    return False


def _initialise(connection: sqlite3.Connection, path: Path) -> None:
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # SQLite does not wait for this lock when two processes create one file at once.
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if _is_empty(connection, path):
            for statement in _SCHEMA.split(";"):
                connection.execute(statement)
