"""Inside the worker: call a `Problem`'s functions, and check and time what it builds."""

from __future__ import annotations

import copy
import dataclasses
import functools
import gc
import math
import os
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from metaschedule.core.errors import ArgumentError
from metaschedule.core.user_code import is_installed_file
from metaschedule.measurement import sampling
from metaschedule.measurement.core_locks import FOLDER_VARIABLE
from metaschedule.measurement.interfaces import Measurement
from metaschedule.problems import outputs

_TICK = 1e-12  # a time of zero was below its clock's resolution
_held = SimpleNamespace()  # the problem, its working inputs, and the function last built


class Misuse(ArgumentError):
    """The problem breaks its contract. That ends the run, unlike an exception in its own code."""


def follow(folder: str, path: list[str], environment: dict[str, str]) -> None:
    os.chdir(folder)
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    os.environ.clear()
    os.environ.update(environment | {FOLDER_VARIABLE: ""})  # we act in our parent's turn


def load(problem: Any) -> None:
    _held.problem, _held.expected = problem, copy.deepcopy(problem.expected)
    _held.inputs = copy.deepcopy(problem.inputs)


def recording(status: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """An exception in the user's code becomes a measurement with this status, and its place."""

    def decorate(job: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(job)
        def run(*arguments: Any) -> Any:
            try:
                return job(*arguments)
            except Misuse as error:
                raise ArgumentError(str(error)) from None
            except outputs.WrongResult as error:
                return Measurement(status="wrong_result", error=str(error))
            except (Exception, SystemExit) as error:
                return Measurement(status=status, error=_described(error))

        return run

    return decorate


def _described(error: BaseException) -> str:
    """With the innermost line of the user's own code, and what a compiler that it ran has said."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [e for e in frames if not is_installed_file(e.filename) and "<frozen" not in e.filename]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    said = getattr(error, "stderr", None) or ""
    said = said.decode(errors="replace") if isinstance(said, bytes) else said
    return f"{type(error).__name__}: {error!s:.2000}{place} {said!s:.2000}".strip()


def measurement(seconds: Sequence[float], metrics: dict[str, float]) -> Measurement:
    """Of times that the user's code has taken, which are a failure unless all is finite."""
    if min(seconds) < 0 or not all(map(math.isfinite, (*seconds, *metrics.values()))):
        found = {"seconds": list(seconds), **metrics}
        return Measurement(status="crash", error=f"it has measured {found!r:.200}")
    return Measurement({(): tuple(each or _TICK for each in seconds)}, metrics=metrics)


@recording("crash")
def measure(decisions: tuple[Any, ...]) -> Measurement:
    given = _held.problem.measure(_held.problem._point(decisions))
    if isinstance(given, Measurement):
        return given
    named = dict(given) if isinstance(given, Mapping) else {"seconds": given}
    metrics = {str(name): _number(each, given) for name, each in named.items()}
    if (seconds := metrics.pop("seconds", -1.0)) < 0:
        raise _misuse(given)
    return measurement([seconds], metrics)


def _number(value: Any, given: Any) -> float:
    if (
        isinstance(value, bool)
        or not hasattr(value, "__float__")
        or getattr(value, "shape", ()) != ()
    ):
        raise _misuse(given)
    return float(value)


def _misuse(given: Any) -> Misuse:
    return Misuse(
        f"measure of {_held.problem.name!r} must return a number of seconds, or a dict of numbers "
        f'with "seconds" among them, not {given!r:.80}. To fail a trial, raise an exception.'
    )


@recording("build_error")
def build(decisions: tuple[Any, ...]) -> None:
    _held.function = _held.problem.build(_held.problem._point(decisions))
    if not callable(_held.function):
        raise Misuse(
            f"build of {_held.problem.name!r} must return a function, not {_held.function!r:.80}"
        )


def _wait_for_gpu() -> None:
    """PyTorch and Triton return when they have launched a kernel, before it has run."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()


@recording("crash")
def check() -> float:
    """Check one call, and give its seconds."""
    began = time.perf_counter()
    result = _held.function(*_held.inputs)
    _wait_for_gpu()
    seconds = time.perf_counter() - began
    if result is None:
        raise Misuse(f"the function that {_held.problem.name!r} builds must return its result")
    problem = _held.problem
    if outputs.changed(_held.inputs, problem.inputs):
        raise outputs.WrongResult("it has changed its inputs")
    outputs.require_close(result, _held.expected, problem.inputs, problem.tolerance)
    outputs.spoil(result)
    if outputs.changed(_held.inputs, problem.inputs):  # the result was a view of one
        _held.inputs = copy.deepcopy(problem.inputs)
    return seconds


@recording("crash")
def time_checked(first: float, best: float, repeats: int | None) -> Measurement:
    """Time it, and check it again: a race, or a buffer that is not cleared, shows only later."""

    def run(number: int) -> float:
        function, inputs = _held.function, _held.inputs
        began = time.perf_counter()
        for _ in range(number):
            function(*inputs)
        _wait_for_gpu()
        return max(time.perf_counter() - began, _TICK) / number

    again = check()  # the first call may have compiled something
    if isinstance(again, Measurement):
        return dataclasses.replace(again, error=f"on its second call, {again.error}")
    _wait_for_gpu()
    gc.disable()
    try:
        once = min(first, again)
        times = (
            sampling.fixed(run, once, repeats) if repeats else sampling.raced(run, once, best, 1)
        )
    finally:
        gc.enable()
    last = check()
    return last if isinstance(last, Measurement) else Measurement({(): times})
