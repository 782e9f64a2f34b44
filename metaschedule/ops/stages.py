"""Operators as functions from tensors to a tensor, which workloads and graphs both build on.

Images are (batch, spatial..., channel), and kernels (spatial..., input channel, output channel).

A stage of half precision is rounded when it is stored, and float16 overflows at 65,504. So values
between an operator's stages are `widened` to float32, and only its result is `rounded`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from metaschedule import te
from metaschedule.compiler.ir.dtypes import DTYPES, HALVES
from metaschedule.compiler.ir.expr import Expr, Size, Tensor, as_index
from metaschedule.compiler.ir.linear import linear

Indices = tuple[Any, ...]
# The type in which products of narrow integers are summed.
ACCUMULATORS = {"int8": "int32", "uint8": "int32", "int16": "int32", "uint16": "int64"}


def simplified(size: Any) -> Any:
    """An integer expression in its shortest form: an int if it is static."""
    form = linear(as_index(size))
    return Expr(form.node()) if form.terms else form.offset


def same(first: Any, second: Any) -> bool:
    """Whether two sizes are equal whatever their variables are."""
    return linear(as_index(first)) == linear(as_index(second))


def stage(
    shape: Sequence[Size], body: Callable[[Indices], Any], name: str, axes: Sequence[str] = ()
) -> Tensor:
    """`te.compute` for any rank: `body` takes the indices as one tuple."""
    tensor: Tensor = te.compute(tuple(shape), lambda *index: body(index), name)
    for axis, label in zip(tensor._axes, axes):
        axis.name = label
    return tensor


def reduction_axes(extents: Sequence[Size], names: Sequence[str]) -> tuple[Indices, list[Expr]]:
    """An index for each extent, and the axes among them: an extent of 1 needs none."""
    index = tuple(0 if same(n, 1) else te.reduce_axis(n, name) for n, name in zip(extents, names))
    return index, [each for each in index if isinstance(each, Expr)]


def as_number(size: Any, dtype: str) -> Any:
    """A size, to compute with values of `dtype`."""
    return size.astype(DTYPES[dtype].compute) if isinstance(size, Expr) else size


def widened(value: Any) -> Any:
    """`value` in float32 if it has half precision."""
    return value.astype("float32") if value.dtype in HALVES else value


def rounded(value: Any, dtype: str) -> Any:
    """The result of an operator whose inputs have `dtype`: a half again, if they were."""
    return value.astype(dtype) if dtype in HALVES else value


def gelu(x: Expr) -> Any:
    return 0.5 * x * (1 + te.erf(x * math.sqrt(0.5)))


ACTIVATIONS: dict[str, Callable[[Expr], Any]] = {
    "relu": lambda x: te.max(x, 0),
    "gelu": gelu,
    "sigmoid": te.sigmoid,
    "silu": lambda x: x * te.sigmoid(x),
    "tanh": te.tanh,
}


def product(a: Expr, b: Expr, wide: bool = False) -> Any:
    """A term of a dot product. With `wide`, a sum of halves stays float32, for a later stage."""
    if total := ACCUMULATORS.get(a.dtype):
        return a.astype(total) * b.astype(total)
    return widened(a * b) if wide else a * b


def pad(
    x: Tensor, widths: Sequence[tuple[Any, Any]], value: Any = 0, name: str = "padded"
) -> Tensor:
    """`x` with (before, after) elements added to each dimension. A negative width removes some."""
    if all(same(before, 0) and same(after, 0) for before, after in widths):
        return x

    def body(index: Indices) -> Expr:
        source = [simplified(i - before) for i, (before, _) in zip(index, widths)]
        inside = []
        for i, extent, (before, after) in zip(index, x.shape, widths):
            inside += [] if same(before, 0) else [i >= before]
            inside += [] if same(after, 0) else [i < simplified(extent + before)]
        return te.if_then_else(te.all(*inside), x[source], value)

    shape = [extent + before + after for extent, (before, after) in zip(x.shape, widths)]
    return stage(shape, body, name)


class Window(NamedTuple):
    """How a kernel slides along one spatial dimension."""

    size: Any
    stride: int = 1
    before: Any = 0
    after: Any = 0
    dilation: int = 1

    @property
    def reach(self) -> Any:
        return (self.size - 1) * self.dilation + 1

    def count(self, extent: Size) -> Any:
        """How many times it fits."""
        return simplified((extent + self.before + self.after - self.reach) // self.stride + 1)

    def spread(self, extent: Size) -> Any:
        """The output's extent in a transposed convolution."""
        return simplified((extent - 1) * self.stride + self.reach - self.before - self.after)


