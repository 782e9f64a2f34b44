"""Arithmetic on elements that `te` does not have. `Context.map` makes a stage of a function."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.models.stages.context import Context, Unsupported


def divide(a: Expr, b: Expr) -> Any:
    """Integers round toward zero."""
    if is_float(a.dtype):
        return a / b
    below = a // b
    return te.if_then_else((below < 0) & (below * b != a), below + 1, below)


def floor(x: Expr) -> Expr:
    whole = x.astype("int64").astype(x.dtype)
    return te.if_then_else(te.abs(x) < 2.0**52, te.if_then_else(x < whole, whole - 1, whole), x)


def sign(x: Expr) -> Any:
    return te.if_then_else(x > 0, 1, te.if_then_else(x < 0, -1, x)).astype(x.dtype)


def clip(x: Any, low: Any, high: Any) -> Any:
    """A bound that is None is left out. If the bounds cross, `high` wins."""
    x = x if low is None else te.max(x, low)
    return x if high is None else te.min(x, high)


def power(context: Context, x: Tensor, exponent: Tensor) -> Tensor:
    """One constant exponent that is small and whole multiplies."""
    try:
        (y,) = set(context.numbers(exponent))
    except (Unsupported, ValueError):
        y = math.nan
    whole = y % 1 == 0
    if not is_float(x.dtype) and not (whole and 0 <= y <= 16):
        raise Unsupported("an integer with an exponent that is not one small whole number")
    if not math.isfinite(y) or (whole and abs(y) > 16):
        return context.map(lambda base, power: (base**power).astype(x.dtype), x, exponent)

    def function(base: Expr, _: Expr) -> Any:
        if whole:
            value = functools.reduce(operator.mul, [base] * int(abs(y)) or [te.const(1, x.dtype)])
        else:
            value = te.sqrt(base) if abs(y) == 0.5 else te.exp(abs(y) * te.log(base))
        return value if y >= 0 else 1 / value

    return context.map(function, x, exponent)
