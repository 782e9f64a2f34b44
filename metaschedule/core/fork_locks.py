"""Locks that a fork waits for.

A forked child has only the thread that forked. A lock that another thread held would stay locked,
and what it guards would stay half changed.
"""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Iterable
from typing import Any

_registry = threading.RLock()  # guards the list, and so is its first entry
_locks: list[Any] = [_registry]


def fork_waits_for(lock: threading.RLock) -> threading.RLock:
    """Make every fork wait until no other thread holds `lock`."""
    with _registry:
        _locks.append(lock)
    return lock


def _acquire_all() -> None:
    """Other threads take them in any order, so this holds none while it waits for one."""
    busy = _registry
    while True:
        with busy:
            taken = list(itertools.takewhile(lambda each: each.acquire(blocking=False), _locks))
            if len(taken) == len(_locks):
                return
            busy = _locks[len(taken)]
            _release(taken)


def _release(locks: Iterable[Any] = _locks) -> None:
    for each in list(locks):
        each.release()


if hasattr(os, "register_at_fork"):  # a system without it has no fork either
    os.register_at_fork(before=_acquire_all, after_in_parent=_release, after_in_child=_release)