def _spatial_names(rank: int, prefix: str = "") -> list[str]:
    names = "dhw"[-rank:] if rank <= 3 else [f"s{axis}" for axis in range(rank)]
    return [prefix + name for name in names]


class Layout(NamedTuple):
    """Where an image has its channels, and how the stages that slide over it are written."""

    channel_axis: int
    axes: Sequence[str]
    taps: Sequence[str]
    padded: str
    tidy: Callable[[Any], Any] = simplified  # of an index, whose form is part of a workload's key


def slide(
    x: Tensor, windows: Sequence[Window], channels: Size, fill: Any, name: str, body: Any,
    layout: Layout | None = None,
) -> Tensor:  # fmt: skip
    """A stage of `body(read, taps, axes, channel)`, where `read(c)` is the element under `taps`."""
    rank = len(windows)
    names = ["n", *_spatial_names(rank), "co"]
    layout = layout or Layout(rank + 1, names, _spatial_names(rank, "r"), "padded")
    place = layout.channel_axis

    def arranged(batch: Any, spatial: Sequence[Any], channel: Any) -> list[Any]:
        return [batch, *spatial[: place - 1], channel, *spatial[place - 1 :]]

    widths = arranged((0, 0), [(w.before, w.after) for w in windows], (0, 0))
    padded = pad(x, widths, fill, layout.padded)
    taps, axes = reduction_axes([w.size for w in windows], layout.taps)

    def element(index: Indices) -> Any:
        at = [
            layout.tidy(i * w.stride + tap * w.dilation)
            for i, w, tap in zip(_without(index, [0, place]), windows, taps)
        ]
        return body(lambda c: padded[arranged(index[0], at, c)], taps, axes, index[place])

    counts = [w.count(n) for w, n in zip(windows, _without(x.shape, [0, place]))]
    return stage(arranged(x.shape[0], counts, channels), element, name, layout.axes)


