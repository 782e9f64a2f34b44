"""Locks that a fork waits for.

A forked child has only the thread that forked. A lock that another thread held would stay locked,
and what it guards would stay half changed.
"""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any, TypeVar

_Lock = TypeVar("_Lock")
_registry = threading.RLock()
_locks: weakref.WeakSet[Any] = weakref.WeakSet()
_held: list[Any] = []


def fork_waits_for(lock: _Lock) -> _Lock:
    """Make every fork wait until no other thread holds `lock`, a `threading.RLock`."""
    with _registry:
        _locks.add(lock)
    return lock


def _acquire_all() -> None:
    """Other threads take them in any order, so this holds none while it waits for one."""
    busy: Any = _registry
    while True:
        busy.acquire()
        taken, busy = [busy], _registry
        if _registry.acquire(blocking=False):
            taken.append(_registry)
            for busy in list(_locks):
                if not busy.acquire(blocking=False):
                    break
                taken.append(busy)
            else:
                _held.extend(taken)
                return
        for each in taken:
            each.release()


def _release_all() -> None:
    taken, _held[:] = _held[:], []
    for each in taken:
        each.release()


if hasattr(os, "register_at_fork"):  # a system without it has no fork either
    os.register_at_fork(
        before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all
    )
