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
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from metaschedule.core.errors import ArgumentError
from metaschedule.measurement import sampling
from metaschedule.measurement.core_locks import FOLDER_VARIABLE
from metaschedule.measurement.interfaces import Measurement
from metaschedule.problems import outputs

_TICK = 1e-12  # a time of zero was below its clock's resolution
_held = SimpleNamespace()  # the problem, its working inputs, and the function last built


class _Misuse(ArgumentError):
    """The problem breaks its contract. That ends the run, unlike an exception in its own code."""


def follow(folder: str, path: list[str], environment: dict[str, str]) -> None:
    os.chdir(folder)
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    os.environ.clear()
    os.environ.update(environment | {FOLDER_VARIABLE: ""})  # we act in our parent's turn


def load(problem: Any) -> None:
    _held.problem, _held.expected = problem, copy.deepcopy(problem.expected)
    _held.inputs = copy.deepcopy(problem.inputs)


def _recording(status: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """An exception in the user's code becomes a measurement with this status, and its place."""

    def decorate(job: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(job)
        def run(*arguments: Any) -> Any:
            try:
                return job(*arguments)
            except _Misuse as error:
                raise ArgumentError(str(error)) from None
            except outputs.WrongResult as error:
                return Measurement(status="wrong_result", error=str(error))
            except (Exception, SystemExit) as error:
                frames = traceback.extract_tb(error.__traceback__)
                own = [
                    f" ({e.filename}, line {e.lineno})" for e in frames if e.filename != __file__
                ]
                said = getattr(error, "stderr", None) or ""  # of a compiler that it ran
                text = f"{type(error).__name__}: {error}{''.join(own[:1])} {said!s:.1000}"
                return Measurement(status=status, error=text.strip())

        return run

    return decorate


@_recording("crash")
def measure(decisions: tuple[Any, ...]) -> Measurement:
    given = _held.problem.measure(_held.problem._point(decisions))
    if isinstance(given, Measurement):
        return given
    named = dict(given) if isinstance(given, Mapping) else {"seconds": given}
    metrics = {str(name): _number(each, given) for name, each in named.items()}
    if (seconds := metrics.pop("seconds", -1.0)) < 0:
        raise _misuse(given)
    if not all(map(math.isfinite, (seconds, *metrics.values()))):
        return Measurement(status="crash", error=f"measure gave {given!r:.200}")
    return Measurement({(): (seconds or _TICK,)}, metrics=metrics)


def _number(value: Any, given: Any) -> float:
    if (
        isinstance(value, bool)
        or not hasattr(value, "__float__")
        or getattr(value, "shape", ()) != ()
    ):
        raise _misuse(given)
    return float(value)


def _misuse(given: Any) -> _Misuse:
    return _Misuse(
        f"measure of {_held.problem.name!r} must return a number of seconds, or a dict of numbers "
        f'with "seconds" among them, not {given!r:.80}. To fail a trial, raise an exception.'
    )


@_recording("build_error")
def build(decisions: tuple[Any, ...]) -> None:
    _held.function = _held.problem.build(_held.problem._point(decisions))
    if not callable(_held.function):
        raise _Misuse(
            f"build of {_held.problem.name!r} must return a function, not {_held.function!r:.80}"
        )


@_recording("crash")
def check() -> float:
    """Check one call, and give its seconds."""
    began = time.perf_counter()
    result = _held.function(*_held.inputs)
    seconds = time.perf_counter() - began
    if result is None:
        raise _Misuse(f"the function that {_held.problem.name!r} builds must return its result")
    problem = _held.problem
    if outputs.changed(_held.inputs, problem.inputs):
        raise outputs.WrongResult("it has changed its inputs")
    outputs.require_close(result, _held.expected, problem.inputs, problem.tolerance)
    outputs.spoil(result)
    if outputs.changed(_held.inputs, problem.inputs):  # the result was a view of one
        _held.inputs = copy.deepcopy(problem.inputs)
    return seconds


@_recording("crash")
def time_checked(first: float, best: float, repeats: int | None) -> Measurement:
    """Time it, and check it again: a race, or a buffer that is not cleared, shows only later."""

    def run(number: int) -> float:
        function, inputs = _held.function, _held.inputs
        began = time.perf_counter()
        for _ in range(number):
            function(*inputs)
        return max(time.perf_counter() - began, _TICK) / number

    again = check()  # the first call may have compiled something
    if isinstance(again, Measurement):
        return dataclasses.replace(again, error=f"on its second call, {again.error}")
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
