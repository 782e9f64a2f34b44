"""ATen operators that work element by element, in the types that PyTorch promotes to."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.models.pytorch.operators.context import (
    AtenContext,
    compute_type,
    converted,
    converts,
    dtype_name,
    widened,
)
from metaschedule.models.stages import accurate, elementwise, remainder
from metaschedule.models.stages.context import Unsupported

_LN2 = math.log(2)
_MOST_FACTORS = 64
# The exponents for which PyTorch does not call `pow`.
_POWERS: dict[float, Callable[[Any], Any]] = {
    0.5: te.sqrt,
    -0.5: te.rsqrt,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


def _trunc(x: Any) -> Any:
    return te.if_then_else(x < 0, te.ceil(x), te.floor(x))


def _is_negative(x: Any) -> Any:
    """-0.0 is, too."""
    return (x < 0) | (1 / x < 0) if is_float(x.dtype) else x < 0


def _with_sign(size: Any, x: Any) -> Any:
    return te.if_then_else(_is_negative(x), -size, size)


def _in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a formula whose steps would overflow or cancel in float32."""
    return lambda *values: function(*[each.astype("float64") for each in values])


def _hyperbolic(x: Any, sign: int) -> Any:
    """`(exp(x) + sign * exp(-x)) / 2` for x from 0, without overflowing before the result does."""
    root, grown = te.exp(0.5 * x), te.expm1(x)
    near = 0.5 * (grown - sign * grown / (grown + 1)) + (sign > 0)
    return te.if_then_else(x < 20, near, 0.5 * root * root)


def _hypot(a: Any, b: Any) -> Any:
    large, small = te.max(te.abs(a), te.abs(b)), te.min(te.abs(a), te.abs(b))
    value = te.if_then_else(small == 0, large, large * te.sqrt(1 + (small / large) ** 2))
    return te.if_then_else((te.abs(a) == math.inf) | (te.abs(b) == math.inf), math.inf, value)


def _round(x: Any, *, decimals: int = 0) -> Any:
    unit = 10.0 ** abs(decimals)
    if not decimals:
        return te.round(x)
    return te.round(x * unit) / unit if decimals > 0 else te.round(x / unit) * unit


def _gelu(x: Any, *, approximate: str = "none") -> Any:
    return {"none": accurate.gelu, "tanh": accurate.tanh_gelu}[approximate](x)


