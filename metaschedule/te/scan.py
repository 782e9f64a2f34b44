"""Running totals in linear time, made of ordinary stages so that every schedule applies to them.

An element is the sum of its block up to itself, plus the running total of the blocks before. Those
are found in the same way. Later levels have far fewer elements, so their blocks can be longer.
"""

from __future__ import annotations

import numbers
from typing import Any

from metaschedule.compiler.ir import expr
from metaschedule.compiler.ir.dtypes import HALVES
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.compiler.ir.nodes import ITEM_BYTES
from metaschedule.core.errors import WorkloadError
from metaschedule.te import core

_WIDEST_VECTOR = 64  # bytes. A vector within one block reads one value a step, and gathers nothing.
_LATER_BLOCKS = (32, 256)


def cumsum(tensor: Tensor, axis: int = -1, name: str = "cumsum") -> Tensor:
    """The sums along `axis` up to each element, in the type that `te.sum` would give."""
    if not isinstance(tensor, Tensor):
        raise WorkloadError(f"cumsum takes a tensor, not {tensor!r:.60}")
    if not isinstance(axis, numbers.Integral) or not -tensor.ndim <= axis < tensor.ndim:
        raise WorkloadError(
            f"{tensor.name!r} has {tensor.ndim} dimensions, so no axis {axis!r:.60}"
        )
    stored = tensor.dtype if tensor.dtype in HALVES else None
    lanes = _WIDEST_VECTOR // (4 if stored or tensor.dtype == "bool" else ITEM_BYTES[tensor.dtype])
    blocks = (lanes, *(max(each, lanes) for each in _LATER_BLOCKS))
    return _scan(tensor, axis % tensor.ndim, blocks, name, stored)


def _scan(x: Tensor, axis: int, blocks: tuple[int, ...], name: str, stored: str | None) -> Tensor:
    length: Any = x.shape[axis]
    size = blocks[0] if blocks and not (isinstance(length, int) and length <= 2 * blocks[0]) else 0

    def at(tensor: Tensor, index: tuple[Expr, ...], place: Any) -> Any:
        return expr.unrounded(tensor(*index[:axis], place, *index[axis + 1 :]))

    def stage(extent: Any, body: Any, label: str) -> Tensor:
        shape = [*x.shape[:axis], extent, *x.shape[axis + 1 :]]
        return core.compute(shape, lambda *index: body(index, index[axis]), label)  # type: ignore[no-any-return]

    r = core.reduce_axis(size or length, "r")

    def within(index: tuple[Expr, ...], i: Any) -> Any:
        place = i // size * size + r if size else r
        total = core.sum(at(x, index, place), r, where=place <= i)
        total.stored = None if size else stored
        return total

    if not size:
        return stage(length, within, name)

    def whole_block(index: tuple[Expr, ...], block: Any) -> Any:
        return core.sum(at(x, index, block * size + r), r)

    inside = stage(length, within, f"{name}_inside")
    sums = stage(length // size, whole_block, f"{name}_sums")
    before = _scan(sums, axis, blocks[1:], f"{name}_of_{size}", None)

    def total(index: tuple[Expr, ...], i: Any) -> Any:
        # `inside` is read last, so that this stage can be its epilogue.
        value = core.if_then_else(i >= size, at(before, index, i // size - 1), 0) + inside(*index)
        return value.astype(stored) if stored else value

    return stage(length, total, name)
