"""ONNX's resizing of images, one dimension at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from metaschedule.graph.onnx_ops.context import Context, Unsupported, converts
from metaschedule.ir.expr import Tensor
from metaschedule.ir.nodes import is_float
from metaschedule.ops.stages import Indices, same, stage

_REPEATING = (("nearest", "asymmetric", "floor"), ("nearest", "half_pixel", "round_prefer_floor"))
_ROUNDINGS: dict[str, Any] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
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
    factors = context.numbers(scales)
    which = context.axes(axes, x.ndim) or range(x.ndim)
    for axis, given in zip(which, factors or context.values(sizes), strict=True):
        old = x.shape[axis]
        if given == 1 if factors else same(given, old):
            continue
        if isinstance(old, int) and isinstance(given, int | float):
            scale = given if factors else given / old
            new = int(np.float32(old) * np.float32(scale)) if factors else int(given)
            at = _coordinates(old, new, scale, placing)
            x = _sampled(context, x, axis, at if mode == "linear" else _ROUNDINGS[nearest_mode](at))
        elif factors and given % 1 == 0 and (mode, placing, nearest_mode) in _REPEATING:
            x = _repeated(x, axis, int(given))
        else:
            raise Unsupported("a symbolic size, unless its elements are only repeated")
    return x


def _coordinates(old: int, new: int, scale: float, placing: str) -> np.ndarray:
    """Where each output lies among the inputs."""
    steps = np.arange(new, dtype="float32")
    if placing == "asymmetric":
        at = steps / np.float32(scale)
    elif new == 1 and placing != "half_pixel":
        at = steps
    elif placing == "align_corners":
        at = steps * (old - 1) / (new - 1)
    else:
        at = (steps + 0.5) / np.float32(scale) - 0.5
    return np.asarray(at.clip(0, old - 1))


def _repeated(x: Tensor, axis: int, count: int) -> Tensor:
    shape = [n * count if p == axis else n for p, n in enumerate(x.shape)]
    return stage(shape, lambda i: x[*i[:axis], i[axis] // count, *i[axis + 1 :]], "resize")


def _sampled(context: Context, x: Tensor, axis: int, at: np.ndarray) -> Tensor:
    below, above = (context.constant(f(at).astype("int64")) for f in (np.floor, np.ceil))
    share = context.constant((at % 1).astype(x.dtype))

    def body(i: Indices) -> Any:
        first, second = (x[*i[:axis], table[i[axis]], *i[axis + 1 :]] for table in (below, above))
        return first + (second - first) * share[i[axis]] if (at % 1).any() else first

    return stage([*x.shape[:axis], len(at), *x.shape[axis + 1 :]], body, "resize")
