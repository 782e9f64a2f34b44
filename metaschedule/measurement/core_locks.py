"""Turns on a machine's cores, among the processes of all its users."""

from __future__ import annotations

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from metaschedule.core import host
from metaschedule.core.errors import TuningError


@contextlib.contextmanager
def own_cores() -> Iterator[None]:
    """Wait until no other thread or worker on this machine builds or times on our cores.

    Each core has a lock, which ends with its process. Taking them in order rules out deadlock.
    They are folders, since whoever can read a folder can lock it.
    """
    with contextlib.ExitStack() as stack:
        for core in host.cores():
            path = Path(tempfile.gettempdir(), f"metaschedule-core-{core}")
            try:
                if not path.exists():
                    _make_for_all(path)
                folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            except OSError as error:
                raise TuningError(
                    f"cannot open {str(path)!r}, the lock of core {core}: {error.strerror}. "
                    "Remove it, or give this machine's workers another TMPDIR."
                ) from None
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def _make_for_all(path: Path) -> None:
    """The folder appears readable by all from its first moment, whatever our umask."""
    with tempfile.TemporaryDirectory(dir=path.parent) as aside:
        draft = Path(aside, "lock")
        (draft / "keep").mkdir(parents=True)  # a rename would replace an empty one that is in use
        draft.chmod(0o755)
        try:
            draft.rename(path)
        except OSError:
            if not path.exists():
                raise
