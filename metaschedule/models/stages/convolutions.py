"""Convolutions and pooling. They take channels-first images, and compute channels-last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.models.stages.context import Context, in_float32
from metaschedule.models.stages.movement import transposed
from metaschedule.models.stages.sizes import settled
from metaschedule.ops import stages
from metaschedule.ops.stages import Indices, Window, stage


def _channels_last(x: Tensor) -> Tensor:
    return transposed(x, [0, *range(2, x.ndim), 1])


def _channels_first(x: Tensor) -> Tensor:
    return transposed(x, [0, x.ndim - 1, *range(1, x.ndim - 1)])


def _finish(context: Context, y: Tensor, bias: Tensor | None) -> Tensor:
    for extent in y.shape[1:-1]:
        context.require(extent - 1, "the image must not be smaller than the kernel")
    if bias is not None:
        y = context.map(lambda total, offset: stages.rounded(total + offset, bias.dtype), y, bias)
    return _channels_first(y)


def same_padding(window: Window, extent: Any, more_after: bool = True) -> Window:
    """Padded so that there are `ceil(extent / stride)` outputs."""
    last = (extent - 1) // window.stride * window.stride
    return with_padding(window, settled(te.max(last + window.reach - extent, 0)), more_after)


def with_padding(window: Window, total: Any, more_after: bool) -> Window:
    """With `total` shared between the two ends."""
    less, more = settled(total // 2), settled(total - total // 2)
    before, after = (less, more) if more_after else (more, less)
    return window._replace(before=before, after=after)


def conv(
    context: Context, x: Tensor, w: Tensor, bias: Tensor | None, windows: Sequence[Window],
    groups: int = 1,
) -> Tensor:  # fmt: skip
    """`w` is (output channel, input channel of the group, spatial...)."""
    context.equal(x.shape[1], w.shape[1] * groups)
    context.equal(w.shape[0] % groups, 0)
    kernel = transposed(w, [*range(2, w.ndim), 1, 0])
    y = stages.convolution(_channels_last(x), kernel, windows, groups, wide=bias is not None)
    return _finish(context, y, bias)


def conv_transpose(
    context: Context, x: Tensor, w: Tensor, bias: Tensor | None, windows: Sequence[Window],
    groups: int = 1,
) -> Tensor:  # fmt: skip
    """`w` is (input channel, output channel of the group, spatial...).

    Padding is cut off the output, so a smaller `Window.after` gives a longer one.
    """
    context.equal(x.shape[1], w.shape[0])
    inputs, outputs = w.shape[0] // groups, w.shape[1]

    def arranged(i: Indices) -> Expr:
        own = (i[-1] // outputs, i[-1] % outputs) if groups > 1 else (0, i[-1])
        return w[own[0] * inputs + i[-2], own[1], *i[:-2]]

    kernel = stage([*w.shape[2:], inputs, outputs * groups], arranged, "kernel")
    y = stages.transposed_convolution(
        _channels_last(x), kernel, windows, groups, wide=bias is not None
    )
    return _finish(context, y, bias)


def _rounded_up(window: Window, extent: Any) -> Window:
    """With one more position if that is cut short, unless it would start in the padding."""
    w, n = window, extent
    most = (n + w.before + w.after - w.reach + w.stride - 1) // w.stride
    last = te.min(most, (n + w.before - 1) // w.stride)
    return w._replace(after=settled(last * w.stride + w.reach - n - w.before))


@in_float32
def max_pool(
    context: Context, x: Tensor, windows: Sequence[Window], ceil_mode: bool = False
) -> Tensor:
    windows = list(map(_rounded_up, windows, x.shape[2:])) if ceil_mode else windows
    return _finish(context, stages.max_pool(_channels_last(x), windows), None)


@in_float32
def average_pool(
    context: Context, x: Tensor, windows: Sequence[Window], ceil_mode: bool = False,
    count_padding: bool = False,
) -> Tensor:  # fmt: skip
    counted = [(w.before, w.after) for w in windows] if count_padding else None
    windows = list(map(_rounded_up, windows, x.shape[2:])) if ceil_mode else windows
    return _finish(context, stages.average_pool(_channels_last(x), windows, counted), None)
