"""Resize images, one dimension at a time."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np

from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.models.stages.context import Context, Unsupported
from metaschedule.ops.stages import Indices, same, stage

_REPEATING = (("nearest", "asymmetric", "floor"), ("nearest", "half_pixel", "round_prefer_floor"))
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
    """To a `size`, or by a `scale`. `mode` is "nearest" or "linear".

    `placing` says where outputs lie among the inputs, and `rounding` which input is the nearest.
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
        ratio = Fraction(int(size), old) if scale is None else Fraction(scale)
        at, unit = _coordinates(old, ratio, placing)
        if mode == "nearest":
            at, unit = at // unit + _ROUNDS_UP[rounding](at % unit, unit), 1
        return _sampled(context, x, axis, at, unit)
    if scale is not None and scale % 1 == 0 and (mode, placing, rounding) in _REPEATING:
        return repeat_each(x, axis, int(scale))
    raise Unsupported("a symbolic size, unless its elements are only repeated")


def _coordinates(old: int, scale: Fraction, placing: str) -> tuple[np.ndarray, int]:
    """Where each output lies among the inputs, as numerators and their one denominator.

    They are Python's integers: in floating point, rounding would decide the ties.
    """
    new, (up, down) = int(old * scale), scale.as_integer_ratio()
    steps = np.arange(new, dtype=object)
    if new < 1 or (new == 1 and placing != "half_pixel"):
        at, unit = steps, 1
    elif placing == "asymmetric":
        at, unit = steps * down, up
    elif placing == "align_corners":
        at, unit = steps * (old - 1), new - 1
    else:
        at, unit = (2 * steps + 1) * down - up, 2 * up
    return at.clip(0, (old - 1) * unit), unit


def repeat_each(x: Tensor, axis: int, count: int) -> Tensor:
    shape = [n * count if p == axis else n for p, n in enumerate(x.shape)]
    return stage(shape, lambda i: x[*i[:axis], i[axis] // count, *i[axis + 1 :]], "resize")


def _sampled(context: Context, x: Tensor, axis: int, at: np.ndarray, unit: int) -> Tensor:
    below, above = (context.constant(e.astype("int64")) for e in (at // unit, -(-at // unit)))
    shares = (at % unit / unit).astype(x.dtype)
    share = context.constant(shares)

    def body(i: Indices) -> Any:
        first, second = (x[*i[:axis], table[i[axis]], *i[axis + 1 :]] for table in (below, above))
        return first + (second - first) * share[i[axis]] if shares.any() else first

    return stage([*x.shape[:axis], len(at), *x.shape[axis + 1 :]], body, "resize")
