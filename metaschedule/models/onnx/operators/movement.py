"""ONNX operators that make, cut and rearrange elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor, as_index
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.models.graph.tensors import same_shape
from metaschedule.models.onnx.operators.context import OnnxContext, converts
from metaschedule.models.stages import movement, slicing
from metaschedule.models.stages.context import Context, Unsupported, scalar
from metaschedule.models.stages.movement import reshaped, transposed
from metaschedule.models.stages.resize import resize
from metaschedule.models.stages.sizes import settled, vector, volume
from metaschedule.ops.stages import same, stage


@converts("Constant")
def constant(
    context: Context, *, value: Any = None, value_float: Any = None, value_floats: Any = None,
    value_int: Any = None, value_ints: Any = None,
) -> Tensor:  # fmt: skip
    given = [(value, None), (value_float, "f4"), (value_floats, "f4")]
    given += [(value_int, "i8"), (value_ints, "i8")]
    (array,) = [np.asarray(each, dtype) for each, dtype in given if each is not None]
    return context.constant(array)


@converts("ConstantOfShape")
def constant_of_shape(context: Context, shape: Tensor, *, value: Any = None) -> Tensor:
    fill = context.constant(np.float32(0) if value is None else value.reshape(()))
    return stage(context.values(shape), lambda _: fill[()], "fill")


@converts("Shape")
def shape_of(context: Context, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return vector(x.shape[start:end])


@converts("Size")
def size(context: Context, x: Tensor) -> Tensor:
    return stage((), lambda _: Expr(as_index(volume(x.shape))), "size")


@converts("Range")
def arange(
    context: Context, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1
) -> Tensor:
    """Floats are counted and computed in float64, and then rounded."""
    (first,), (last,) = context.values(start), context.values(limit)
    (step,) = context.numbers(delta)
    dtype = start.dtype
    wide = "float64" if is_float(dtype) else dtype
    if is_float(dtype):
        count = max(math.ceil((last - first) / step), 0)
    else:
        count = settled(te.max(((last - first) * (1 if step > 0 else -1) - 1) // abs(step) + 1, 0))
    return stage([count], lambda i: (first + i[0].astype(wide) * step).astype(dtype), "range")


@converts("Reshape")
def reshape(context: Context, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = context.values(shape)
    sizes = [x.shape[p] if same(n, 0) and not allowzero else n for p, n in enumerate(sizes)]
    return movement.reshape(context, x, sizes)


@converts("Flatten")
def flatten(context: Context, x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else context.axis(axis, x.ndim)
    return reshaped(x, [volume(x.shape[:axis]), volume(x.shape[axis:])])


@converts("Squeeze")
def squeeze(context: Context, x: Tensor, axes: Any = None) -> Tensor:
    if axes is None:
        for extent in (each for each in x.shape if isinstance(each, Expr)):
            context.require(extent - 2, f"{extent} = 1 would change the rank")
        axes = [p for p, extent in enumerate(x.shape) if same(extent, 1)]
    return movement.squeeze(context, x, context.axes(axes, x.ndim))


@converts("Unsqueeze")
def unsqueeze(context: Context, x: Tensor, axes: Any = None) -> Tensor:
    given = context.numbers(axes)
    return movement.unsqueeze(x, context.axes(given, x.ndim + len(given)))


@converts("Transpose")
def transpose(context: Context, x: Tensor, *, perm: Any = None) -> Tensor:
    return transposed(x, range(x.ndim)[::-1] if perm is None else context.axes(perm, x.ndim))


@converts("Expand")
def expand(context: Context, x: Tensor, shape: Tensor) -> Tensor:
    return movement.expand(context, x, context.values(shape))


@converts("Tile")
def tile(context: Context, x: Tensor, repeats: Tensor) -> Tensor:
    return movement.tile(x, context.values(repeats))


@converts("Concat")
def concat(context: Context, *parts: Tensor, axis: int) -> Tensor:
    return movement.concat(context, parts, context.axis(axis, parts[0].ndim))


@converts("Trilu")
def trilu(context: Context, x: Tensor, k: Any = None, *, upper: int = 1) -> Tensor:
    return movement.triangle(x, scalar(k, 0), bool(upper))


@converts("Split")
def split(
    context: OnnxContext, x: Tensor, split: Any = None, *, axis: int = 0,
    num_outputs: int | None = None,
) -> list[Tensor]:  # fmt: skip
    axis, count = context.axis(axis, x.ndim), len(context.outputs)
    total = x.shape[axis]
    sizes = context.values(split)
    if not sizes:
        width = settled((total + count - 1) // count)
        sizes = [width] * (count - 1) + [settled(total - width * (count - 1))]
    return slicing.split(context, x, axis, sizes)


@converts("Slice")
def slice_(
    context: Context, x: Tensor, starts: Any = None, ends: Any = None, axes: Any = None,
    steps: Any = None,
) -> Tensor:  # fmt: skip
    starts, ends = context.values(starts), context.values(ends)
    axes = context.axes(axes, x.ndim) or context.axes(range(len(starts)), x.ndim)
    steps = context.numbers(steps) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = slicing.sliced(context, x, axis, start, end, step)
    return x


@converts("Pad")
def pad(
    context: Context, x: Tensor, pads: Any = None, fill: Any = None, axes: Any = None, *,
    mode: str = "constant", value: float = 0.0,
) -> Tensor:  # fmt: skip
    given = context.numbers(pads)
    which = context.axes(axes, x.ndim) or range(x.ndim)
    pairs = dict(zip(which, zip(given, given[len(which) :]), strict=True))
    edges = [pairs.get(axis, (0, 0)) for axis in range(x.ndim)]
    return slicing.pad(context, x, edges, mode, scalar(fill, te.const(value, x.dtype)))


@converts("Resize")
def resize_(
    context: OnnxContext, x: Tensor, roi: Any = None, scales: Any = None, sizes: Any = None, *,
    mode: str = "nearest", coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor", axes: Any = None, antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch", cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0, extrapolation_value: float = 0.0,
) -> Tensor:  # fmt: skip
    """The last three attributes and `roi` matter only in modes that are refused."""
    if context.opset < 11:
        raise Unsupported("the form before opset 11")
    if antialias or keep_aspect_ratio_policy != "stretch":
        raise Unsupported("antialiasing, or a kept aspect ratio")
    factors = context.numbers(scales)
    if not all(each > 0 for each in factors):
        raise Unsupported(f"invalid, since the scales {factors} must be positive")
    which = context.axes(axes, x.ndim) or range(x.ndim)
    source = x
    for axis, given in zip(which, factors or context.values(sizes), strict=True):
        x = resize(
            context, x, axis, size=None if factors else given, scale=given if factors else None,
            mode=mode, placing=coordinate_transformation_mode, rounding=nearest_mode,
        )  # fmt: skip
    return source if same_shape(source.shape, x.shape) else x  # whatever the scales were
