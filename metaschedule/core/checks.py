"""The checks that every count and time limit given by a user pass."""

from __future__ import annotations

import math
import numbers
from typing import Any

from metaschedule.core.errors import ArgumentError, MetaScheduleError

_LONGEST_TIMEOUT = 86_400


def whole(
    name: str, value: Any, least: int = 1, error: type[MetaScheduleError] = ArgumentError
) -> int:
    """`value` as an int. NumPy's integers will do."""
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise error(f"{name} must be a whole number of at least {least}, not {value!r:.60}")
    return int(value)


def whole_or_none(name: str, value: Any, least: int = 1) -> int | None:
    return None if value is None else whole(name, value, least)


def check_timeout(value: Any) -> float:
    if not isinstance(value, numbers.Real) or math.isnan(value) or float(value) <= 0:
        raise ArgumentError(f"timeout must be a positive number of seconds, not {value!r:.60}")
    return min(float(value), _LONGEST_TIMEOUT)
