"""What follows from the shipped data and takes long to make, kept in the user's cache.

Each state of this package's source has a folder of its own, so nothing there is ever stale.
Where the cache cannot be read or written, values are simply made again.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import shutil
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from metaschedule import version
from metaschedule.core.identity import cache_folder, identity

_UNUSED_SECONDS = 7 * 86400  # after which the folder of another source is deleted
_T = TypeVar("_T")


def get(key: str) -> Any:
    """The value that was put there, or None."""
    with contextlib.suppress(OSError, sqlite3.Error, zlib.error):
        for (data,) in _connection().execute("SELECT value FROM kept WHERE key = ?", [key]):
            return pickle.loads(zlib.decompress(data))
    return None


def put(key: str, value: Any) -> None:
    data = zlib.compress(pickle.dumps(value), 1)
    with contextlib.suppress(OSError, sqlite3.Error):
        _connection().execute("REPLACE INTO kept VALUES (?, ?)", [key, data])


def kept(key: str, make: Callable[[], _T]) -> _T:
    """What `make()` gives, made only once."""
    if (value := get(key)) is None:
        put(key, value := make())
    return value  # type: ignore[no-any-return]


def _connection() -> sqlite3.Connection:
    return _opened(cache_folder(), os.getpid(), threading.get_ident())


@functools.cache
def _opened(root: Path, *_owner: int) -> sqlite3.Connection:
    folder = root / "derived" / identity(version)
    folder.mkdir(parents=True, exist_ok=True)
    folder.touch()
    for other in folder.parent.iterdir():
        if other.stat().st_mtime < time.time() - _UNUSED_SECONDS:
            shutil.rmtree(other, ignore_errors=True)
    connection = sqlite3.connect(folder / "kept.db", isolation_level=None)
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 10000;"
        "CREATE TABLE IF NOT EXISTS kept (key TEXT PRIMARY KEY, value BLOB);"
    )
    return connection
