"""The check that every count given by a user passes."""

from __future__ import annotations

import numbers
from typing import Any

from metaschedule.core.errors import ArgumentError, MetaScheduleError


def whole(
    name: str, value: Any, least: int = 1, error: type[MetaScheduleError] = ArgumentError
) -> int:
    """`value` as an int. NumPy's integers will do."""
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise error(f"{name} must be a whole number of at least {least}, not {value!r:.60}")
    return int(value)


def whole_or_none(name: str, value: Any, least: int = 1) -> int | None:
    return None if value is None else whole(name, value, least)
