"""The cores that we may use, which OpenMP hides.

With `OMP_PROC_BIND` or its like, loading a library such as XGBoost binds the loading thread to one
core. Our target would shrink, and our workers and threads would inherit that core. So the binding
is undone, once for each OpenMP runtime and thread: whatever narrows the thread later is meant.
"""

from __future__ import annotations

import ctypes
import os
import threading

from threadpoolctl import ThreadpoolController

_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


class _Seen(threading.local):
    def __init__(self) -> None:
        self.cores: set[int] = set()
        self.runtimes: set[str] = set()


_seen = _Seen()


def reclaim() -> set[int]:
    """The calling thread's cores, after giving it back those that OpenMP took."""
    if not (hasattr(os, "sched_getaffinity") and hasattr(os, "sched_setaffinity")):
        return set(range(os.cpu_count() or 1))
    cores = os.sched_getaffinity(0)
    if cores != _seen.cores and any(map(os.environ.get, _BINDING)):
        loaded = ThreadpoolController().select(user_api="openmp").info()
        if new := {each["filepath"] for each in loaded} - _seen.runtimes:
            _seen.runtimes |= new
            os.sched_setaffinity(0, cores.union(*[_taken(path, cores) for path in new]))
            cores = os.sched_getaffinity(0)
    _seen.cores = cores
    return cores


def _taken(path: str, cores: set[int]) -> set[int]:
    """The cores that a runtime found, if `cores` is the place that it gave this thread."""
    runtime = ctypes.CDLL(path)
    if not hasattr(runtime, "omp_get_place_num"):  # before OpenMP 4.5
        return set()
    own = runtime.omp_get_place_num()  # this binds a thread that it has not bound yet
    places = []
    for place in range(runtime.omp_get_num_places()):
        members = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
        runtime.omp_get_place_proc_ids(place, members)
        places.append(set(members))
    if own < 0 or places[own] != cores:
        return set()
    listed = cores.union(*places)  # fewer than it found, if the user gave it a list
    unchanged = listed <= _seen.cores and len(_seen.cores) == runtime.omp_get_num_procs()
    return _seen.cores if unchanged else listed


reclaim()