def _input_channel(co: Expr, rc: Any, kernel: Tensor, groups: int) -> Any:
    inputs, outputs = kernel.shape[-2:]
    if groups == 1:
        return rc
    per_group = simplified(outputs // groups)
    return simplified((co if same(per_group, 1) else co // per_group) * inputs + rc)


def convolution(
    x: Tensor, kernel: Tensor, windows: Sequence[Window], groups: int = 1, wide: bool = False
) -> Tensor:
    (rc,), channel_axes = reduction_axes([kernel.shape[-2]], ["rc"])

    def body(read: Any, taps: Indices, axes: list[Expr], co: Expr) -> Any:
        term = product(read(_input_channel(co, rc, kernel, groups)), kernel[*taps, rc, co], wide)
        return te.sum(term, axes + channel_axes)

    return slide(x, windows, kernel.shape[-1], 0, "conv", body)


def transposed_convolution(
    x: Tensor, kernel: Tensor, windows: Sequence[Window], groups: int = 1, wide: bool = False
) -> Tensor:
    """`out[i * stride + tap * dilation - before] += x[i] * kernel[tap]`.

    Outputs of one phase (position modulo stride) meet the same taps, so each phase is a small
    dense convolution, and the zeros that the textbook form inserts are never multiplied.
    """
    rank = len(windows)
    sizes = [w.spread(n) for w, n in zip(windows, x.shape[1:])]
    steps = [simplified((n + w.stride - 1) // w.stride) for w, n in zip(windows, sizes)]
    counts = [simplified((w.reach + w.stride - 1) // w.stride) for w in windows]
    widths = [
        (count - 1 - w.before // w.stride, step + (w.before + w.stride - 1) // w.stride - n)
        for w, count, step, n in zip(windows, counts, steps, x.shape[1:])
    ]
    padded = pad(x, [(0, 0), *widths, (0, 0)])
    whole = _whole_taps(kernel, windows, [n * w.stride for n, w in zip(counts, windows)])
    (*taps, rc), axes = reduction_axes(
        [*counts, kernel.shape[-2]], [*_spatial_names(rank, "r"), "rc"]
    )

    def phase(index: Indices) -> Any:
        source, tap = [], []
        for w, count, t, p, q in zip(windows, counts, taps, index[1:], index[1 + rank :]):
            shifted = p + w.before % w.stride
            carry = 0 if same(w.before % w.stride, 0) else shifted // w.stride
            source.append(simplified(q + carry + count - 1 - t))
            tap.append(simplified(shifted + (t - carry) * w.stride))
        channel = _input_channel(index[-1], rc, kernel, groups)
        term = product(padded[index[0], *source, channel], whole[*tap, rc, index[-1]], wide)
        return te.sum(term, axes)

    def interleave(index: Indices) -> Expr:
        pairs = [(i, w.stride) for i, w in zip(index[1:], windows)]
        at = [i % stride for i, stride in pairs] + [i // stride for i, stride in pairs]
        return phases[index[0], *at, index[-1]]

    batch, channels = x.shape[0], kernel.shape[-1]
    names = ["n", *_spatial_names(rank, "p"), *_spatial_names(rank, "q"), "co"]
    phases = stage([batch, *[w.stride for w in windows], *steps, channels], phase, "phases", names)
    return stage([batch, *sizes, channels], interleave, "conv", ["n", *_spatial_names(rank), "co"])


def _whole_taps(kernel: Tensor, windows: Sequence[Window], sizes: Sequence[Size]) -> Tensor:
    """The kernel, dilated and filled up with zeros so that every phase has as many taps."""
    if all(same(w.size, size) for w, size in zip(windows, sizes)):
        return kernel

    def body(index: Indices) -> Expr:
        inside = [i < w.reach for i, w in zip(index, windows)]
        inside += [i % w.dilation == 0 for i, w in zip(index, windows) if w.dilation > 1]
        taps = [simplified(i // w.dilation) for i, w in zip(index, windows)]
        return te.if_then_else(te.all(*inside), kernel[*taps, *index[-2:]], 0)

    return stage([*sizes, *kernel.shape[-2:]], body, "taps")


def window_max(read: Any, _: Indices, axes: list[Expr], channel: Expr) -> Any:
    return te.max(read(channel), axis=axes)


def window_sum(read: Any, _: Indices, axes: list[Expr], channel: Expr) -> Any:
    return te.sum(widened(read(channel)), axes)


def max_pool(x: Tensor, windows: Sequence[Window]) -> Tensor:
    return slide(x, windows, x.shape[-1], te.min_value(x.dtype), "pool", window_max)


def average_pool(
    x: Tensor, windows: Sequence[Window], counted: Sequence[tuple[Any, Any]] | None = None
) -> Tensor:
    """The mean of each window. Of the padding, only the widths in `counted` add to the divisor."""

    def divisor(index: Indices) -> Any:
        count = 1
        for i, w, n, (before, after) in zip(
            index[1:], windows, x.shape[1:], counted or [(0, 0)] * len(windows)
        ):
            if same(before, w.before) and same(after, w.after):
                count = count * w.size
                continue
            start = i * w.stride - w.before
            first = te.max((w.dilation - 1 - before - start) // w.dilation, 0)
            last = te.min((n + after - 1 - start) // w.dilation, w.size - 1)
            count = count * (last - first + 1)
        return as_number(count, x.dtype)

    total = slide(x, windows, x.shape[-1], 0, "total", window_sum)
    return stage(total.shape, lambda i: rounded(total[i] / divisor(i), x.dtype), "pool")


def _without(index: Sequence[Any], axes: Sequence[int]) -> Indices:
    return tuple(each for axis, each in enumerate(index) if axis not in axes)


def reduce(
    reducer: Any,
    shape: Sequence[Size],
    axes: Sequence[int],
    term: Callable[[Indices], Any],
    name: str,
) -> Tensor:
    """`reducer` (`te.sum`, `te.max` or `te.min`) of `term(index)` over `axes`, which disappear."""
    inner, loops = reduction_axes([shape[axis] for axis in axes], [f"k{axis}" for axis in axes])

    def body(index: Indices) -> Any:
        outer, taps = iter(index), dict(zip(axes, inner))
        whole = tuple(taps[axis] if axis in taps else next(outer) for axis in range(len(shape)))
        return reducer(term(whole), axis=loops)

    return stage(_without(shape, axes), body, name)


def softmax(x: Tensor, axes: Sequence[int], masked: bool = False) -> Tensor:
    """If `masked`, a row that is all minus infinity gives zeros, and not NaN."""

    def share(i: Indices) -> Any:
        row = _without(i, axes)
        value = exp[i] * inverse[row]
        return rounded(
            te.if_then_else(peak[row] == -math.inf, 0, value) if masked else value, x.dtype
        )

    peak = reduce(te.max, x.shape, axes, lambda i: widened(x[i]), "peak")
    exp = stage(x.shape, lambda i: te.exp(x[i] - peak[_without(i, axes)]), "exp")
    total = reduce(te.sum, x.shape, axes, exp.__getitem__, "total")
    inverse = stage(total.shape, lambda i: 1 / total[i], "inverse")
    return stage(x.shape, share, "softmax")


def attention(q: Tensor, k: Tensor, v: Tensor, weigh: Callable[[Tensor], Tensor]) -> Tensor:
    """`weigh(q @ kᵀ) @ v` of (batch..., heads, positions, width).

    Groups of q's heads may share a head of k and v, which is read in place. The scores of
    halves are float32.
    """
    heads, length = q.shape[-3], k.shape[-2]
    r, s = te.reduce_axis(q.shape[-1], "r"), te.reduce_axis(length, "s")
    batch = [f"b{axis}" for axis in range(q.ndim - 3)]

    def shared(x: Tensor, index: Indices, position: Any, column: Any) -> Expr:
        *outer, h = index[:-2]
        head = h if same(x.shape[-3], heads) else h // simplified(heads // x.shape[-3])
        return x[*outer, head, position, column]

    def score(i: Indices) -> Any:
        return te.sum(widened(q[*i[:-1], r] * shared(k, i, i[-1], r)), r)

    def output(i: Indices) -> Any:
        total = te.sum(weights[*i[:-1], s] * shared(v, i, s, i[-1]), s)
        total.stored = v.dtype if v.dtype in HALVES else None  # rounds it
        return total

    weights = weigh(stage([*q.shape[:-1], length], score, "scores", [*batch, *"hij"]))
    return stage([*q.shape[:-1], v.shape[-1]], output, "out", [*batch, *"hid"])


def standardize(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon)` over `axes`, in two passes: one would cancel.

    Halves give float32.
    """
    count = as_number(math.prod(x.shape[axis] for axis in axes), x.dtype)

    def centred(index: Indices) -> Any:
        return x[index] - mean[_without(index, axes)]

    total = reduce(te.sum, x.shape, axes, lambda i: widened(x[i]), "total")
    mean = stage(total.shape, lambda i: total[i] / count, "mean")
    squares = reduce(te.sum, x.shape, axes, lambda i: centred(i) * centred(i), "squares")
    inverse = stage(total.shape, lambda i: 1 / te.sqrt(squares[i] / count + epsilon), "inverse")
    return stage(x.shape, lambda i: centred(i) * inverse[_without(i, axes)], "standard")
