"""A database's file: reaching it, sharing it, and noticing when another takes its place.

SQLite finds a journal by the file's name, and applies it to whichever file has that name. So there
is no write-ahead log, which lasts as long as a run, and no connection outlives its transaction.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import sqlite3
import struct
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from metaschedule.core.errors import DatabaseError
from metaschedule.core.fork_locks import fork_waits_for
from metaschedule.database import schema

BUSY_SECONDS = 60
_F_OFD_SETLK = 37  # a Python built against an old C library lacks the name
_LARGEST_PAGE = 1 << 16
_FIRST_CLAIM = 1 << 48  # far past the bytes that SQLite locks
_ADVICE = {
    sqlite3.SQLITE_NOTADB: "It is not a database. To read a log, use `metaschedule import`.",
    sqlite3.SQLITE_CORRUPT: "The file is damaged. Restore it from a copy.",
    sqlite3.SQLITE_READONLY: "It is read-only. Copy it to a place where you may write.",
    sqlite3.SQLITE_FULL: "Free some space and run again. Earlier records are safe.",
    sqlite3.SQLITE_IOERR: "The disk may be full. Earlier records are safe.",
    sqlite3.SQLITE_BUSY: f"Another process has held it for {BUSY_SECONDS} s. Try again later.",
    sqlite3.SQLITE_CANTOPEN: "Check that its folder exists, and that you may use it.",
}
_DAMAGE = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)

# Closing a file drops all of the process's locks on it, and a connection must not cross a fork.
_TURN = fork_waits_for(threading.RLock())


class Lost(DatabaseError):
    """The database that was opened no longer stands under its name."""


class DatabaseFile:
    def __init__(self, path: Path, create: bool) -> None:
        self.path, self._real = path, Path(os.path.realpath(path))
        self._memory = _connect("file::memory:") if str(path) == ":memory:" else None
        self._closed = False
        self._anchor: int | None = None  # keeps the file alive, whatever becomes of its name
        self._identity: tuple[str] | None = None
        self._last: tuple[Any, ...] | None = None  # the last record seen, as none is ever deleted
        if self._memory is None:
            _check_path(path, create)
        with self._guarded():
            with self._connected("rwc") as connection:
                if not schema.version_of(connection, path):
                    if not create:
                        raise DatabaseError(f"{str(path)!r} is empty. Tune or import to fill it.")
                    connection.execute("BEGIN IMMEDIATE")
                    schema.upgrade(connection, schema.version_of(connection, path))
                self._identity, self._last = _marks(connection)
            if self._memory is None:
                # Closing such a descriptor, as the collector may at any time, drops no lock.
                self._anchor = os.open(self._real, os.O_PATH)
                self._release = weakref.finalize(self, os.close, self._anchor)

    def close(self) -> None:
        with _TURN:
            self._closed = True
            self._release() if self._memory is None else self._memory.close()

    def require_open(self) -> None:
        if self._closed:
            raise DatabaseError(f"cannot use the database {str(self.path)!r}: it is closed")

    def query(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        deadline = time.monotonic() + BUSY_SECONDS
        with self._guarded():
            while True:
                # Without write access, a file of version 1 is read without locks. What is read
                # then holds only if nobody has written meanwhile.
                unlocked = self._lacks_log() and self._state()
                try:
                    with self._connected() as connection:
                        connection.execute("BEGIN")
                        schema.disguise(connection, self._verify(connection))
                        found = connection.execute(statement, values).fetchall()
                    if not unlocked or unlocked == self._state():
                        return found
                except (sqlite3.Error, Lost):
                    if not unlocked or unlocked == self._state():
                        raise
                if time.monotonic() > deadline:
                    raise DatabaseError(f"{str(self.path)!r} keeps changing. Try again later.")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """The first write to a file of an earlier version upgrades it."""
        with self._guarded():
            self._leave_log()
            with self._connected() as connection:
                self._verify(connection)
                # Every commit waits for the disk, but no more often than a power cut calls for.
                connection.execute("PRAGMA synchronous = NORMAL")
                connection.execute("PRAGMA cache_size = -32768")
                connection.execute("BEGIN IMMEDIATE")
                schema.upgrade(connection, self._verify(connection))
                yield connection
                seen = _marks(connection)
            self._identity, self._last = seen
            self._check_name()

    @contextlib.contextmanager
    def claimed(self, claims: Mapping[int, str]) -> Iterator[None]:
        """Hold numbers that nobody else may, or raise the number's message. A kill frees them."""
        if self._memory is not None or not self._writable():
            yield
            return
        with self._guarded():
            self._check_name()
            held = os.open(self._real, os.O_RDWR)
        try:
            with self._guarded():
                for number, message in sorted(claims.items()):
                    try:
                        _lock(held, fcntl.F_WRLCK, _FIRST_CLAIM + number % _FIRST_CLAIM, 1)
                    except BlockingIOError:
                        raise DatabaseError(message) from None
            yield
        finally:
            with _TURN, contextlib.suppress(OSError), open(held, "rb"):
                _lock(held, fcntl.F_UNLCK, 0, 0)  # a forked child would hold them on

    def refuge(self) -> Path:
        """Where a lost database can go on: its new name, or a file with what is left of it."""
        own = Path(f"/proc/self/fd/{self._anchor}")
        with _TURN:
            name, overwritten = own.readlink(), self._is_at(self._real)
            # NFS gives a deleted file a name that lasts only while the file is open.
            if not overwritten and self._is_at(name) and not name.name.startswith(".nfs"):
                return name
            folder = self._real.parent if _may_write(self._real.parent) else None
            made, copy = tempfile.mkstemp(".db", f"{self._real.stem:.100}.rescued-", folder)
            os.close(made)
            if not overwritten:
                shutil.copyfile(own, copy)
            return Path(copy)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        name = repr(str(self.path))
        with _TURN:
            self.require_open()
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                self._check_name()
                advice = _ADVICE.get(_code(error), "")
                message = f"cannot use the database {name}: {error}. {advice}"
                raise DatabaseError(message.rstrip()) from None
            except UnicodeEncodeError as error:
                text = f"{error.object!r:.60}"
                raise DatabaseError(f"a database cannot hold the text {text}") from None

    @contextlib.contextmanager
    def _connected(self, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        """A connection that commits if all goes well."""
        if self._memory is not None:
            with self._memory:
                yield self._memory
            return
        self._check_name()
        if os.path.exists(self._real) and not self._writable():
            mode = "ro&immutable=1" if self._lacks_log() else "ro"
        self._disown_journal()
        address = f"{self._real.as_uri()}?mode={mode}"
        with contextlib.closing(_connect(address)) as connection, connection:
            yield connection

    def _disown_journal(self) -> None:
        """Set aside the journal of a file that was replaced in the middle of a commit."""
        journal = Path(f"{self._real}-journal")
        with contextlib.suppress(FileNotFoundError, PermissionError):
            pages = journal.read_bytes()
            if mark := schema.MARK.search(pages):
                with open(self._real, "rb") as file:
                    first = file.read(_LARGEST_PAGE)
                # A backup has the same mark, but fewer commits.
                if mark[0] not in first or _commits(first) < _commits(pages):
                    journal.replace(f"{journal}.stray")

    def _writable(self) -> bool:
        return _may_write(self._real) and _may_write(self._real.parent)

    def _lacks_log(self) -> bool:
        """Whether reading would make a write-ahead log, which is not ours to make."""
        if self._memory is not None or self._writable() or os.path.exists(f"{self._real}-wal"):
            return False
        with open(self._real, "rb") as file:
            return file.read(19)[18:] == b"\x02"

    def _state(self) -> tuple[int, int, bool]:
        found = os.stat(self._real)
        return found.st_mtime_ns, found.st_size, os.path.exists(f"{self._real}-wal")

    def _leave_log(self) -> None:
        """End version 1's write-ahead log. SQLite does not wait for the lock that this needs."""
        deadline = time.monotonic() + BUSY_SECONDS
        while self._identity is None:
            try:
                with self._connected() as connection:
                    self._verify(connection)
                    connection.execute("PRAGMA journal_mode = DELETE")
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.005 + os.urandom(1)[0] / 5000)

    def _is_at(self, name: Path) -> bool:
        try:
            return self._anchor is None or os.path.samestat(os.fstat(self._anchor), os.stat(name))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def _check_name(self) -> None:
        if not self._is_at(self._real):
            fate = "replaced" if os.path.exists(self._real) else "deleted or renamed"
            raise Lost(f"the database {str(self.path)!r} was {fate} while it was in use.")

    def _verify(self, connection: sqlite3.Connection) -> int:
        """The file's version. `cp` keeps the file and changes what it holds."""
        try:
            version = schema.version_of(connection, self.path)
            if version:
                identity, last = _marks(connection, self._last and self._last[0])
                if self._identity in (None, identity) and self._last in (None, last):
                    return version
        except DatabaseError:
            pass
        except sqlite3.Error as error:
            if _code(error) not in _DAMAGE:
                raise
        raise Lost(f"the database {str(self.path)!r} was overwritten while it was in use.")


def _marks(connection: sqlite3.Connection, record: Any = None) -> tuple[Any, Any]:
    """What tells a database from others, and a record of it, by default the last."""
    identity = connection.execute("SELECT json FROM settings WHERE key = 'identity'")
    last = connection.execute(
        "SELECT id, timestamp, identity FROM main.records "
        "WHERE id = coalesce(?, (SELECT max(id) FROM main.records))",
        (record,),
    )
    return next(iter(identity.fetchall()), None), next(iter(last.fetchall()), None)


def _commits(pages: bytes) -> int:
    """SQLite's count of changes, from the first page among these. 0 without that page."""
    return int.from_bytes(pages.partition(b"SQLite format 3\0")[2][8:12], "big")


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


def _lock(file: int, kind: int, start: int, length: int) -> None:
    """A lock of this descriptor's own, which SQLite's locks neither meet nor release."""
    fcntl.fcntl(file, _F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0))


def _may_write(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=True)


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
