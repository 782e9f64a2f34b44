"""Refuse a call in which arithmetic on axes, sizes and int64 scalars would overflow.

Lowering simplifies such arithmetic as on whole numbers: `(4 * s) // 2` becomes `2 * s`, and `a < b`
becomes `b - a - 1 >= 0`. That is exact as long as whatever is divided or compared fits int64.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from metaschedule.compiler.ir import nodes, ranges
from metaschedule.compiler.ir.dtypes import limits
from metaschedule.compiler.ir.linear import Linear, linear
from metaschedule.compiler.ir.nodes import INDEX, Node, Var
from metaschedule.compiler.ir.program import Program, Stage
from metaschedule.compiler.ir.ranges import Range
from metaschedule.core.errors import ArgumentError


class OverflowCheck:
    """`scalars` names the int64 arguments that it depends on."""

    def __init__(self, program: Program) -> None:
        self._parts = [
            (stage, node, forms)
            for stage in program.stages
            for node in nodes.walk(stage.body)
            if (forms := _forms(stage, node))
        ]
        used = {var for _, node, _ in self._parts for var in nodes.variables(node)}
        self.scalars = {e.name for e in program.inputs if e in used and e.dtype == INDEX}

    def __call__(self, values: Mapping[str, Any]) -> None:
        """`values` has the sizes and the scalars."""
        given = {name: (value, value) for name, value in values.items() if isinstance(value, int)}
        for stage, node, forms in self._parts:
            last = {axis.name: each.evaluate(values) - 1 for axis, each in stage.extents.items()}
            known = given | {name: (0, top) for name, top in last.items()}
            runs = min(last.values(), default=0) >= 0
            if runs and not all(ranges.fits(INDEX, _range(form, known)) for form in forms):
                raise ArgumentError(
                    f"with these arguments, `{nodes.show(node):.200}` in stage "
                    f"{stage.buffer.name!r} could overflow int64. Pass smaller numbers. For "
                    "arithmetic that should wrap around, pass them in a tensor."
                )


def _forms(stage: Stage, node: Node) -> list[Linear]:
    """What must fit for one operation."""
    is_exposed = nodes.is_op(node, "floordiv", "mod", "min", "max", *nodes.COMPARISONS)
    if not is_exposed or node.args[0].dtype != INDEX or nodes.loads(node):
        return []
    left, right = map(linear, node.args)
    forms = [left, right]
    if nodes.is_op(node, "lt", "le") and stage.extents.keys() & nodes.variables(node):
        forms.append(right - left - nodes.is_op(node, "lt"))
    return forms


def _range(form: Linear, known: Mapping[str, Range]) -> Range:
    """A term that nothing bounds, such as a hash, is not simplified, and counts as zero."""
    low = high = form.offset
    for term, coefficient in form.terms.items():
        ends = ranges.value_range(term, known)
        if ends == limits(INDEX) and not isinstance(term, Var):
            is_product = nodes.is_op(term, "mul") and "wraps" not in term.cache
            if not is_product or (form.terms == {term: 1} and not form.offset):
                continue
            ends = ranges.product(*[_range(linear(each), known) for each in term.args])
        scaled = ranges.product(ends, (coefficient, coefficient))
        low, high = low + scaled[0], high + scaled[1]
    return low, high
