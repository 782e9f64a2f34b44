"""Arithmetic on sizes, which are numbers or expressions in symbolic sizes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from metaschedule import te
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.expr import Expr, Tensor, as_index, as_node
from metaschedule.compiler.ir.linear import Linear, linear
from metaschedule.models.graph import folding
from metaschedule.models.stages.context import Unsupported
from metaschedule.ops.stages import simplified


def settled(value: Any) -> Any:
    """An expression in the sizes, with what follows from their being positive worked out."""
    node = folding.simplify(as_node(value), nodes.load, least=1)
    if isinstance(node, nodes.Const):
        return node.value
    return Expr(node) if node.dtype == "bool" else simplified(Expr(node))


def factorized(sizes: Sequence[Any]) -> tuple[int, Counter[Linear]]:
    """A product of sizes as a number and its symbolic factors, whatever their order."""
    number, factors = 1, Counter[Linear]()
    pending = [linear(as_index(each)) for each in sizes]
    while pending:
        form = pending.pop()
        if form.static is not None:
            number *= form.offset
            continue
        common = math.gcd(form.offset, *form.terms.values())
        number, form = number * common, form // common
        if nodes.is_op(form.node(), "mul"):
            pending += map(linear, form.node().args)
        else:
            factors[form] += 1
    return number, factors


def volume(sizes: Sequence[Any]) -> Any:
    return quotient(sizes, [])


def quotient(sizes: Sequence[Any], divisors: Sequence[Any]) -> Any:
    """The product of `sizes` over that of `divisors`, in one form for equal values."""
    (above, factors), (below, removed) = factorized(sizes), factorized(divisors)
    if not below:
        raise Unsupported("a size that is divided by zero")
    top, bottom = (
        math.prod(Expr(each.node()) for each in sorted(counts.elements(), key=str))
        for counts in (factors - removed, removed - factors)
    )
    common = math.gcd(above, below)
    return simplified(above // common * top // (below // common * bottom))


def vector(values: Sequence[Any]) -> Tensor:
    """An int64 tensor of these sizes."""

    def body(i: Expr) -> Expr:
        result = te.const(0, "int64")
        for position, value in enumerate(values):
            result = te.if_then_else(i == position, Expr(as_index(value)), result)
        return result

    return te.compute((len(values),), body, "shape")
