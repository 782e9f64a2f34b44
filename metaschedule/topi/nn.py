"""`topi.nn`: functions from tensors to a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Tensor
from metaschedule.core.errors import WorkloadError
from metaschedule.ops import stages
from metaschedule.ops.parameters import check_float, per_dimension, whole
from metaschedule.ops.stages import Indices, Layout, Window, slide, stage

__all__ = ["conv2d_nchw", "conv2d_nhwc", "get_pad_tuple", "pad", "pool2d", "relu", "softmax"]


def pad(
    data: Tensor, pad_before: Sequence[Any], pad_after: Sequence[Any] | None = None,
    pad_value: Any = 0, name: str = "PadInput", attrs: Any = None,
) -> Tensor:  # fmt: skip
    """Always a stage of its own, since traces ask for it by name."""
    after = pad_after or pad_before
    if not len(pad_before) == len(after) == data.ndim:
        raise WorkloadError(f"pad needs widths for all {data.ndim} dimensions of {data.name!r}")
    padded = stages.pad(data, list(zip(pad_before, after)), pad_value, name)
    return stage(data.shape, data.__getitem__, name) if padded is data else padded


def get_pad_tuple(padding: Any, kernel: Sequence[int]) -> tuple[int, ...]:
    """(top, left, bottom, right), from one, two or four numbers, "VALID" or "SAME"."""
    if isinstance(padding, str):
        if padding not in ("VALID", "SAME"):
            raise WorkloadError(f'padding is numbers, "VALID" or "SAME", not {padding!r:.60}')
        sizes = per_dimension("kernel", kernel if padding == "SAME" else 1, 2)
        return (*(size // 2 for size in sizes), *((size - 1) // 2 for size in sizes))
    if isinstance(padding, Sequence) and len(padding) == 4:
        return tuple(per_dimension("padding", padding, 4, 0))
    return tuple(per_dimension("padding", padding, 2, 0)) * 2


def relu(x: Tensor) -> Tensor:
    return stage(x.shape, lambda index: te.max(x[index], 0), "compute")


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    check_float("softmax", x.dtype)
    if whole("axis", axis, -x.ndim) >= x.ndim:
        raise WorkloadError(f"{x.name!r} has no axis {axis}")
    return stages.softmax(x, [axis % x.ndim])


def conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any,
    out_dtype: str | None = None,
) -> Tensor:  # fmt: skip
    """The filter is (output channel, input channel, height, width)."""
    return _convolution("NCHW", Input, "OCHW", Filter, stride, padding, dilation, out_dtype)


def conv2d_nhwc(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any,
    out_dtype: str | None = "float32",
) -> Tensor:  # fmt: skip
    """The filter is (height, width, input channel, output channel)."""
    return _convolution("NHWC", Input, "HWCO", Filter, stride, padding, dilation, out_dtype)


def pool2d(
    data: Tensor, kernel: Any, stride: Any, dilation: Any, padding: Any, pool_type: str,
    ceil_mode: bool = False, layout: str = "NCHW", count_include_pad: bool = True,
) -> Tensor:  # fmt: skip
    if pool_type not in ("max", "avg") or layout not in ("NCHW", "NHWC"):
        raise WorkloadError('pool2d takes the type "max" or "avg", and the layout NCHW or NHWC')
    if ceil_mode or (pool_type == "avg" and not count_include_pad):
        raise WorkloadError("pool2d takes only ceil_mode=False and count_include_pad=True")
    sizes = per_dimension("kernel", kernel, 2)
    windows = _windows(sizes, stride, padding, dilation)
    channels = _named(layout, data)["C"]
    if pool_type == "max":
        lowest = te.min_value(data.dtype)
        return slide(
            data, windows, channels, lowest, "pool_max", stages.window_max, _layout(layout)
        )
    check_float("an average pool", data.dtype)
    total = slide(data, windows, channels, 0, "pool_sum", stages.window_sum, _layout(layout))
    count = math.prod(sizes)
    return stage(total.shape, lambda i: stages.rounded(total[i] / count, data.dtype), "pool_avg")


def _named(layout: str, tensor: Tensor) -> dict[str, Any]:
    if tensor.ndim != len(layout):
        raise WorkloadError(f"{tensor.name!r} needs the dimensions {layout}, not {tensor.shape}")
    return dict(zip(layout, tensor.shape))


def _windows(sizes: Sequence[Any], stride: Any, padding: Any, dilation: Any) -> list[Window]:
    strides, steps = per_dimension("stride", stride, 2), per_dimension("dilation", dilation, 2)
    widths = get_pad_tuple(padding, [(size - 1) * step + 1 for size, step in zip(sizes, steps)])
    return list(map(Window, sizes, strides, widths[:2], widths[2:], steps))


def _layout(letters: str) -> Layout:
    """As TVM writes it, since traces ask for its names."""
    return Layout(
        letters.index("C"), letters.lower(), ["ry", "rx"], "pad_temp", lambda index: index
    )


def _convolution(
    layout: str, x: Tensor, order: str, kernel: Tensor, stride: Any, padding: Any, dilation: Any,
    dtype: str | None,
) -> Tensor:  # fmt: skip
    sizes, total = _named(order, kernel), dtype or stages.ACCUMULATORS.get(x.dtype, x.dtype)
    if not stages.same(_named(layout, x)["C"], sizes["C"]):
        raise WorkloadError(f"{x.name!r} and {kernel.name!r} differ in their input channels")
    rc = te.reduce_axis(sizes["C"], "rc")

    def body(read: Any, taps: Indices, axes: list[Any], co: Any) -> Any:
        at = {"O": co, "C": rc, "H": taps[0], "W": taps[1]}
        term = read(rc).astype(total) * kernel[tuple(at[e] for e in order)].astype(total)
        return te.sum(term, [rc, *axes] if layout == "NCHW" else [*axes, rc])

    windows = _windows([sizes["H"], sizes["W"]], stride, padding, dilation)
    return slide(x, windows, sizes["O"], 0, f"conv2d_{layout.lower()}", body, _layout(layout))
