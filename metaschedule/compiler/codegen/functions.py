"""The C library's functions in line, so in vectors and on a GPU. The error is a few last places."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from metaschedule.compiler.codegen.function import TRUE, Function, Value, constant

_LN2_HIGH = 355 / 512  # in so few bits that its multiples are exact
_LN2_LOW = -2.1219444005469058e-4
_EXPM1 = [1 / math.factorial(n) for n in range(1, 15)]  # over x, for |x| < ln(2) / 2
_HALF_PI = {  # as a sum
    "float32": (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
    "float64": (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33),
}
_TURN_BITS = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107  # 2 ** 196 / (2 * pi)
_TURNS = [(_TURN_BITS >> 196 - at & 2**28 - 1) * 2.0**-at for at in range(28, 197, 28)]
_SHORT_CHAIN = 8  # terms of a polynomial, past which one chain of them would leave units idle
_DIGITS_OF_FLOAT32 = 36  # bits to which a float32 power is worked out in float64
# Chebyshev fits: erf(x) / x in x * x up to 1, and then erfc(x) * exp(x * x) in (x - 3) / (x + 3).
_ERF = (
    1.1283791670955126, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777,
    0.0052239776071164225, -0.0008548325975389692, 0.00012055294904839707, -1.492473690741966e-05,
    1.6447424703317362e-06, -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10,
)  # fmt: skip
_ERFC = (
    0.17900115118138996, -0.32623356004303716, 0.24560380171233195, -0.15011593650078744,
    0.07166583719774874, -0.024392499318273194, 0.004269136347508256, 0.0007077464443901538,
    -0.0005970623517093284, 4.525472635483354e-05, 6.406182073530546e-05, -1.284889451252353e-05,
    -8.008021319412685e-06, 2.023603179641757e-06, 1.2801900862962662e-06,
)  # fmt: skip
NEAR = {"float32": 2.0**16, "float64": 2.0**26}  # angles that three products reduce well enough


def polynomial(fn: Function, x: Value, coefficients: Sequence[float]) -> Value:
    """The lowest power comes first. A long one takes its even and odd terms side by side."""
    terms = [constant(each, x.dtype) for each in coefficients]
    if len(terms) > _SHORT_CHAIN:
        square = fn.binary("fmul", x, x)
        even, odd = (polynomial(fn, square, coefficients[first::2]) for first in (1, 2))
        terms[1:] = [fn.intrinsic("fmuladd", odd, x, even)]
    return functools.reduce(lambda sum_, term: fn.intrinsic("fmuladd", sum_, x, term), terms[::-1])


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


def _bits(fn: Function, x: Value) -> Value:
    return fn.convert("bitcast", x, f"int{np.finfo(x.dtype).bits}")


def _reduced(fn: Function, x: Value, low: Value | None = None, digits: int = 0) -> list[Value]:
    """Two powers of two and q, whose product with 1 + q is exp(x + low).

    Two factors reach the subnormal numbers and infinity. `digits` are the bits that must be right,
    by default all.
    """
    kind = np.finfo(x.dtype)
    shift, bias = 1.5 * 2**kind.nmant, kind.maxexp - 1  # the lowest bits of a sum are then whole
    shifted, r = in_powers_of_two(fn, x, shift)
    r = r if low is None else fn.binary("fadd", r, low)
    half = _bits(fn, fn.intrinsic("fmuladd", fn.binary("fsub", shifted, shift), 0.5, shift + bias))
    rest = fn.binary("add", fn.binary("sub", _bits(fn, shifted), half), 2 * bias)
    powers = [fn.convert("bitcast", fn.binary("shl", e, kind.nmant), x.dtype) for e in (half, rest)]
    terms = _EXPM1[: (digits or kind.nmant) // 5 + 3]
    return [*powers, fn.binary("fmul", r, polynomial(fn, r, terms))]


def _exp(fn: Function, x: Value, low: Value | None = None, digits: int = 0) -> Value:
    return _bounded_exp(fn, _within(fn, x, 750), low, digits)


def _bounded_exp(fn: Function, x: Value, low: Value | None = None, digits: int = 0) -> Value:
    first, second, q = _reduced(fn, x, low, digits)
    return fn.binary("fmul", fn.intrinsic("fmuladd", q, first, first), second)


def _exp_less_one(fn: Function, x: Value) -> Value:
    """For an `x` whose exponential is a normal number."""
    first, second, q = _reduced(fn, x)
    scale = fn.binary("fmul", first, second)
    return fn.intrinsic("fmuladd", scale, q, fn.binary("fsub", scale, 1))


def _tanh(fn: Function, x: Value) -> Value:
    less_one = _exp_less_one(fn, fn.binary("fmul", fn.intrinsic("fabs", _within(fn, x, 20)), 2))
    return fn.intrinsic("copysign", fn.binary("fdiv", less_one, fn.binary("fadd", less_one, 2)), x)


def _erf(fn: Function, x: Value) -> Value:
    size = fn.intrinsic("fabs", _within(fn, x, 6))
    square = fn.binary("fmul", size, size)
    t = fn.binary("fdiv", fn.binary("fsub", size, 3), fn.binary("fadd", size, 3))
    bell = _bounded_exp(fn, fn.binary("fmul", square, -1))
    far = fn.intrinsic("fmuladd", bell, polynomial(fn, t, [-each for each in _ERFC]), 1)
    near = fn.binary("fmul", size, polynomial(fn, square, _ERF))
    return fn.intrinsic("copysign", fn.select(fn.compare("lt", size, 1), near, far), x)


def _near_one(fn: Function, x: Value) -> tuple[Value, Value]:
    """n and m, where a positive x is 2 ** n * m. AVX2 has no signed shifts or casts of 64 bits."""
    dtype, kind = x.dtype, np.finfo(x.dtype)
    places, bias = kind.nmant, kind.maxexp - 1
    tiny = fn.compare("lt", x, float(kind.smallest_normal))
    bits = _bits(fn, fn.select(tiny, fn.binary("fmul", x, 2.0**places), x))
    root_half, one, large = np.array([0.5**0.5, 1, 2**places], dtype).view(bits.dtype).tolist()
    moved = fn.binary("add", bits, one - root_half)
    m = fn.binary("add", fn.binary("and", moved, 2**places - 1), root_half)
    n = fn.convert("bitcast", fn.binary("or", fn.binary("lshr", moved, places), large), dtype)
    offsets = (constant(2**places + bias + each, dtype) for each in (places, 0))
    return fn.binary("fsub", n, fn.select(tiny, *offsets)), fn.convert("bitcast", m, dtype)


def _atanh_terms(digits: int) -> list[float]:
    return [2 / (2 * k + 1) for k in range(digits // 5 + 1)]


def _log(fn: Function, x: Value, digits: int = 0) -> Value:
    """n * ln 2 + 2 * atanh((m - 1) / (m + 1))."""
    n, m = _near_one(fn, x)
    s = fn.binary("fdiv", fn.binary("fsub", m, 1), fn.binary("fadd", m, 1))
    terms = _atanh_terms(digits or np.finfo(x.dtype).nmant)
    value = fn.binary("fmul", s, polynomial(fn, fn.binary("fmul", s, s), terms))
    for part in (_LN2_LOW, _LN2_HIGH):
        value = fn.intrinsic("fmuladd", n, part, value)
    return _log_at_ends(fn, x, value)


def _log_at_ends(fn: Function, x: Value, value: Value) -> Value:
    value = fn.select(fn.compare("lt", x, math.inf), value, x)
    value = fn.select(fn.compare("eq", x, 0), constant(-math.inf, x.dtype), value)
    return fn.select(fn.compare("lt", x, 0), constant(math.nan, x.dtype), value)


def _exact_power(fn: Function, x: Value, y: Value) -> Value:
    """exp(y * log x) in float64. y magnifies the logarithm's error, so that has two parts."""

    def lost(a: Value, b: Value, rounded: Value) -> Value:
        return fn.intrinsic("fma", a, b, fn.pure(f"fneg {rounded}", *rounded[1:3], rounded))

    def two_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
        total = fn.binary("fadd", larger, smaller)
        return total, fn.binary("fadd", fn.binary("fsub", larger, total), smaller)

    n, m = _near_one(fn, x)
    f = fn.binary("fsub", m, 1)
    inverse = fn.binary("fdiv", constant(1, x.dtype), fn.binary("fadd", m, 1))
    s = fn.binary("fmul", f, inverse)
    excess = lost(s, f, fn.intrinsic("fma", s, -2, f))  # s * (f + 2) - f
    square = fn.binary("fmul", s, s)
    tail = fn.binary(
        "fmul", fn.binary("fmul", s, square), polynomial(fn, square, _atanh_terms(59)[1:])
    )
    slope = fn.binary("fmul", inverse, fn.intrinsic("fmuladd", square, -2, -2))
    tail = fn.intrinsic("fmuladd", n, _LN2_LOW, fn.intrinsic("fmuladd", excess, slope, tail))
    high, low = two_sum(fn.binary("fmul", n, _LN2_HIGH), fn.binary("fadd", s, s))
    high, low = two_sum(high, fn.binary("fadd", low, tail))
    product = fn.binary("fmul", y, high := _log_at_ends(fn, x, high))
    low = fn.intrinsic("fmuladd", y, low, lost(y, high, product))
    in_range = fn.compare("lt", fn.intrinsic("fabs", product), 750)
    return _exp(fn, product, fn.select(in_range, low, constant(0, x.dtype)))


