"""The stages of an argmax over rows.

A maximum is twice as fast without its place, and threads can share it. So a long row finds the
maximum of each block, then the first block with the greatest, and then the place in that block.
"""

from __future__ import annotations

import math
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.expr import Expr, Size, Symbol, Tensor, as_size
from metaschedule.compiler.ir.linear import linear
from metaschedule.core.errors import WorkloadError

_LONG = 4096


def _earlier_or_greater(ours: Any, theirs: Any) -> tuple[Expr, Expr]:
    (i, a), (j, b) = ours, theirs
    # NaN compares as neither less nor greater.
    wins = (~(a <= b) & (b == b)) | ((i < j) & ((a == b) | (a != a)))
    return te.if_then_else(wins, i, j), te.if_then_else(wins, a, b)


_best = te.comm_reducer(_earlier_or_greater, lambda i, a: (te.max_value(i), te.min_value(a)))


def first_greatest(x: Tensor) -> Tensor:
    """Where each row is greatest, in int32. NaN wins, and the first of ties."""
    m, n = x.shape
    if (longest := _longest(n)) > 2**31:
        raise WorkloadError(f"argmax gives int32, so a row cannot have {longest} elements")
    if longest < _LONG:
        return _in_one_pass(x, "argmax")
    size = 4 << round(math.log2(longest) / 2)  # evens out the costs of many blocks and of long ones
    k = te.reduce_axis(size, "k")

    def greatest(i: Expr, b: Expr) -> Any:
        even = isinstance(n, int) and n % size == 0
        return te.max(x[i, b * size + k], axis=k, where=None if even else b * size + k < n)

    block = _in_one_pass(te.compute((m, (n + size - 1) // size), greatest, "blocks"), "block")

    def place(i: Expr) -> Any:
        start = block[i] * size
        at = start.astype("int64") + k
        return _best((start + k.astype("int32"), x[i, at]), k, where=(at >= 0) & (at < n))

    places: tuple[Tensor, ...] = te.compute((m,), place, "argmax")
    return places[0]


def _in_one_pass(x: Tensor, name: str) -> Tensor:
    k = te.reduce_axis(x.shape[1], "k")
    places: tuple[Tensor, ...] = te.compute(
        x.shape[:1], lambda i: _best((k.astype("int32"), x[i, k]), k), name
    )
    return places[0]


def _longest(size: Size) -> int:
    """At the top of the ranges to tune for. A scalar has none, and counts as 0."""
    node = as_size(size)
    symbols = [each for each in nodes.variables(node) if isinstance(each, Symbol)]
    return linear(node).evaluate({e.name: e.domain.high if e.domain else 0 for e in symbols})
