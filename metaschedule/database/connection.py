"""A database's file: opening it, sharing it, and noticing when another takes its place.

SQLite finds a journal by the file's name, and applies it to whichever file has that name. So there
is no write-ahead log, which would last as long as a run, and no connection outlives a transaction.

Only SQLite may open the file: closing any other descriptor of it drops this process's locks.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from metaschedule.core.errors import DatabaseError
from metaschedule.core.fork_locks import fork_waits_for
from metaschedule.database import schema

BUSY_SECONDS = 60
_ADVICE = {
    sqlite3.SQLITE_NOTADB: "It is not a database. To read a log, use `metaschedule import`.",
    sqlite3.SQLITE_CORRUPT: "The file is damaged. Restore it from a copy.",
    sqlite3.SQLITE_READONLY: "It is read-only. Copy it to a place where you may write.",
    sqlite3.SQLITE_FULL: "Free some space and run again. Earlier records are safe.",
    sqlite3.SQLITE_IOERR: "The disk may be full. Earlier records are safe.",
    sqlite3.SQLITE_BUSY: f"Another process has held it for {BUSY_SECONDS} s. Try again later.",
    sqlite3.SQLITE_CANTOPEN: "Check that its folder exists, and that you may use it.",
}

# Held while a connection is in use, since a connection must not cross a fork.
_TURN = fork_waits_for(threading.RLock())


class DatabaseFile:
    """A file of an earlier version is read through an upgraded copy, until the first write."""

    def __init__(self, path: Path, create: bool) -> None:
        self.path, self._real = path, Path(os.path.realpath(path))
        self.written = self._closed = False
        self._in_memory = str(path) == ":memory:"
        # The whole database if it is in memory, or else the copy of an earlier version.
        self._private = _connect("file::memory:") if self._in_memory else None
        self._copied: object = None  # the state of the file that was copied
        self._inode: os.stat_result | None = None
        self._identity: tuple[str] | None = None
        self._last: tuple[Any, ...] | None = None  # the last record seen, as none is ever deleted
        if not self._in_memory:
            _check_path(path, create)
        with self._guarded(), self._connected("rwc") as connection:
            if not schema.version_of(connection, path):
                if not create:
                    raise DatabaseError(f"{str(path)!r} is empty. Tune or import to fill it.")
                connection.execute("BEGIN IMMEDIATE")
                schema.upgrade(connection, schema.version_of(connection, path))
            self._identity, self._last = _marks(connection)
            self._inode = None if self._in_memory else os.stat(self._real)

    def close(self) -> None:
        with _TURN:
            self._closed = True
            if self._private is not None:
                self._private.close()

    def require_open(self) -> None:
        if self._closed:
            raise DatabaseError(f"cannot use the database {str(self.path)!r}: it is closed")

    def query(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        with self._guarded(), self._connected() as connection:
            connection.execute("BEGIN")
            if self._check_identity(connection) < schema.SCHEMA_VERSION:
                return self._upgraded_copy(connection).execute(statement, values).fetchall()
            return connection.execute(statement, values).fetchall()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """The first write to a file of an earlier version upgrades it."""
        with self._guarded():
            if self._identity is None:
                self._leave_write_ahead_log()
            with self._connected() as connection:
                # The setting with which a commit outlasts a power cut, with a rollback journal.
                connection.execute("PRAGMA synchronous = EXTRA")
                connection.execute("PRAGMA cache_size = -32768")
                connection.execute("BEGIN IMMEDIATE")
                schema.upgrade(connection, self._check_identity(connection))
                yield connection
                seen = _marks(connection)
            self.written, (self._identity, self._last) = True, seen

    @contextlib.contextmanager
    def claimed(self, claims: Mapping[int, str]) -> Iterator[None]:
        """Lock some numbers. If another process holds one, raise the message that it maps to.

        The table `claims` names each number's last holder, and a holder keeps a lock file while it
        lives. So one file serves any number of claims, and a killed process holds none.
        """
        if self._in_memory or not self._writable():
            yield
            return
        own = secrets.randbits(48)
        with contextlib.ExitStack() as held:
            with self.transaction() as connection:
                for number, holder in connection.execute("SELECT * FROM claims").fetchall():
                    if number in claims:
                        with self._lock_file(holder, claims[number]):
                            pass
                held.enter_context(self._lock_file(own, "another run has taken its lock file"))
                connection.executemany(
                    "REPLACE INTO claims VALUES (?, ?)", [(number, own) for number in claims]
                )
            yield

    @contextlib.contextmanager
    def _lock_file(self, holder: int, message_if_taken: str) -> Iterator[None]:
        path = Path(f"{self._real}-run-{int(holder):012x}")
        lock = filelock.FileLock(path, timeout=0, mode=0o666, thread_local=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise DatabaseError(message_if_taken) from None
        try:
            yield
        finally:
            lock.release()
            with contextlib.suppress(OSError):
                path.unlink()

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Keep other threads out, and turn SQLite's errors into a `DatabaseError` with advice."""
        with _TURN:
            self.require_open()
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                if self._inode and (_code(error) == sqlite3.SQLITE_NOTADB or not self._in_place()):
                    raise self._lost() from None
                advice = _ADVICE.get(_code(error), "")
                message = f"cannot use the database {str(self.path)!r}: {error}. {advice}"
                raise DatabaseError(message.rstrip()) from None
            except UnicodeEncodeError as error:
                text = f"{error.object!r:.60}"
                raise DatabaseError(f"a database cannot hold the text {text}") from None

    @contextlib.contextmanager
    def _connected(self, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        """A connection that commits if all goes well."""
        if self._in_memory and self._private is not None:
            with self._private:
                yield self._private
            return
        if os.path.exists(self._real) and not self._writable():
            mode = self._read_only_mode()
        with self._opened(mode) as connection, connection:
            yield connection

    def _opened(self, mode: str) -> contextlib.closing[sqlite3.Connection]:
        return contextlib.closing(_connect(f"{self._real.as_uri()}?mode={mode}"))

    def _read_only_mode(self) -> str:
        """Reading version 1 with locks would make a write-ahead log, which is not ours to make."""
        unlocked = "ro&immutable=1"
        with contextlib.suppress(sqlite3.Error), self._opened(unlocked) as connection:
            if connection.execute("PRAGMA user_version").fetchone() == (1,):
                return "ro" if os.path.exists(f"{self._real}-wal") else unlocked
        return "ro"

    def _writable(self) -> bool:
        effective = os.access in os.supports_effective_ids
        places = self._real, self._real.parent
        return all(os.access(each, os.W_OK, effective_ids=effective) for each in places)

    def _upgraded_copy(self, connection: sqlite3.Connection) -> sqlite3.Connection:
        """A temporary database, which is made again when an older program has written the file."""
        files = filter(Path.exists, (self._real, Path(f"{self._real}-wal")))
        state = [(each.st_size, each.st_mtime_ns) for each in map(os.stat, files) if each.st_size]
        if self._private is None or state != self._copied:
            if self._private is not None:
                self._private.close()  # and not filled anew: a forked child may still read it
            self._private, self._copied = _connect(""), None
            connection.backup(self._private)
            with self._private:
                self._private.execute("BEGIN")
                schema.upgrade(self._private, schema.version_of(self._private, self.path))
            self._copied = state
        return self._private

    def _leave_write_ahead_log(self) -> None:
        """Version 1 has one. SQLite does not wait for the lock that ending it needs."""
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                with self._connected() as connection:
                    self._check_identity(connection)
                    connection.execute("PRAGMA journal_mode = DELETE")
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.005 + secrets.randbelow(50) / 1000)

    def _check_identity(self, connection: sqlite3.Connection) -> int:
        """The file's version, if it is still the database that was opened.

        `mv` changes the inode. `cp` keeps it, but another database has another identity, and a
        backup of this one lacks the last record.
        """
        with contextlib.suppress(DatabaseError):
            if self._in_place() and (version := schema.version_of(connection, self.path)):
                identity, last = _marks(connection, self._last and self._last[0])
                if self._identity in (None, identity) and self._last in (None, last):
                    return version
        raise self._lost()

    def _in_place(self) -> bool:
        try:
            return self._inode is None or os.path.samestat(self._inode, os.stat(self._real))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def _lost(self) -> DatabaseError:
        fate = "replaced" if os.path.exists(self._real) else "moved or deleted"
        return DatabaseError(
            f"the database {str(self.path)!r} was {fate} while it was in use, so nothing more is "
            "written there. If you still have the file, run again with it to resume."
        )


def _marks(connection: sqlite3.Connection, record: Any = None) -> tuple[Any, Any]:
    """The database's random identity, and what identifies one record, by default the last."""
    identity = connection.execute("SELECT json FROM settings WHERE key = 'identity'")
    last = connection.execute(
        "SELECT id, timestamp, identity FROM records "
        "WHERE id = coalesce(?, (SELECT max(id) FROM records))",
        (record,),
    )
    return next(iter(identity.fetchall()), None), next(iter(last.fetchall()), None)


def _check_path(path: Path, create: bool) -> None:
    if os.path.isdir(path):
        raise DatabaseError(f"{str(path)!r} is a folder. Name a database file.")
    if not create and not os.path.exists(path):
        raise DatabaseError(f"there is no database {str(path)!r}. Tune or import to make one.")
    if os.path.isfile(path) and os.path.getsize(path) == 1:  # SQLite would take it for empty
        raise DatabaseError(f"{str(path)!r} is not a database. Name another file.")


def _connect(address: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        address, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
    connection.execute("PRAGMA trusted_schema = OFF")
    schema.define_functions(connection)
    return connection


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
