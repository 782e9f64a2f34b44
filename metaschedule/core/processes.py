"""Processes for work that needs no quiet machine."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from metaschedule.core.garbage import collecting_seldom

_T = TypeVar("_T")


def in_processes(jobs: int, function: Callable[..., _T], calls: Iterable[Any]) -> Iterator[_T]:
    """`function(*arguments)` for each of `calls`, in their order."""
    import joblib

    # joblib takes a worker that has loaded a large table for leaking, and replaces it. No work is
    # lost. Its own thread gives the warning, so the filter cannot be a temporary one.
    warnings.filterwarnings("ignore", "A worker stopped while", module=r"joblib\.")
    processes = joblib.Parallel(jobs, return_as="generator", batch_size=1)
    results: Iterator[_T] = processes(joblib.delayed(_call)(function, each) for each in calls)
    return results


@collecting_seldom()
def _call(function: Callable[..., _T], arguments: Any) -> _T:
    return function(*arguments)
