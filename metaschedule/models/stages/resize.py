"""Resize images, one dimension at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from metaschedule import te
from metaschedule.compiler.ir.dtypes import DTYPES
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.models.stages.context import Context, Unsupported
from metaschedule.ops.stages import Indices, rounded, same, stage

_REPEATING = (("nearest", "asymmetric", "floor"), ("nearest", "half_pixel", "round_prefer_floor"))
_TIE = 1e-6  # a place that is this near the middle of two elements lies there
# Whether to take the element above a place that lies `rest / unit` past the one below.
_ROUNDS_UP: dict[str, Any] = {
    "floor": lambda rest, unit: False,
    "ceil": lambda rest, unit: rest > 0,
    "round_prefer_floor": lambda rest, unit: 2 * rest > unit,
    "round_prefer_ceil": lambda rest, unit: 2 * rest >= unit,
}


def resize(
    context: Context, x: Tensor, axis: int, *, size: Any = None, scale: float | None = None,
    mode: str = "nearest", placing: str = "half_pixel", rounding: str = "round_prefer_floor",
) -> Tensor:  # fmt: skip
    """To a `size`, or by a `scale`. With both, the scale only places the outputs.

    `mode` is "nearest" or "linear". `placing` says where outputs lie among the inputs, and
    `rounding` which input is the nearest.
    """
    if mode != "nearest" and not (mode == "linear" and is_float(x.dtype)):
        raise Unsupported(f"mode {mode!r} for {x.dtype}")
    if placing not in ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"):
        raise Unsupported(f"mode {placing!r}")
    if mode == "nearest" and rounding not in _ROUNDS_UP:
        raise Unsupported(f"mode {rounding!r}")
    old = x.shape[axis]
    if same(size, old) if scale is None else scale == 1:
        return x
    if isinstance(old, int) and not isinstance(size, Expr):
        new = scaled_size(old, scale or 1) if size is None else int(size)
        at, unit = _coordinates(old, new, scale, placing)
        if mode == "nearest":
            at, unit = at // unit + _ROUNDS_UP[rounding](at % unit, unit), 1
        return sampled(context, x, axis, at, unit)
    if scale is not None and scale % 1 == 0 and (mode, placing, rounding) in _REPEATING:
        return repeat_each(x, axis, int(scale))
    raise Unsupported("a symbolic size, unless its elements are only repeated")


def scaled_size(old: int, scale: float) -> int:
    """The product is rounded to float32, so that 10 by 0.7 is 7: that 0.7 is a little less."""
    return int(np.float32(old) * np.float32(scale))


def _coordinates(old: int, new: int, scale: float | None, placing: str) -> tuple[np.ndarray, int]:
    """Where each output lies among the inputs, as numerators and their one denominator.

    From sizes they are exact integers, so that rounding decides no tie. From a scale they are
    worked out in float32, which rounds away the error that the scale has in that type.
    """
    steps = np.arange(new, dtype=object)
    if new < 1 or (new == 1 and placing != "half_pixel"):
        at, unit = steps, 1
    elif placing == "align_corners":
        at, unit = steps * (old - 1), new - 1
    elif scale is not None:
        half = np.float32(0 if placing == "asymmetric" else 0.5)
        at, unit = (steps.astype("float32") + half) / np.float32(scale) - half, 1
        tie = np.floor(at) + np.float32(0.5)
        at = np.where(abs(at - tie) <= _TIE, tie, at)
    elif placing == "asymmetric":
        at, unit = steps * old, new
    else:
        at, unit = (2 * steps + 1) * old - new, 2 * new
    return at.clip(0, (old - 1) * unit), unit


def repeat_each(x: Tensor, axis: int, count: int) -> Tensor:
    shape = [n * count if p == axis else n for p, n in enumerate(x.shape)]
    return stage(shape, lambda i: x[*i[:axis], i[axis] // count, *i[axis + 1 :]], "resize")


def sampled(context: Context, x: Tensor, axis: int, at: np.ndarray, unit: int = 1) -> Tensor:
    """`x` at the places `at / unit` of an axis, interpolated where they are not whole."""
    below, above = (context.constant(e.astype("int64")) for e in (at // unit, -(-at // unit)))
    shares = (at % unit / unit).astype(DTYPES[x.dtype].compute)
    share = context.constant(shares)

    def body(i: Indices) -> Any:
        first, second = (x[*i[:axis], table[i[axis]], *i[axis + 1 :]] for table in (below, above))
        if not shares.any():
            return first
        # Neither a difference nor a weight of 0 may meet an infinity.
        mixed = first * (1 - share[i[axis]]) + second * share[i[axis]]
        return rounded(te.if_then_else(first == second, first, mixed), x.dtype)

    return stage([*x.shape[:axis], len(at), *x.shape[axis + 1 :]], body, "resize")
