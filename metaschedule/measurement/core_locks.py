"""Turns on a machine's cores, among the processes of all its users."""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

import filelock

from metaschedule.core import host
from metaschedule.core.errors import TuningError

# Names the folder of the locks, by default the temporary one. If it is empty, none are taken.
FOLDER_VARIABLE = "METASCHEDULE_LOCKS"
_POLL_SECONDS = 0.01  # more frequent attempts would disturb the timing that they wait for
_SILENT_SECONDS = 300


class _Thread(threading.local):
    has_turn = False


_thread = _Thread()


@contextlib.contextmanager
def own_cores() -> Iterator[None]:
    """Wait until no other thread or process on this machine builds or times on our cores.

    Each core has a lock, which ends with its process. Taking them in order rules out deadlock.
    A thread that has its turn may enter again.
    """
    folder = os.environ.get(FOLDER_VARIABLE, tempfile.gettempdir())
    if _thread.has_turn or not folder:
        yield
        return
    cores = host.cores()
    with contextlib.ExitStack() as stack:
        # Whoever waits holds the queue's lock, so the one that has just had its turn goes behind.
        with _locked(Path(folder, f"metaschedule-queue-{cores[0]}.lock")):
            for core in cores:
                stack.enter_context(_locked(Path(folder, f"metaschedule-core-{core}.lock")))
        _thread.has_turn = True
        try:
            yield
        finally:
            _thread.has_turn = False


@functools.lru_cache(maxsize=1024)
def _lock(path: Path, process: int) -> filelock.BaseFileLock:
    """Making one takes longer than taking it. A forked process needs its own."""
    return filelock.FileLock(path, mode=0o666)  # for all users, whatever our umask


def _locked(path: Path) -> contextlib.AbstractContextManager[object]:
    lock = _lock(path, os.getpid())
    while True:
        try:
            return lock.acquire(_SILENT_SECONDS, _POLL_SECONDS)
        except filelock.Timeout:
            warnings.warn(
                f"waiting for another tuner on these cores, which holds {str(path)!r}. "
                "If it is suspended, resume it or end it.",
                stacklevel=1,
            )
        except OSError as error:
            raise TuningError(
                f"cannot open the lock {str(path)!r}: {error.strerror}. Remove it, or name "
                f"another folder in {FOLDER_VARIABLE} for all tuners on this machine."
            ) from None
