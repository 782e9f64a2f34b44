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


def _within(fn: Function, x: Value, limit: float) -> Value:
    """NaN stays."""
    x = fn.select(fn.compare("gt", x, limit), constant(limit, x.dtype), x)
    return fn.select(fn.compare("lt", x, -limit), constant(-limit, x.dtype), x)


def in_powers_of_two(fn: Function, x: Value, shift: float) -> tuple[Value, Value]:
    """n + `shift` and r, where x = n * ln 2 + r. The shift must be large enough to round n."""
    shifted = fn.intrinsic("fmuladd", x, 1 / math.log(2), shift)
    n = fn.binary("fsub", shifted, shift)
    for part in (_LN2_HIGH, _LN2_LOW):
        x = fn.intrinsic("fmuladd", n, -part, x)
    return shifted, x


def _reduced(fn: Function, x: Value) -> tuple[Value, Value]:
    """n and q, where exp(x) = 2 ** n * (1 + q)."""
    shift = 1.5 * 2**52  # leaves the nearest whole number in the lowest bits
    shifted, r = in_powers_of_two(fn, x, shift)
    bits = [fn.convert("bitcast", each, "int64") for each in (shifted, constant(shift, x.dtype))]
    return fn.binary("sub", *bits), fn.binary("fmul", r, polynomial(fn, r, _EXPM1))


def _exp_less_one(fn: Function, x: Value) -> Value:
    """For an `x` whose exponential is a normal number."""
    n, q = _reduced(fn, x)
    scale = _power_of_two(fn, n)
    return fn.intrinsic("fmuladd", scale, q, fn.binary("fsub", scale, 1))


def _power_of_two(fn: Function, n: Value) -> Value:
    return fn.convert("bitcast", fn.binary("shl", fn.binary("add", n, 1023), 52), "float64")


def _exp(fn: Function, x: Value) -> Value:
    n, q = _reduced(fn, _within(fn, x, 750))
    half = fn.binary("ashr", n, 1)  # two factors reach the subnormal numbers and infinity
    first, second = _power_of_two(fn, half), _power_of_two(fn, fn.binary("sub", n, half))
    return fn.binary("fmul", fn.binary("fmul", fn.binary("fadd", q, 1), first), second)


def _tanh(fn: Function, x: Value) -> Value:
    less_one = _exp_less_one(fn, fn.binary("fmul", fn.intrinsic("fabs", _within(fn, x, 20)), 2))
    return fn.intrinsic("copysign", fn.binary("fdiv", less_one, fn.binary("fadd", less_one, 2)), x)


def _erf(fn: Function, x: Value) -> Value:
    """By the series whose terms all have one sign."""
    near = _within(fn, x, 6)
    square = fn.binary("fmul", near, near)
    series = polynomial(fn, square, _ERF)
    series = fn.binary("fmul", series, _exp(fn, fn.binary("fmul", square, -1)))
    value = fn.binary("fmul", fn.binary("fmul", series, 2 / math.sqrt(math.pi)), near)
    return _within(fn, fn.select(fn.compare("ge", square, 36), x, value), 1)


