"""Which of several times count. Noise only adds time, so both rules leave out slow ones."""

from __future__ import annotations

from collections.abc import Sequence

_CALM = 1.1  # a round that is slower than the fastest by more than this factor was disturbed
_FEWEST_CALM = 3
_PASSES_FOR_TWO = 4


def calm_rounds(paces: Sequence[float]) -> tuple[int, ...]:
    """The positions of the undisturbed rounds, given a typical time of each. At least three count.

    calm_rounds([1.05, 3.0, 1.0, 4.0, 1.0]) == (0, 2, 4)
    """
    limit = max(_CALM * min(paces), *sorted(paces)[:_FEWEST_CALM])
    return tuple(position for position, pace in enumerate(paces) if pace <= limit)


def fastest_passes(times: Sequence[float]) -> tuple[int, ...]:
    """The positions of a program's two fastest times, or of the fastest among up to three.

    fastest_passes([3.0, 1.0, 5.0, 2.0]) == (1, 3)
    """
    by_time = sorted(range(len(times)), key=times.__getitem__)
    return tuple(sorted(by_time[: 2 if len(times) >= _PASSES_FOR_TWO else 1]))
