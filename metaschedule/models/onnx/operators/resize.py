"""ONNX's resizing of images, one dimension at a time."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np

from metaschedule.compiler.ir.expr import Tensor
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.models.onnx.operators.context import Context, Unsupported, converts
from metaschedule.ops.stages import Indices, same, stage

_REPEATING = (("nearest", "asymmetric", "floor"), ("nearest", "half_pixel", "round_prefer_floor"))
# Whether to take the element above a place that lies `rest / unit` past the one below.
_ROUNDS_UP: dict[str, Any] = {
    "floor": lambda rest, unit: False,
    "ceil": lambda rest, unit: rest > 0,
    "round_prefer_floor": lambda rest, unit: 2 * rest > unit,
    "round_prefer_ceil": lambda rest, unit: 2 * rest >= unit,
}


@converts("Resize")
def resize(
    context: Context, x: Tensor, roi: Any = None, scales: Any = None, sizes: Any = None, *,
    mode: str = "nearest", coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor", axes: Any = None, antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch", cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0, extrapolation_value: float = 0.0,
) -> Tensor:  # fmt: skip
    """The last three attributes and `roi` matter only in modes that are refused."""
    placing = coordinate_transformation_mode
    if context.opset < 11:
        raise Unsupported("the form before opset 11")
    if antialias or keep_aspect_ratio_policy != "stretch":
        raise Unsupported("antialiasing, or a kept aspect ratio")
    if mode != "nearest" and not (mode == "linear" and is_float(x.dtype)):
        raise Unsupported(f"mode {mode!r} for {x.dtype}")
    if placing not in ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"):
        raise Unsupported(f"mode {placing!r}")
    if mode == "nearest" and nearest_mode not in _ROUNDS_UP:
        raise Unsupported(f"mode {nearest_mode!r}")
    factors = context.numbers(scales)
    if not all(each > 0 for each in factors):
        raise Unsupported(f"invalid, since the scales {factors} must be positive")
    which = context.axes(axes, x.ndim) or range(x.ndim)
    for axis, given in zip(which, factors or context.values(sizes), strict=True):
        old = x.shape[axis]
        if given == 1 if factors else same(given, old):
            continue
        if isinstance(old, int) and isinstance(given, int | float):
            scale = Fraction(given) if factors else Fraction(int(given), old)
            at, unit = _coordinates(old, scale, placing)
            if mode == "nearest":
                at, unit = at // unit + _ROUNDS_UP[nearest_mode](at % unit, unit), 1
            x = _sampled(context, x, axis, at, unit)
        elif factors and given % 1 == 0 and (mode, placing, nearest_mode) in _REPEATING:
            x = _repeated(x, axis, int(given))
        else:
            raise Unsupported("a symbolic size, unless its elements are only repeated")
    return x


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


def _repeated(x: Tensor, axis: int, count: int) -> Tensor:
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