def _log(fn: Function, x: Value) -> Value:
    """n * ln 2 + 2 * atanh((m - 1) / (m + 1)), where x = 2 ** n * m and m is near 1."""
    dtype, kind = x.dtype, np.finfo(x.dtype)
    whole, places = f"int{kind.bits}", kind.nmant
    tiny = fn.compare("lt", x, float(kind.smallest_normal))
    bits = fn.convert("bitcast", fn.select(tiny, fn.binary("fmul", x, 2.0**places), x), whole)
    root_half = int(np.array(math.sqrt(0.5), dtype).view(whole))
    exponent = fn.binary("ashr", fn.binary("sub", bits, root_half), places)
    m = fn.convert("bitcast", fn.binary("sub", bits, fn.binary("shl", exponent, places)), dtype)
    n = fn.convert("sitofp", fn.select(tiny, fn.binary("sub", exponent, places), exponent), dtype)
    s = fn.binary("fdiv", fn.binary("fsub", m, 1), fn.binary("fadd", m, 1))
    terms = [2 / (2 * k + 1) for k in range(places // 5 + 1)]
    value = fn.binary("fmul", s, polynomial(fn, fn.binary("fmul", s, s), terms))
    for part in (_LN2_LOW, _LN2_HIGH):
        value = fn.intrinsic("fmuladd", n, part, value)
    value = fn.select(fn.compare("lt", x, math.inf), value, x)
    value = fn.select(fn.compare("eq", x, 0), constant(-math.inf, dtype), value)
    return fn.select(fn.compare("lt", x, 0), constant(math.nan, dtype), value)


def _log1p(fn: Function, x: Value) -> Value:
    """The second term restores what the sum has rounded off."""
    total = fn.binary("fadd", x, 1)
    lost = fn.binary("fdiv", fn.binary("fsub", x, fn.binary("fsub", total, 1)), total)
    value = _log(fn, total)
    is_finite = fn.compare("lt", fn.intrinsic("fabs", value), math.inf)
    value = fn.select(is_finite, fn.binary("fadd", value, lost), value)
    return fn.select(fn.compare("eq", total, 1), x, value)


def _expm1(fn: Function, x: Value) -> Value:
    value = _exp_less_one(fn, _within(fn, x, 700))
    value = fn.select(fn.compare("gt", x, 700), _exp(fn, x), value)
    return fn.select(fn.compare("eq", x, 0), x, value)


def _power(fn: Function, x: Value, y: Value) -> Value:
    """With C's special cases. The error grows with the logarithm of the result."""
    size = fn.intrinsic("fabs", x)
    value = _exp(fn, fn.binary("fmul", y, _log(fn, size)))
    is_one = fn.both(fn.compare("eq", size, 1), fn.compare("eq", fn.intrinsic("fabs", y), math.inf))
    for operand, number in ((x, 1), (y, 0)):
        is_one = fn.binary("or", is_one, fn.compare("eq", operand, number))
    half = fn.binary("fmul", y, 0.5)
    is_whole, half_is_whole = (fn.compare("eq", fn.intrinsic("rint", e), e) for e in (y, half))
    is_odd = fn.binary("and", is_whole, fn.negate(half_is_whole))
    value = fn.select(is_odd, fn.intrinsic("copysign", value, x), value)
    is_negative = fn.both(fn.compare("lt", x, 0), fn.compare("gt", x, -math.inf))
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
        n, rest = fn.intrinsic("rint", fn.binary("fmul", x, 2 / math.pi)), x
        for part in _HALF_PI:
            rest = fn.intrinsic("fma", n, -part, rest)
        near = fn.compare("lt", fn.intrinsic("fabs", x), 2.0**45)
        return n, fn.select(near, rest, constant(math.nan, x.dtype))
    # Each product is exact, so its whole turns can be dropped however large it is.
    wide, fractions = fn.convert("fpext", x, "float64"), []
    for part in _TURNS:
        turns = fn.binary("fmul", wide, part)
        fractions.append(fn.binary("fsub", turns, fn.intrinsic("rint", turns)))
    turn = functools.reduce(functools.partial(fn.binary, "fadd"), fractions)
    quarters = fn.binary("fmul", turn, 4)
    n = fn.intrinsic("rint", quarters)
    rest = fn.binary("fmul", fn.binary("fsub", quarters, n), math.pi / 2)
    return fn.convert("fptrunc", n, x.dtype), fn.convert("fptrunc", rest, x.dtype)


def _sine(fn: Function, x: Value, quarters_ahead: int) -> Value:
    n, r = _quarter_turns(fn, x)
    places = np.finfo(x.dtype).nmant
    # The last bits of this sum are those of the whole number.
    shifted = fn.binary("fadd", n, 1.5 * 2**places + quarters_ahead)
    bits = fn.convert("bitcast", shifted, f"int{np.finfo(x.dtype).bits}")
    square, count = fn.binary("fmul", r, r), places // 7 + 2
    taylor = [(-1) ** (n // 2) / math.factorial(n) for n in range(2 * count + 1)]
    sine, cosine = polynomial(fn, square, taylor[1::2]), polynomial(fn, square, taylor[::2])
    is_even = fn.compare("eq", fn.binary("and", bits, 1), 0)
    value = fn.select(is_even, fn.binary("fmul", r, sine), cosine)
    in_first_half = fn.compare("eq", fn.binary("and", bits, 2), 0)
    value = fn.select(in_first_half, value, fn.binary("fmul", value, -1))
    return value if quarters_ahead else fn.select(fn.compare("eq", x, 0), x, value)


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
