"""The way to TVM, which works in processes of its own because it can crash or hang."""

from __future__ import annotations

import importlib
import math
import sys
from types import ModuleType
from typing import Any, NamedTuple

from metaschedule.core.errors import MetaScheduleError
from metaschedule.measurement.worker import borrowed

UNUSED = "unused"  # the value of a decision that only other sketches have
_SECONDS = 300  # enough to import TVM with all its intrinsics


class Program(NamedTuple):
    """A module of one function and its target, each as TVM's JSON."""

    module: str
    target: str


class Buffer(NamedTuple):
    """An argument of the function."""

    shape: tuple[int, ...]
    dtype: str
    written: bool


class Tiling(NamedTuple):
    """All ways to write `extent` as a product of `levels` factors, outermost first.

    The last is at most `innermost`, and those from `position` on make a multiple of `multiple`.
    """

    extent: int
    levels: int
    innermost: int
    position: int = 0
    multiple: int = 1


class Scheduled(NamedTuple):
    """A program's hash, and TVM's own form of each decision with the index of its instruction."""

    key: str
    samples: tuple[tuple[int, Any], ...]


def require_tvm() -> Any:
    try:
        return importlib.import_module("tvm")
    except ImportError:
        raise MetaScheduleError("TVM's problems need: pip install 'metaschedule[tvm]'") from None


def worker_module(name: str) -> ModuleType:
    # TVM imports PyTorch if it can, which would triple the time that a worker takes to start.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    try:
        require_tvm()
        return importlib.import_module(f"{__package__}.{name}")
    finally:
        if sys.modules["torch"] is None:  # the worker's next problem may need it
            del sys.modules["torch"]


def ask(program: Program, method: str, *arguments: Any) -> Any:
    """Call a method of the program's `schedules.Design`, in the worker that holds it."""
    with borrowed("tvm") as (worker,):
        worker.most_jobs = math.inf  # it compiles nothing, so it does not wear out
        return worker.call(_SECONDS, _answer, program, method, arguments)


def _answer(program: Program, method: str, arguments: tuple[Any, ...]) -> Any:
    return getattr(worker_module("schedules").design(program), method)(*arguments)
