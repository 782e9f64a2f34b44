"""How often a kernel is timed. `run(n)` gives the mean seconds of n calls."""

from __future__ import annotations

import math
from collections.abc import Callable

_SAMPLE = 200e-6  # a sample is the mean of as many calls as fill this
_COLD = 0.4e-3  # more than cold caches and a sleeping pool add to a short run
_LONG = 10e-3  # and more than another process does
_CONTENDER, _FAR_BEHIND = 1.3, 1.5  # times the best
_LEAST_MARGIN = 0.05
_FEWEST = ((3e-3, 4), (50e-3, 3), (math.inf, 2))  # samples of a leader, by its seconds
_LEAST_SPENT, _BUDGET = 0.5e-3, 2e-3


def is_settled(first: float, undisturbed: bool, best: float) -> bool:
    """Whether one cold run says all that there is to know."""
    return first > _CONTENDER * best + _LONG or (undisturbed and first > _FAR_BEHIND * best + _COLD)


def fixed(
    run: Callable[[int], float], first: float, count: int, length: float = _SAMPLE
) -> tuple[float, ...]:
    """`count` warm samples, of `length` seconds, of a kernel that has taken `first` once."""
    times = [first if first >= _LONG else _warm(run, run(1), length)]
    while len(times) <= count:
        times.append(run(math.ceil(length / min(times))))
    return tuple(times[1:])


def raced(
    run: Callable[[int], float], first: float, best: float, share: float
) -> tuple[float, ...]:
    """Samples until the kernel is clearly behind `best`, or has had its `share` of the budget.

    Noise only adds time, so the margin by which its fastest sample may trail shrinks with each.
    """
    once = run(1)
    if min(first, once) > _CONTENDER * best + _COLD:
        return (min(first, once),)
    times, spent = [_warm(run, once)], 0.0
    fewest = next(count for below, count in _FEWEST if times[0] < below)
    while True:
        number = math.ceil(_SAMPLE / min(times))
        times.append(run(number))
        spent += number * times[-1]
        margin = max((_CONTENDER - 1) / len(times), _LEAST_MARGIN)
        behind = min(times) > (1 + margin) * best and spent >= _LEAST_SPENT
        if behind or (len(times) >= fewest and spent >= share * _BUDGET):
            return tuple(times[1:] if times[0] == max(times) else times)  # it may not be warm


def _warm(run: Callable[[int], float], once: float, length: float = _SAMPLE) -> float:
    return once if once >= length else run(math.ceil(length / once))
