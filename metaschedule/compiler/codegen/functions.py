"""The C library's functions in line, so in vectors and on a GPU. The error is a few last places."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from metaschedule.compiler.codegen.function import Function, Value, constant

_LN2_HIGH = 355 / 512  # in so few bits that its multiples are exact
_LN2_LOW = -2.1219444005469058e-4
_EXPM1 = [1 / math.factorial(n) for n in range(1, 15)]  # over x, for |x| < ln(2) / 2
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)  # their sum
_TURN_BITS = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107  # 2 ** 196 / (2 * pi)
_TURNS = [(_TURN_BITS >> 196 - at & 2**28 - 1) * 2.0**-at for at in range(28, 197, 28)]
_ERF = [2**n / math.prod(range(1, 2 * n + 2, 2)) for n in range(100)]  # enough up to 6


def polynomial(fn: Function, x: Value, coefficients: Sequence[float]) -> Value:
    """The lowest power comes first."""
    terms = [constant(each, x.dtype) for each in reversed(coefficients)]
    return functools.reduce(lambda total, term: fn.intrinsic("fmuladd", total, x, term), terms)


def _with(fn: Function, opcode: str, x: Value, number: float) -> Value:
    return fn.binary(opcode, x, constant(number, x.dtype))


def _is(fn: Function, x: Value, relation: str, number: float) -> Value:
    return fn.compare(relation, x, constant(number, x.dtype))


def _within(fn: Function, x: Value, limit: float) -> Value:
    """NaN stays."""
    x = fn.select(_is(fn, x, "gt", limit), constant(limit, x.dtype), x)
    return fn.select(_is(fn, x, "lt", -limit), constant(-limit, x.dtype), x)


def _reduced(fn: Function, x: Value) -> tuple[Value, Value]:
    """n and q, where exp(x) = 2 ** n * (1 + q)."""
    shift = constant(1.5 * 2**52, x.dtype)  # leaves the nearest whole number in the lowest bits
    shifted = fn.intrinsic("fmuladd", x, constant(1 / math.log(2), x.dtype), shift)
    n = fn.binary("fsub", shifted, shift)
    for part in (_LN2_HIGH, _LN2_LOW):
        x = fn.intrinsic("fmuladd", n, constant(-part, x.dtype), x)
    bits = [fn.convert("bitcast", each, "int64") for each in (shifted, shift)]
    return fn.binary("sub", *bits), fn.binary("fmul", x, polynomial(fn, x, _EXPM1))


def _power_of_two(fn: Function, n: Value) -> Value:
    return fn.convert("bitcast", _with(fn, "shl", _with(fn, "add", n, 1023), 52), "float64")


def _exp(fn: Function, x: Value) -> Value:
    n, q = _reduced(fn, _within(fn, x, 750))
    half = _with(fn, "ashr", n, 1)  # two factors reach the subnormal numbers and infinity
    first, second = _power_of_two(fn, half), _power_of_two(fn, fn.binary("sub", n, half))
    return fn.binary("fmul", fn.binary("fmul", _with(fn, "fadd", q, 1), first), second)


def _tanh(fn: Function, x: Value) -> Value:
    n, q = _reduced(fn, _with(fn, "fmul", fn.intrinsic("fabs", _within(fn, x, 20)), 2))
    scale = _power_of_two(fn, n)
    less_one = fn.intrinsic("fmuladd", scale, q, _with(fn, "fsub", scale, 1))
    return fn.intrinsic("copysign", fn.binary("fdiv", less_one, _with(fn, "fadd", less_one, 2)), x)


def _erf(fn: Function, x: Value) -> Value:
    """By the series whose terms all have one sign."""
    near = _within(fn, x, 6)
    square = fn.binary("fmul", near, near)
    series = fn.binary(
        "fmul", polynomial(fn, square, _ERF), _exp(fn, _with(fn, "fmul", square, -1))
    )
    value = fn.binary("fmul", _with(fn, "fmul", series, 2 / math.sqrt(math.pi)), near)
    return _within(fn, fn.select(_is(fn, square, "ge", 36), x, value), 1)


def _log(fn: Function, x: Value) -> Value:
    """n * ln 2 + 2 * atanh((m - 1) / (m + 1)), where x = 2 ** n * m and m is near 1."""
    dtype, kind = x.dtype, np.finfo(x.dtype)
    whole, places = f"int{kind.bits}", kind.nmant
    tiny = _is(fn, x, "lt", float(kind.smallest_normal))
    bits = fn.convert("bitcast", fn.select(tiny, _with(fn, "fmul", x, 2.0**places), x), whole)
    root_half = int(np.array(math.sqrt(0.5), dtype).view(whole))
    exponent = _with(fn, "ashr", _with(fn, "sub", bits, root_half), places)
    m = fn.convert("bitcast", fn.binary("sub", bits, _with(fn, "shl", exponent, places)), dtype)
    n = fn.convert("sitofp", fn.select(tiny, _with(fn, "sub", exponent, places), exponent), dtype)
    s = fn.binary("fdiv", _with(fn, "fsub", m, 1), _with(fn, "fadd", m, 1))
    terms = [2 / (2 * k + 1) for k in range(places // 5 + 1)]
    value = fn.binary("fmul", s, polynomial(fn, fn.binary("fmul", s, s), terms))
    for part in (_LN2_LOW, _LN2_HIGH):
        value = fn.intrinsic("fmuladd", n, constant(part, dtype), value)
    value = fn.select(_is(fn, x, "lt", math.inf), value, x)
    value = fn.select(_is(fn, x, "eq", 0), constant(-math.inf, dtype), value)
    return fn.select(_is(fn, x, "lt", 0), constant(math.nan, dtype), value)


def _log1p(fn: Function, x: Value) -> Value:
    """The second term restores what the sum has rounded off."""
    total = _with(fn, "fadd", x, 1)
    lost = fn.binary("fdiv", fn.binary("fsub", x, _with(fn, "fsub", total, 1)), total)
    value = _log(fn, total)
    value = fn.select(
        _is(fn, fn.intrinsic("fabs", value), "lt", math.inf), fn.binary("fadd", value, lost), value
    )
    return fn.select(_is(fn, total, "eq", 1), x, value)


def _expm1(fn: Function, x: Value) -> Value:
    n, q = _reduced(fn, _within(fn, x, 700))
    scale = _power_of_two(fn, n)
    value = fn.intrinsic("fmuladd", scale, q, _with(fn, "fsub", scale, 1))
    value = fn.select(_is(fn, x, "gt", 700), _exp(fn, x), value)
    return fn.select(_is(fn, x, "eq", 0), x, value)


def _power(fn: Function, x: Value, y: Value) -> Value:
    """With C's special cases. The error grows with the logarithm of the result."""
    size = fn.intrinsic("fabs", x)
    value = _exp(fn, fn.binary("fmul", y, _log(fn, size)))
    is_one = fn.both(_is(fn, size, "eq", 1), _is(fn, fn.intrinsic("fabs", y), "eq", math.inf))
    is_one = fn.binary("or", fn.binary("or", is_one, _is(fn, x, "eq", 1)), _is(fn, y, "eq", 0))
    is_whole, half_is_whole = (
        fn.compare("eq", fn.intrinsic("rint", each), each)
        for each in (y, _with(fn, "fmul", y, 0.5))
    )
    is_odd = fn.binary("and", is_whole, fn.negate(half_is_whole))
    value = fn.select(is_odd, fn.intrinsic("copysign", value, x), value)
    is_negative = fn.both(_is(fn, x, "lt", 0), _is(fn, x, "gt", -math.inf))
    value = fn.select(fn.both(is_negative, fn.negate(is_whole)), constant(math.nan, x.dtype), value)
    return fn.select(is_one, constant(1, x.dtype), value)


