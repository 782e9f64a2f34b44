"""Convolutions and pooling, channels last.

`kernel`, `stride`, `padding` and `dilation` each take one number, or one for each dimension.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from metaschedule import te
from metaschedule.compiler.ir.dtypes import HALVES
from metaschedule.compiler.ir.expr import Expr, Size, Tensor
from metaschedule.compiler.ir.workload import Workload
from metaschedule.core.errors import WorkloadError
from metaschedule.ops import stages
from metaschedule.ops.parameters import check_flags, check_float, check_sizes, per_dimension, whole
from metaschedule.ops.stages import Window

Each: TypeAlias = "int | Sequence[int]"


def _windows(
    extents: dict[str, Size], kernel: Each, stride: Each, padding: Each, dilation: Each,
    transposed: bool = False,
) -> list[Window]:  # fmt: skip
    check_sizes(**extents)
    rank = len(extents)
    widths = per_dimension("padding", padding, rank, 0)
    sizes, strides = per_dimension("kernel", kernel, rank), per_dimension("stride", stride, rank)
    windows = list(
        map(Window, sizes, strides, widths, widths, per_dimension("dilation", dilation, rank))
    )
    for window, (name, extent) in zip(windows, extents.items()):
        if isinstance(extent, int) and (window.spread if transposed else window.count)(extent) < 1:
            raise WorkloadError(
                f"{name}={extent} with padding {window.before} leaves no output for a kernel "
                f"that spans {window.reach}. Change the size, the kernel or the padding."
            )
    return windows


def _operands(
    n: Size, extents: dict[str, Size], ci: Size, co: Size, windows: list[Window],
    groups: int, dtype: str, constant: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    check_sizes(n=n, ci=ci, co=co)
    check_flags(constant=constant)
    groups = whole("groups", groups)
    for name, channels in (("ci", ci), ("co", co)):
        if not stages.same(channels % groups, 0):
            raise WorkloadError(f"groups={groups} must divide {name}={channels}")
    shape = (*[window.size for window in windows], ci // groups, co)
    data = te.placeholder((n, *extents.values(), ci), dtype, "data")
    return data, te.placeholder(shape, dtype, "kernel", constant)


def _convolution(
    n: Size, extents: dict[str, Size], ci: Size, co: Size, kernel: Each, stride: Each,
    padding: Each, dilation: Each, groups: int, dtype: str, constant: bool,
) -> Workload:  # fmt: skip
    windows = _windows(extents, kernel, stride, padding, dilation)
    data, weight = _operands(n, extents, ci, co, windows, groups, dtype, constant)
    result = stages.convolution(data, weight, windows, groups)
    return Workload([data, weight], [result], f"conv{len(extents)}d")


def conv1d(
    n: Size, w: Size, ci: Size, co: Size, kernel: Each, stride: Each = 1, padding: Each = 0,
    dilation: Each = 1, groups: int = 1, dtype: str = "float32", constant: bool = False,
) -> Workload:  # fmt: skip
    """Data (n, w, ci) and a kernel (kernel, ci / groups, co)."""
    return _convolution(
        n, {"w": w}, ci, co, kernel, stride, padding, dilation, groups, dtype, constant
    )


def conv2d(
    n: Size, h: Size, w: Size, ci: Size, co: Size, kernel: Each, stride: Each = 1,
    padding: Each = 0, dilation: Each = 1, groups: int = 1, dtype: str = "float32",
    constant: bool = False,
) -> Workload:  # fmt: skip
    """Data (n, h, w, ci) and a kernel (kernel, kernel, ci / groups, co)."""
    extents = {"h": h, "w": w}
    return _convolution(
        n, extents, ci, co, kernel, stride, padding, dilation, groups, dtype, constant
    )


def conv3d(
    n: Size, d: Size, h: Size, w: Size, ci: Size, co: Size, kernel: Each, stride: Each = 1,
    padding: Each = 0, dilation: Each = 1, groups: int = 1, dtype: str = "float32",
    constant: bool = False,
) -> Workload:  # fmt: skip
    """Data (n, d, h, w, ci) and a kernel (kernel, kernel, kernel, ci / groups, co)."""
    extents = {"d": d, "h": h, "w": w}
    return _convolution(
        n, extents, ci, co, kernel, stride, padding, dilation, groups, dtype, constant
    )


def conv2d_bn_relu(
    n: Size, h: Size, w: Size, ci: Size, co: Size, kernel: Each, stride: Each = 1,
    padding: Each = 0, dilation: Each = 1, dtype: str = "float32", constant: bool = False,
) -> Workload:  # fmt: skip
    """`relu((conv2d + bias) * scale + offset)` of data, kernel, bias, offset and scale."""
    extents = {"h": h, "w": w}
    windows = _windows(extents, kernel, stride, padding, dilation)
    data, weight = _operands(n, extents, ci, co, windows, 1, dtype, constant)
    conv = stages.convolution(data, weight, windows, wide=True)
    stored = data.dtype if data.dtype in HALVES else conv.dtype
    bias, offset, scale = (
        te.placeholder((co,), stored, name, constant) for name in ("bias", "offset", "scale")
    )

    def element(n: Expr, h: Expr, w: Expr, c: Expr) -> Any:
        value = (conv[n, h, w, c] + bias[c]) * scale[c] + offset[c]
        return stages.rounded(te.max(value, 0), stored)

    result = te.compute(conv.shape, element, "relu")
    return Workload([data, weight, bias, offset, scale], [result], "conv2d_bn_relu")


def depthwise_conv2d(
    n: Size, h: Size, w: Size, c: Size, kernel: Each, stride: Each = 1, padding: Each = 0,
    dilation: Each = 1, dtype: str = "float32", constant: bool = False,
) -> Workload:  # fmt: skip
    """Data (n, h, w, c) and a kernel (1, kernel, kernel, c)."""
    check_sizes(n=n, c=c)
    check_flags(constant=constant)
    windows = _windows({"h": h, "w": w}, kernel, stride, padding, dilation)
    data = te.placeholder((n, h, w, c), dtype, "data")
    weight = te.placeholder((1, *[each.size for each in windows], c), dtype, "kernel", constant)

    def body(read: Any, taps: stages.Indices, axes: list[Expr], channel: Expr) -> Any:
        return te.sum(stages.product(read(channel), weight[0, *taps, channel]), axes)

    result = stages.slide(data, windows, data.shape[-1], 0, "conv", body)
    return Workload([data, weight], [result], "depthwise_conv2d")


def conv2d_transpose(
    n: Size, h: Size, w: Size, ci: Size, co: Size, kernel: Each, stride: Each = 1,
    padding: Each = 0, dilation: Each = 1, groups: int = 1, dtype: str = "float32",
    constant: bool = False,
) -> Workload:  # fmt: skip
    """Each element of data (n, h, w, ci) adds a kernel (kernel, kernel, ci / groups, co).

    It is computed by phases. Outputs at the same position modulo the stride meet the same taps, so
    the zeros that the textbook form inserts between inputs are never multiplied.
    """
    extents = {"h": h, "w": w}
    windows = _windows(extents, kernel, stride, padding, dilation, transposed=True)
    data, weight = _operands(n, extents, ci, co, windows, groups, dtype, constant)
    result = stages.transposed_convolution(data, weight, windows, groups)
    return Workload([data, weight], [result], "conv2d_transpose")


def _pooled(
    n: Size, h: Size, w: Size, c: Size, kernel: Each, stride: Each | None, padding: Each, dtype: str
) -> tuple[Tensor, list[Window]]:
    check_sizes(n=n, c=c)
    windows = _windows({"h": h, "w": w}, kernel, kernel if stride is None else stride, padding, 1)
    if any(window.before >= window.size for window in windows):
        raise WorkloadError(
            f"padding={padding} must be less than kernel={kernel}, or a window is empty"
        )
    return te.placeholder((n, h, w, c), dtype, "data"), windows


def max_pool2d(
    n: Size, h: Size, w: Size, c: Size, kernel: Each, stride: Each | None = None, padding: Each = 0,
    dtype: str = "float32",
) -> Workload:  # fmt: skip
    """The greatest in each window of data (n, h, w, c). `stride` is `kernel` by default.

    The padding never wins.
    """
    data, windows = _pooled(n, h, w, c, kernel, stride, padding, dtype)
    return Workload([data], [stages.max_pool(data, windows)], "max_pool2d")


def avg_pool2d(
    n: Size, h: Size, w: Size, c: Size, kernel: Each, stride: Each | None = None, padding: Each = 0,
    dtype: str = "float32",
) -> Workload:  # fmt: skip
    """The mean of each window of data (n, h, w, c), not counting the padding."""
    check_float("avg_pool2d", dtype)
    data, windows = _pooled(n, h, w, c, kernel, stride, padding, dtype)
    return Workload([data], [stages.average_pool(data, windows)], "avg_pool2d")
