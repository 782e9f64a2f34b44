"""Functions in forms that keep the digits of small results, which the usual ones cancel."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr
from metaschedule.ops import stages

# P(Z > a) * exp(a * a / 2) as a ratio of polynomials, lowest power first: a minimax fit, with a
# relative error of 7e-9 up to the limit. Beyond it the probability is 0 in float32.
_TAIL_LIMIT = 15.0
_TAIL_ABOVE = (0.5, 0.43857805, 0.183418363, 0.0406872472, 0.00412200106)
_TAIL_BELOW = (1.0, 1.67504096, 1.2033219, 0.469947306, 0.101994047, 0.0103322101)
_FRACTION_TERMS = 20


def log1p(x: Expr) -> Any:
    """`log(1 + x)` for a finite x. The second term restores what the sum has rounded off."""
    total = 1 + x
    return te.log(total) + (x - (total - 1)) / total


def expm1(x: Expr) -> Any:
    """`exp(x) - 1` for x up to 0."""
    half = te.tanh(0.5 * x)
    return 2 * half / (1 - half)


def selu(x: Expr, alpha: float, gamma: float) -> Any:
    return gamma * te.if_then_else(x < 0, alpha * te.expm1(x), x)


def celu(x: Expr, alpha: float) -> Any:
    return te.if_then_else(x < 0, alpha * te.expm1(x / alpha), x)


def softplus(x: Expr) -> Any:
    return te.max(x, 0) + log1p(te.exp(-te.abs(x)))


def gelu(x: Expr) -> Any:
    if x.dtype == "float64":
        return te.if_then_else(x < -3, _far_gelu(te.max(x, -40)), stages.gelu(x))
    a = te.min(te.abs(x), _TAIL_LIMIT)
    ratio = a * _polynomial(a, _TAIL_ABOVE) / _polynomial(a, _TAIL_BELOW)
    return te.max(x, 0) - te.exp(-0.5 * a * a) * ratio


def tanh_gelu(x: Expr) -> Any:
    """`(1 + tanh(y)) / 2` is `sigmoid(2 * y)`."""
    return x * te.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


def _far_gelu(x: Expr) -> Any:
    """For x below -3, by the even part of Laplace's continued fraction for the normal tail."""
    square = x * x
    below = square + (4 * _FRACTION_TERMS + 1)
    for k in range(_FRACTION_TERMS, 0, -1):
        below = square + (4 * k - 3) - 2 * k * (2 * k - 1) / below
    return te.exp(-0.5 * square) * (square / below) * -math.sqrt(0.5 / math.pi)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Any:
    highest_first: Any = reversed(coefficients)
    return functools.reduce(lambda total, each: total * x + each, highest_first)