def _in_double(function: Callable[..., Value]) -> Callable[..., Value]:
    def apply(fn: Function, *operands: Value) -> Value:
        if operands[0].dtype == "float64":
            return function(fn, *operands)
        wide = [fn.convert("fpext", each, "float64") for each in operands]
        return fn.convert("fptrunc", function(fn, *wide), "float32")

    return apply


def _quarter_turns(fn: Function, x: Value) -> tuple[Value, Value]:
    """n and r, where x = n * pi / 2 + r up to whole turns. A float64 past 2 ** 45 gives NaN."""
    if x.dtype == "float64":
        n, rest = fn.intrinsic("rint", _with(fn, "fmul", x, 2 / math.pi)), x
        for part in _HALF_PI:
            rest = fn.intrinsic("fma", n, constant(-part, x.dtype), rest)
        near = _is(fn, fn.intrinsic("fabs", x), "lt", 2.0**45)
        return n, fn.select(near, rest, constant(math.nan, x.dtype))
    # Each product is exact, so its whole turns can be dropped however large it is.
    wide, fractions = fn.convert("fpext", x, "float64"), []
    for part in _TURNS:
        turns = _with(fn, "fmul", wide, part)
        fractions.append(fn.binary("fsub", turns, fn.intrinsic("rint", turns)))
    quarters = _with(
        fn, "fmul", functools.reduce(functools.partial(fn.binary, "fadd"), fractions), 4
    )
    n = fn.intrinsic("rint", quarters)
    rest = _with(fn, "fmul", fn.binary("fsub", quarters, n), math.pi / 2)
    return fn.convert("fptrunc", n, x.dtype), fn.convert("fptrunc", rest, x.dtype)


def _sine(fn: Function, x: Value, quarters_ahead: int) -> Value:
    n, r = _quarter_turns(fn, x)
    places = np.finfo(x.dtype).nmant
    # The last bits of this sum are those of the whole number.
    shifted = _with(fn, "fadd", n, 1.5 * 2**places + quarters_ahead)
    bits = fn.convert("bitcast", shifted, f"int{np.finfo(x.dtype).bits}")
    square, count = fn.binary("fmul", r, r), places // 7 + 2
    sine, cosine = (
        polynomial(
            fn, square, [(-1) ** k / math.factorial(2 * k + odd) for k in range(count + 1 - odd)]
        )
        for odd in (1, 0)
    )
    value = fn.select(
        _is(fn, _with(fn, "and", bits, 1), "eq", 0), fn.binary("fmul", r, sine), cosine
    )
    value = fn.select(
        _is(fn, _with(fn, "and", bits, 2), "eq", 0), value, _with(fn, "fmul", value, -1)
    )
    return value if quarters_ahead else fn.select(_is(fn, x, "eq", 0), x, value)


IN_LINE: dict[str, Callable[..., Value]] = {
    "exp": _exp,  # these three only for float64
    "tanh": _tanh,
    "erf": _erf,
    "log": _log,
    "log1p": _log1p,
    "expm1": _in_double(_expm1),
    "pow": _in_double(_power),
    "sin": functools.partial(_sine, quarters_ahead=0),
    "cos": functools.partial(_sine, quarters_ahead=1),
}