def _plus(sign: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def function(a: Any, b: Any, alpha: Any = 1) -> Any:
        plain = not isinstance(alpha, Expr) and alpha == 1
        return sign(a, b if plain else b * converted(alpha, b.dtype))

    return function


# The first argument is the operand. The others stay Python's numbers.
_UNARY: dict[str, Callable[..., Any]] = {
    "abs": te.abs,
    "atanh": lambda x: _with_sign(0.5 * te.log1p(2 * te.abs(x) / (1 - te.abs(x))), x),
    "ceil": te.ceil,
    "cos": te.cos,
    "cosh": lambda x: _hyperbolic(te.abs(x), 1),
    "elu": lambda x, alpha, scale, inner: (
        scale * te.if_then_else(x > 0, x, alpha * te.expm1(x * inner))
    ),
    "erf": te.erf,
    "exp": te.exp,
    "exp2": lambda x: 2.0**x,
    "expm1": te.expm1,
    "floor": te.floor,
    "gelu": _gelu,
    "leaky_relu": lambda x, slope: te.if_then_else(x > 0, x, x * slope),
    "log": te.log,
    "log10": _in_float64(lambda x: te.log(x) / math.log(10)),
    "log1p": te.log1p,
    "neg": operator.neg,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: te.max(x, 0),
    "round round.decimals": _round,
    "rsqrt": te.rsqrt,
    "sigmoid": te.sigmoid,
    "sign": lambda x: te.if_then_else(x > 0, 1, te.if_then_else(x < 0, -1, 0)),
    "silu": lambda x: x * te.sigmoid(x),
    "sin": te.sin,
    "sinh": lambda x: _with_sign(_hyperbolic(te.abs(x), -1), x),
    "sqrt": te.sqrt,
    "tan": _in_float64(lambda x: te.sin(x) / te.cos(x)),
    "tanh": te.tanh,
    "trunc": _trunc,
}
_BINARY: dict[str, Callable[..., Any]] = {
    "add": _plus(operator.add),
    "bitwise_left_shift __lshift__": operator.lshift,
    "bitwise_right_shift __rshift__": operator.rshift,
    "copysign": lambda a, b: _with_sign(te.abs(a), b),
    "fmax": lambda a, b: te.if_then_else((a >= b) | (b != b), a, b),
    "fmin": lambda a, b: te.if_then_else((a <= b) | (b != b), a, b),
    "hypot": _in_float64(_hypot),
    "logical_and": te.all,
    "logical_or": te.any,
    "logical_xor": operator.ne,
    "maximum": te.max,
    "minimum": te.min,
    "sub": _plus(operator.sub),
}
_TESTS: dict[str, Callable[..., Any]] = {
    "isinf": lambda x: te.abs(x) == math.inf,
    "isnan": lambda x: x != x,
    "logical_not": lambda x: x == 0,
    "signbit": _is_negative,
}


def _promoting(function: Callable[..., Any], count: int) -> Callable[..., Tensor]:
    """A converter whose first `count` arguments are operands, which take the result's type."""

    def convert(context: AtenContext, *given: Any, **options: Any) -> Tensor:
        def element(*values: Any) -> Any:
            wide = [None if each is None else widened(each, context.dtype) for each in values]
            return converted(function(*wide, *given[count:], **options), context.dtype)

        return context.each(element, *given[:count])

    return convert


def _testing(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """A converter that gives bool, and whose operands take their common type."""

    def convert(context: AtenContext, *given: Any) -> Tensor:
        dtype = dtype_name(torch.result_type(context.examples[0], context.examples[-1]))
        return context.each(
            lambda *values: converted(function(*[widened(e, dtype) for e in values]), "bool"),
            *given,
        )

    return convert


for _count, _table in ((1, _UNARY), (2, _BINARY), (3, {"clamp hardtanh": elementwise.clip})):
    for _names, _function in _table.items():
        converts(_names)(_promoting(_function, _count))
for _names in ("eq", "ne", "lt", "le", "gt", "ge"):
    converts(_names)(_testing(getattr(operator, _names)))
for _names, _function in _TESTS.items():
    converts(_names)(_testing(_function))


@converts("bitwise_and bitwise_or bitwise_xor bitwise_not")
def bitwise(context: AtenContext, *given: Any) -> Tensor:
    """Conditions stay conditions, in which the schedule rules can see a mask."""
    name = context.operator.removeprefix("bitwise_").replace("not", "invert")

    def function(*values: Any) -> Any:
        bits = [each != 0 for each in values] if context.dtype == "bool" else values
        return getattr(operator, f"__{name}__")(*bits)

    return _promoting(function, 2)(context, *given)


@converts("log2")
def log2(context: AtenContext, x: Tensor) -> Tensor:
    """Exact at the powers of two, since models round it down."""

    def function(value: Any) -> Any:
        found = te.log(value) / _LN2
        return te.if_then_else(2.0 ** te.round(found) == value, te.round(found), found)

    return _promoting(_in_float64(function), 1)(context, x)


@converts("where.self where.Scalar where.ScalarSelf where.ScalarOther")
def where(context: AtenContext, condition: Tensor, a: Any, b: Any) -> Tensor:
    def element(holds: Any, *values: Any) -> Any:
        return te.if_then_else(holds, *[converted(each, context.dtype) for each in values])

    return context.each(element, condition, a, b)


@converts("masked_fill")
def masked_fill(context: AtenContext, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return where(context, mask, value, x)


def _factor(context: AtenContext, b: Any) -> Tensor:
    """A single factor or divisor is not rounded to half precision, unlike any other operand."""
    single = not isinstance(b, Tensor) or all(isinstance(n, int) and n == 1 for n in b.shape)
    dtype = compute_type(context.dtype) if single and is_float(context.dtype) else context.dtype
    return context.each(lambda value: widened(value, dtype), b)


@converts("mul")
def multiply(context: AtenContext, a: Any, b: Any) -> Tensor:
    dtype = context.dtype
    return context.each(
        lambda u, v: converted(widened(u, dtype) * v, dtype), a, _factor(context, b)
    )


def _check_divisor(context: AtenContext, b: Tensor) -> None:
    context.check(context.map(lambda value: value == 0, b), "an integer is divided by zero")


@converts("div div.Tensor_mode div.Scalar_mode")
def divide(context: AtenContext, a: Any, b: Any, *, rounding_mode: str | None = None) -> Tensor:
    a, b = context.each(lambda value: widened(value, context.dtype), a), _factor(context, b)
    if not is_float(context.dtype):
        _check_divisor(context, b)
        return context.map(elementwise.divide if rounding_mode == "trunc" else te.floordiv, a, b)
    if rounding_mode == "floor":
        return remainder.floor_divide(context, a, b)
    quotient = context.map(operator.truediv, a, b)
    if rounding_mode is None:
        return quotient
    return context.map(_trunc, context.wide(quotient) if b.ndim else quotient)


@converts("floor_divide")
def floor_divide(context: AtenContext, a: Any, b: Any) -> Tensor:
    return divide(context, a, b, rounding_mode="floor")


@converts("fmod remainder")
def modulo(context: AtenContext, *given: Any) -> Tensor:
    a, b = (context.each(lambda value: widened(value, context.dtype), each) for each in given)
    if is_float(context.dtype):
        return (remainder.fmod if context.operator == "fmod" else remainder.modulo)(context, a, b)
    _check_divisor(context, b)
    if context.operator == "fmod":
        return context.map(lambda u, v: u - elementwise.divide(u, v) * v, a, b)
    return context.map(te.floormod, a, b)


@converts("pow")
def power(context: AtenContext, base: Any, exponent: Any) -> Tensor:
    known = not isinstance(exponent, Tensor | Expr)
    if is_float(context.dtype) and known and exponent in _POWERS:
        return _promoting(_POWERS[exponent], 1)(context, base)
    if is_float(context.dtype):
        return _promoting(te.power, 2)(context, base, exponent)
    if not known or not 0 <= exponent <= _MOST_FACTORS:
        raise Unsupported(f"integers, unless the exponent is a number from 0 to {_MOST_FACTORS}")
    return _promoting(lambda x: math.prod([x] * exponent), 1)(context, base)


@converts("_assert_async _assert_async.msg")
def assertion(
    context: AtenContext, holds: Tensor, message: str = "an assertion fails"
) -> list[Any]:
    context.check(context.map(lambda value: value == 0, holds), message)
    return []