def _log1p(fn: Function, x: Value) -> Value:
    """The second term restores what the sum has rounded off."""
    total = fn.binary("fadd", x, 1)
    lost = fn.binary("fdiv", fn.binary("fsub", x, fn.binary("fsub", total, 1)), total)
    value = _log(fn, total)
    is_finite = fn.compare("lt", fn.intrinsic("fabs", value), math.inf)
    value = fn.select(is_finite, fn.binary("fadd", value, lost), value)
    return fn.select(fn.compare("eq", total, 1), x, value)


def _expm1(fn: Function, x: Value) -> Value:
    """A quarter of the scale lets the result overflow where it should, and no sooner."""
    lowest, limit = constant(-40, x.dtype), (np.finfo(x.dtype).maxexp + 1) * math.log(2)
    x = _within(fn, fn.select(fn.compare("lt", x, lowest), lowest, x), limit)
    first, second, q = _reduced(fn, x)
    scale = fn.binary("fmul", fn.binary("fmul", first, 0.25), second)
    value = fn.binary("fmul", fn.intrinsic("fmuladd", scale, q, fn.binary("fsub", scale, 0.25)), 4)
    is_tiny = fn.compare("lt", fn.intrinsic("fabs", x), 2.0**-60)
    return fn.select(is_tiny, x, value)


