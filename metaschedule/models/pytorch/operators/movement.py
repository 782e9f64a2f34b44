"""ATen operators that make, convert and rearrange elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.nodes import is_float
from metaschedule.models.graph.tensors import same_shape
from metaschedule.models.pytorch.operators.context import (
    CONVERTERS,
    AtenContext,
    converted,
    converts,
)
from metaschedule.models.stages import movement, resize, slicing
from metaschedule.models.stages.context import Unsupported
from metaschedule.models.stages.movement import replaced
from metaschedule.models.stages.sizes import settled, volume
from metaschedule.ops import stages
from metaschedule.ops.stages import Indices, same, stage

# In these three, the other arguments say no more than the result's type or shape does.
_COPIES = (
    "alias clone contiguous detach detach_ lift_fresh lift_fresh_copy resolve_conj resolve_neg "
    "_to_copy to.dtype to.device to.dtype_layout to.other type_as"
)
_RESHAPES = "view _unsafe_view reshape flatten.using_ints unflatten.int unsqueeze view_copy"
_ZEROS = (
    "zeros zeros_like new_zeros empty.memory_format empty_like new_empty empty_strided "
    "new_empty_strided empty_permuted"
)


@converts(_COPIES)
def copy(context: AtenContext, x: Tensor, *_: Any) -> Tensor:
    return x if context.examples[0].dtype == context.result.dtype else context.to(x, context.dtype)


@converts(_RESHAPES)
def reshape(context: AtenContext, x: Tensor, *_: Any) -> Tensor:
    return x if same_shape(x.shape, context.shape) else movement.reshape(context, x, context.shape)


@converts(f"{_ZEROS} ones ones_like new_ones")
def zeros_or_ones(context: AtenContext, *_: Any) -> Tensor:
    return context.full(context.shape, int("ones" in context.operator))


@converts("full full_like new_full fill scalar_tensor")
def full(context: AtenContext, *given: Any) -> Tensor:
    return context.full(context.shape, given[-1])


@converts("copy")
def overwrite(context: AtenContext, x: Tensor, source: Tensor, non_blocking: bool) -> Tensor:
    return context.full(x.shape, source)


@converts("expand")
def expand(context: AtenContext, x: Tensor, size: Any, *, implicit: bool = False) -> Tensor:
    return movement.expand(context, x, context.shape)


@converts("arange arange.start arange.start_step")
def arange(context: AtenContext, *given: Any) -> Any:
    if not any(isinstance(each, Expr) for each in given):
        return NotImplemented
    first, _, step = (0, *given, 1) if len(given) == 1 else (*given, 1)[:3]
    wide = "float64" if is_float(context.dtype) else "int64"
    return stage(
        context.shape,
        lambda i: (converted(first, wide) + i[0] * converted(step, wide)).astype(context.dtype),
        "range",
    )


@converts("linspace logspace")
def spaced(context: AtenContext, start: Any, end: Any, *_: Any) -> Any:
    given = any(isinstance(each, Tensor | Expr) for each in (start, end, *context.shape))
    if given and not is_float(context.dtype):
        raise Unsupported("integers, where PyTorch's decomposition rounds otherwise")
    return NotImplemented


@converts("squeeze squeeze.dim squeeze.dims")
def squeeze(context: AtenContext, x: Tensor, dims: Any = None) -> Tensor:
    axes = [] if dims == [] else context.dims(dims, x)
    for extent in (x.shape[axis] for axis in axes if isinstance(x.shape[axis], Expr)):
        context.require(extent - 2, f"{extent} = 1 would change the rank")
    return movement.squeeze(context, x, [axis for axis in axes if same(x.shape[axis], 1)])


@converts("permute")
def permute(context: AtenContext, x: Tensor, dims: Any) -> Tensor:
    return movement.transposed(x, context.axes(dims, x.ndim))


@converts("transpose.int")
def transpose(context: AtenContext, x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(x.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return movement.transposed(x, order)


@converts("flip")
def flip(context: AtenContext, x: Tensor, dims: Any) -> Tensor:
    for axis in context.dims(dims, x) if dims else ():
        x = slicing.piece(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@converts("repeat")
def repeat(context: AtenContext, x: Tensor, repeats: Any) -> Tensor:
    return movement.tile(movement.unsqueeze(x, range(len(repeats) - x.ndim)), repeats)


@converts("repeat_interleave.self_int")
def repeat_each(context: AtenContext, x: Tensor, count: Any, dim: int | None) -> Any:
    if dim is None or not x.ndim:
        return NotImplemented
    return resize.repeat_each(x, context.axis(dim, x.ndim), count)


@converts("cat")
def concat(context: AtenContext, parts: Any, dim: int) -> Tensor:
    """An empty vector may stand among tensors of any rank."""
    parts = [context.to(e, context.dtype) for e in parts if not same_shape(e.shape, [0])]
    axis = context.axis(dim, len(context.shape))
    return parts[0] if len(parts) == 1 else movement.concat(context, parts, axis)


def _bound(bound: Any, extent: Any, default: Any) -> Any:
    """A bound of a slice as a position, by Python's rules."""
    if bound is None or (isinstance(bound, int) and bound >= 2**62):
        return default if bound is None else extent
    behind = te.min(te.max(-bound, 0), 1)  # 1 if it counts from the end
    return settled(te.min(te.max(bound + settled(behind) * extent, 0), extent))


