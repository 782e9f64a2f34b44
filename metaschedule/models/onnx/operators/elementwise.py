"""ONNX operators that work element by element."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.models.onnx.operators.context import OnnxContext, converts, dtype_of, single
from metaschedule.models.stages import accurate, elementwise
from metaschedule.models.stages.context import Context, Unsupported, scalar

_FLOAT32_MAX = single(3.4028235e38)
_HUNDREDTH, _FIFTH = single(0.01), single(0.2)
_SELU_ALPHA, _SELU_GAMMA = single(1.6732632423543772), single(1.0507009873554805)


def _is_infinite(x: Expr, *, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    ends = [-math.inf] * bool(detect_negative) + [math.inf] * bool(detect_positive)
    return te.any(*[x == end for end in ends])


def _gelu(x: Expr, *, approximate: str = "none") -> Any:
    if approximate not in ("none", "tanh"):
        raise Unsupported(f"the approximation {approximate!r}")
    return accurate.gelu(x) if approximate == "none" else accurate.tanh_gelu(x)


def _cast(x: Expr, *, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    """`saturate` and `round_mode` apply only to 8-bit floats, which are refused."""
    return x != 0 if dtype_of(to) == "bool" else x.astype(dtype_of(to))


def _modulo(a: Expr, b: Expr, *, fmod: int = 0) -> Any:
    if is_float(a.dtype):
        raise Unsupported("floats")
    return a - elementwise.divide(a, b) * b if fmod else a % b


# Keyword-only parameters are the attributes.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": lambda x: te.abs(x),
    "Add": lambda a, b: a + b,
    "And": lambda a, b: te.all(a, b),
    "BitShift": lambda x, n, *, direction: {"LEFT": x << n, "RIGHT": x >> n}[direction],
    "BitwiseAnd": lambda a, b: a & b,
    "BitwiseNot": lambda x: ~x,
    "BitwiseOr": lambda a, b: a | b,
    "BitwiseXor": lambda a, b: a ^ b,
    "Cast": _cast,
    "Ceil": lambda x: -elementwise.floor(-x),
    "Celu": lambda x, *, alpha=1.0: accurate.celu(x, alpha),
    "Cos": te.cos,
    "Div": elementwise.divide,
    "Elu": lambda x, *, alpha=1.0: te.if_then_else(x < 0, alpha * accurate.expm1(x), x),
    "Equal": lambda a, b: a == b,
    "Erf": te.erf,
    "Exp": te.exp,
    "Expm1": te.expm1,
    "Floor": elementwise.floor,
    "Gelu": _gelu,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "HardSigmoid": lambda x, *, alpha=_FIFTH, beta=0.5: elementwise.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * elementwise.clip(x * (1 / 6) + 0.5, 0, 1),
    "IsInf": _is_infinite,
    "IsNaN": lambda x: x != x,
    "LeakyRelu": lambda x, *, alpha=_HUNDREDTH: te.if_then_else(x < 0, alpha * x, x),
    "Less": lambda a, b: a < b,
    "LessOrEqual": lambda a, b: a <= b,
    "Log": te.log,
    "Log1p": te.log1p,
    "Max": lambda *xs: functools.reduce(te.max, xs),
    "Mean": lambda *xs: functools.reduce(operator.add, xs) / len(xs),
    "Min": lambda *xs: functools.reduce(te.min, xs),
    "Mish": lambda x: x * te.tanh(accurate.softplus(x)),
    "Mod": _modulo,
    "Mul": lambda a, b: a * b,
    "Neg": lambda x: -x,
    "Not": lambda x: x == 0,
    "Or": lambda a, b: te.any(a, b),
    "PRelu": lambda x, slope: te.if_then_else(x < 0, slope * x, x),
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: te.max(x, 0),
    "Round": te.round,
    "Selu": lambda x, *, alpha=_SELU_ALPHA, gamma=_SELU_GAMMA: accurate.selu(x, alpha, gamma),
    "Sigmoid": te.sigmoid,
    "Sign": elementwise.sign,
    "Sin": te.sin,
    "Softplus": accurate.softplus,
    "Sqrt": te.sqrt,
    "Sub": lambda a, b: a - b,
    "Sum": lambda *xs: functools.reduce(operator.add, xs),
    "Swish": lambda x, *, alpha=1.0: x * te.sigmoid(alpha * x),
    "Tanh": te.tanh,
    "Where": lambda condition, a, b: te.if_then_else(condition, a, b),
    "Xor": lambda a, b: a != b,
}


@converts(*_FUNCTIONS)
def apply(context: Context, *operands: Tensor, **attributes: Any) -> Tensor:
    return context.map(functools.partial(_FUNCTIONS[context.operator], **attributes), *operands)


@converts("CastLike")
def cast_like(
    context: Context, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up"
) -> Tensor:
    if like.dtype == "uint8":  # which also stands for bool
        raise Unsupported("a cast like bool or uint8")
    return context.map(lambda value: value.astype(like.dtype), x)


@converts("Clip")
def clip(
    context: OnnxContext, x: Tensor, low: Tensor | None = None, high: Tensor | None = None, *,
    min: float | None = None, max: float | None = None,
) -> Tensor:  # fmt: skip
    """Before opset 11 the bounds are attributes, which default to the ends of float32."""
    if context.opset < 11 and is_float(x.dtype):
        min, max = -_FLOAT32_MAX if min is None else min, _FLOAT32_MAX if max is None else max
    bounds = scalar(low, min), scalar(high, max)
    return context.map(lambda value: elementwise.clip(value, *bounds), x)


converts("Pow")(elementwise.power)


@converts("Identity")
def identity(context: Context, x: Tensor) -> Tensor:
    return x


@converts("Dropout")
def dropout(
    context: OnnxContext, x: Tensor, share: Any = None, training: Any = None, *,
    ratio: float = 0.5, seed: int = 0,
) -> list[Tensor]:  # fmt: skip
    if any(context.numbers(training)):
        raise Unsupported("training mode")
    return [x, context.map(lambda _: te.const(1, "uint8"), x)] if context.opset >= 10 else [x]