def _power(fn: Function, x: Value, y: Value) -> Value:
    """With C's special cases."""
    size = fn.intrinsic("fabs", x)
    if x.dtype == "float64":
        value = _exact_power(fn, *fn.widen(size, y))
    else:
        base, exponent = (fn.convert("fpext", each, "float64") for each in (size, y))
        logarithm = fn.binary("fmul", exponent, _log(fn, base, _DIGITS_OF_FLOAT32))
        value = fn.convert("fptrunc", _exp(fn, logarithm, digits=25), x.dtype)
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


def _quarter_turns(fn: Function, x: Value, is_near: bool) -> tuple[Value, Value]:
    """n and r, where x = n * pi / 2 + r up to whole turns. A float64 past 2 ** 45 gives NaN."""
    if x.dtype == "float64" or is_near:
        n, rest = fn.intrinsic("rint", fn.binary("fmul", x, 2 / math.pi)), x
        for part in _HALF_PI[x.dtype]:
            rest = fn.intrinsic("fma", n, -part, rest)
        near = TRUE if is_near else fn.compare("lt", fn.intrinsic("fabs", x), 2.0**45)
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


def _sine(fn: Function, x: Value, quarters_ahead: int, is_near: bool = False) -> Value:
    """`is_near` promises that x is within `NEAR`."""
    n, r = _quarter_turns(fn, x, is_near)
    places = np.finfo(x.dtype).nmant
    # The last bits of this sum are those of the whole number.
    shifted = fn.binary("fadd", n, 1.5 * 2**places + quarters_ahead)
    bits = _bits(fn, shifted)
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
    "expm1": _expm1,
    "pow": _power,
    "sin": functools.partial(_sine, quarters_ahead=0),
    "cos": functools.partial(_sine, quarters_ahead=1),
}