@converts("slice")
def slice_(context: AtenContext, x: Tensor, dim: int, start: Any, end: Any, step: Any) -> Tensor:
    axis = context.axis(dim, x.ndim)
    extent = x.shape[axis]
    first, last = _bound(start, extent, 0), _bound(end, extent, extent)
    count = context.shape[axis]  # which is simpler than ours, by what the trace has assumed
    context.equal(count, settled(te.max((last - first - 1) // step + 1, 0)))
    whole = same(first, 0) and same(step, 1) and same(count, extent)
    return x if whole else slicing.piece(x, axis, first, count, 1 if same(count, 1) else step)


@converts("select.int")
def select(context: AtenContext, x: Tensor, dim: int, index: Any) -> Tensor:
    axis = context.axis(dim, x.ndim)
    for slack in (x.shape[axis] - 1 - index, x.shape[axis] + index):
        context.require(slack, f"the index {index} must be within a size of {x.shape[axis]}")
    one = slicing.piece(x, axis, _bound(index, x.shape[axis], 0), 1)
    return movement.squeeze(context, one, [axis])


@converts("split_with_sizes")
def split(context: AtenContext, x: Tensor, sizes: Any, dim: int) -> list[Tensor]:
    return slicing.split(context, x, context.axis(dim, x.ndim), sizes)


@converts("slice_scatter")
def slice_scatter(
    context: AtenContext, x: Tensor, source: Tensor, dim: int, start: Any, end: Any, step: Any
) -> Tensor:
    axis, source = context.axis(dim, x.ndim), context.to(source, context.dtype)
    first = _bound(start, x.shape[axis], 0)

    def body(i: Indices) -> Any:
        place = (i[axis] - first) // step
        inside = (place >= 0) & (place < source.shape[axis]) & ((i[axis] - first) % step == 0)
        return te.if_then_else(inside, source[replaced(i, axis, place)], x[i])

    return stage(x.shape, body, "scatter")


@converts("unfold")
def unfold(context: AtenContext, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    axis, x = context.along(dim, x)
    shape = [*replaced(x.shape, axis, (x.shape[axis] - size) // step + 1), size]
    return context.fitted(
        stage(shape, lambda i: x[replaced(i[:-1], axis, i[axis] * step + i[-1])], "unfold")
    )


@converts("diagonal")
def diagonal(context: AtenContext, x: Tensor, offset: int, *dims: int) -> Tensor:
    starts = dict(zip(context.axes(dims, x.ndim), (max(-offset, 0), max(offset, 0))))

    def body(i: Indices) -> Any:
        rest = iter(i)
        return x[[starts[p] + i[-1] if p in starts else next(rest) for p in range(x.ndim)]]

    return stage(context.shape, body, "diagonal")


@converts("diagonal_scatter")
def diagonal_scatter(
    context: AtenContext, x: Tensor, source: Tensor, offset: int, *dims: int
) -> Tensor:
    (row, column), source = context.axes(dims, x.ndim), context.to(source, context.dtype)

    def body(i: Indices) -> Any:
        rest = [each for p, each in enumerate(i) if p not in (row, column)]
        own = source[*rest, i[row if offset >= 0 else column]]
        return te.if_then_else(i[column] - i[row] == offset, own, x[i])

    return x if same(source.shape[-1], 0) else stage(x.shape, body, "scatter")


@converts("tril triu")
def triangle(context: AtenContext, x: Tensor, offset: Any) -> Tensor:
    return movement.triangle(x, offset, upper=context.operator == "triu")


@converts("constant_pad_nd")
def pad(context: AtenContext, x: Tensor, widths: Any, value: Any) -> Tensor:
    pairs = list(zip(widths[::2], widths[1::2]))[::-1]
    return stages.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs, converted(value, context.dtype))


@converts("as_strided")
def as_strided(context: AtenContext, x: Tensor, size: Any, strides: Any, offset: Any) -> Tensor:
    """It reads memory, so each call's inputs must lie there as those of the trace did."""
    fake = context.examples[0]
    order = sorted(range(x.ndim), key=lambda axis: -context.numbers(fake.stride())[axis])
    whole = (
        volume(context.numbers(x.shape)) * fake.element_size() == fake.untyped_storage().nbytes()
    )
    if not whole or fake.storage_offset() or not fake.permute(order).is_contiguous():
        raise Unsupported("a tensor that is only a part of its memory")
    context.reads_strides = True
    memory = movement.reshaped(movement.transposed(x, order), [volume(x.shape)])
    return stage(
        size, lambda i: memory[sum((a * b for a, b in zip(i, strides)), offset or 0)], "strided"
    )


def passed_on(call: Any, sizes: Callable[[Any], Any]) -> Any:
    """The argument that a traced call gives back with the same values, if it is such a call."""
    converter = CONVERTERS.get(str(call.op))
    if converter not in (copy, reshape, expand, slice_, concat):
        return None
    shape = list(map(sizes, call.result.shape))
    for each in call.args[0] if converter is concat else call.args[:1]:
        if each.dtype == call.result.dtype and same_shape(list(map(sizes, each.shape)), shape):
            return each
    return None
