"""A second copy of what a `Database` has stored, for when `cp` overwrites the first."""

from __future__ import annotations

import itertools
import os
import pickle
import tempfile
import threading
import weakref
import zlib
from typing import TYPE_CHECKING, Any

from metaschedule.core.errors import DatabaseError
from metaschedule.core.fork_locks import fork_waits_for
from metaschedule.database import rows
from metaschedule.database.rows import Row

if TYPE_CHECKING:
    from metaschedule.database.database import Database

_IN_MEMORY = 32 << 20


class Written:
    """Batches of rows, compressed. Only this process ever reads them."""

    def __init__(self) -> None:
        self.settings: dict[str, Any] = {}
        self._spool = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._batches: list[tuple[int, int, bool]] = []  # start, length and `force`
        self._lock = fork_waits_for(threading.RLock())
        self.close = weakref.finalize(self, self._spool.close)

    def __bool__(self) -> bool:
        return bool(self._batches or self.settings)

    def keep(self, batch: list[Row], force: bool) -> None:
        packed = zlib.compress(pickle.dumps(batch), 1)
        with self._lock:
            try:
                start = self._spool.seek(0, os.SEEK_END)
                self._spool.write(packed)
            except OSError as error:
                raise DatabaseError(
                    f"cannot write in {tempfile.gettempdir()}: {error.strerror}. Free some space "
                    "there or set TMPDIR, and run again. Earlier records are safe."
                ) from None
            self._batches.append((start, len(packed), force))

    def hand_over(self, database: Database) -> None:
        with self._lock:
            for key, value in self.settings.items():
                database._set_setting(key, value)
            # A trial is a batch of its own, and a commit for each would take long.
            for force, batches in itertools.groupby(self._batches, lambda each: each[2]):
                found = (row for start, length, _ in batches for row in self._read(start, length))
                database._store(map(rows.from_row, found), force)
            self._batches.clear()

    def _read(self, start: int, length: int) -> Any:
        self._spool.seek(start)
        return pickle.loads(zlib.decompress(self._spool.read(length)))
