"""The exact remainder of floats. `a - trunc(a / b) * b` loses it when the quotient is rounded."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from metaschedule import te
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.models.stages.context import Context

_DIGITS = 53
_REACH = 600  # half of any exponent that occurs is within this
_DIRECT_BITS = 6  # of a shift, which an int64 can take at once


def _product(a: Any, b: Any, modulus: Any) -> Any:
    """`a * b % modulus`. The quotient is estimated so nearly that the wrapped rest is exact."""
    estimate = a.astype("float64") * b.astype("float64") / modulus.astype("float64")
    return (a * b - estimate.astype("int64") * modulus) % modulus


def fmod(context: Context, a: Tensor, b: Tensor) -> Tensor:
    """C's `fmod`, of float32 or float64.

    With `|a| = A * 2**(e + d)` and `|b| = B * 2**e` in integers, it is `(A * 2**d % B) * 2**e`.
    """
    powers = context.constant(2.0 ** np.arange(-_REACH, _REACH))

    def scaled(value: Any, exponent: Any) -> Any:
        half = exponent // 2
        return value.astype("float64") * powers[_REACH + half] * powers[_REACH + exponent - half]

    def exponent_of(value: Any) -> Any:
        rough = te.floor(te.log(te.abs(value).astype("float64")) / math.log(2))
        return te.if_then_else(te.abs(rough) < math.inf, rough, 0).astype("int64") - _DIGITS

    high, low = (context.map(exponent_of, each) for each in (a, b))
    above, below = (
        context.map(lambda value, e: scaled(te.abs(value), -e).astype("int64"), *pair)
        for pair in ((a, high), (b, low))
    )
    shift = context.map(lambda e, f: te.max(e - f, 0), high, low)
    bits = _DIRECT_BITS if a.dtype == "float64" else _DIRECT_BITS // 2
    rest = context.map(lambda d, m: (te.const(1, "int64") << (d >> bits)) % m, shift, below)
    for bit in reversed(range(bits)):
        rest = context.map(
            lambda r, d, m, bit=bit: _product(r, r << (d >> bit & 1), m), rest, shift, below
        )
    rest = context.map(lambda r, n, m: _product(r, n % m, m), rest, above, below)

    def result(u: Any, v: Any, r: Any, e: Any) -> Any:
        size = scaled(r, e).astype(a.dtype)
        defined = (te.abs(u) < math.inf) & (te.abs(v) > 0)
        value = te.if_then_else(te.abs(u) < te.abs(v), u, te.if_then_else(u < 0, -size, size))
        return te.if_then_else(defined, value, math.nan)

    return context.map(result, a, b, rest, low)


def _is_opposed(rest: Any, divisor: Any) -> Any:
    return (rest != 0) & ((rest < 0) ^ (divisor < 0))


def modulo(context: Context, a: Tensor, b: Tensor) -> Tensor:
    """Python's `a % b`."""
    rest = fmod(context, a, b)
    return context.map(lambda r, v: te.if_then_else(_is_opposed(r, v), r + v, r), rest, b)


def floor_divide(context: Context, a: Tensor, b: Tensor) -> Tensor:
    """Python's `a // b`, but by zero it is `a / b`."""

    def element(u: Any, v: Any, rest: Any) -> Any:
        near = (u - rest) / v - _is_opposed(rest, v).astype(a.dtype)
        whole = te.floor(near) + (near - te.floor(near) > 0.5).astype(a.dtype)
        return te.if_then_else(v == 0, u / v, whole)

    return context.map(element, a, b, fmod(context, a, b))
