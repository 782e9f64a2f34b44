"""Checks of operators' parameters, which often come from a command line or a spreadsheet."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from metaschedule.compiler.ir.dtypes import check_dtype
from metaschedule.compiler.ir.expr import Expr
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.core import checks
from metaschedule.core.errors import WorkloadError


def whole(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool):  # a slip in the order of the arguments
        value = str(value)
    return checks.whole(name, value, least, WorkloadError)


def check_sizes(**sizes: Any) -> None:
    for name, value in sizes.items():
        if not isinstance(value, Expr):
            whole(name, value, 0)


def check_flags(**flags: Any) -> None:
    for name, value in flags.items():
        if not isinstance(value, numbers.Integral | np.bool_) or value not in (0, 1):
            raise WorkloadError(f"{name} must be true or false, not {value!r:.60}")


def check_float(operator: str, dtype: str) -> None:
    if not is_float(check_dtype(dtype)):
        raise WorkloadError(f"{operator} takes dtype float32 or float64, or a half, not {dtype}")


def check_epsilon(epsilon: Any) -> None:
    if not isinstance(epsilon, numbers.Real) or not 0 <= float(epsilon) < math.inf:
        raise WorkloadError(f"epsilon must be a number of at least 0, not {epsilon!r:.60}")


def per_dimension(name: str, value: Any, rank: int, least: int = 1) -> list[int]:
    """One number for all spatial dimensions, or one for each."""
    if isinstance(value, str) or not isinstance(value, Sequence):
        value = [value] * rank
    if len(value) != rank:
        raise WorkloadError(f"{name} takes one number or {rank}, not {len(value)}")
    return [whole(name, each, least) for each in value]
