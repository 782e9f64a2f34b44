"""Make sure that no stage reads outside a tensor.

Each index of each access ends in one of four ways:

- proved inside, given the `if_then_else` conditions around it: nothing to do;
- found outside at every size to tune for: the workload is refused;
- linear in the axes and unconditional: a requirement, checked before a call writes anything;
- anything else, such as a gather: checked as it is read, by a `fault` in the expression.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from metaschedule.compiler.ir import nodes, oracle, prove
from metaschedule.compiler.ir.linear import Linear, inequalities, linear
from metaschedule.compiler.ir.nodes import Conditions, Load, Node, Var, const, op
from metaschedule.compiler.ir.program import Program, Stage
from metaschedule.core.errors import WorkloadError

FIRST_FAULT = 3  # lower statuses are taken by the calling convention
_MAX_POINTS = 1 << 21


class Checked(NamedTuple):
    """Stages that are safe to run where the `requirements` hold. Both map a call's status."""

    stages: tuple[Stage, ...]
    requirements: dict[int, Node]
    messages: dict[int, str]


def check(program: Program) -> Checked:
    checker = _Checker(program)
    stages = tuple(s._replace(body=checker.guard(s, s.body, ())) for s in program.stages)
    return Checked(stages, checker.requirements, checker.messages)


def _inside(index: Node, extent: Linear) -> Node:
    return op("and", op("le", const(0), index), op("lt", index, extent.node()))


class _Checker:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.requirements: dict[int, Node] = {}
        self.messages: dict[int, str] = {}
        self.done: dict[tuple[str, Node, Conditions], Node] = {}

    def guard(self, stage: Stage, node: Node, path: Conditions) -> Node:
        """`node` with the checks that it needs where the conditions on `path` hold."""
        if not nodes.loads(node):
            return node
        key = (stage.buffer.name, node, path)
        if key not in self.done:
            args = tuple(self.guard(stage, *each) for each in nodes.guarded_args(node, path))
            self.done[key] = nodes.with_args(node, args)
            if isinstance(node, Load):
                self.done[key] = self._access(stage, node, self.done[key], path)
        return self.done[key]

    def _access(self, stage: Stage, access: Load, guarded: Node, path: Conditions) -> Node:
        facts = [linear(nodes.cast(size, nodes.INDEX)) for size in self.program.sizes]
        facts += prove.axis_facts(stage.extents)
        bounded = {*stage.extents, *self.program.sizes}
        facts += [fact for each in path for fact in inequalities(_opaque(each, bounded))]
        result = guarded
        for index, safe_index, extent in zip(access.args, guarded.args, access.buffer.shape):
            forms = {linear(_opaque(index, bounded, summed)) for summed in (True, False)}
            if any(prove.is_inside(form, extent, facts) for form in forms):
                continue
            shape = ", ".join(map(str, access.buffer.shape))
            message = (
                f"stage {stage.buffer.name!r} reads {nodes.show(access)}, "
                f"outside the shape ({shape}) of {access.buffer.name!r}"
            )
            if self._settled_by_trying(stage, index, extent, path, message):
                continue
            status = FIRST_FAULT + len(self.messages)
            self.messages[status] = message
            requirement = None if path else _requirement(stage, linear(index), extent)
            if requirement is not None:
                self.requirements[status] = requirement
            else:
                fault = op("fault", const(status), dtype=access.dtype)
                result = op("select", _inside(safe_index, extent), result, fault)
        return result

    def _settled_by_trying(
        self, stage: Stage, index: Node, extent: Linear, path: Conditions, message: str
    ) -> bool:
        """Evaluate an index that depends on axes and sizes alone. True if it is always inside."""
        outside = nodes.joined("and", [op("not", _inside(index, extent)), *path])
        used, extents = nodes.variables(outside), stage.extents
        if nodes.loads(outside) or not {*extents, *self.program.sizes}.issuperset(used):
            return False
        axes = [axis for axis in extents if axis in used]
        example = None
        for point in self.program.tuning_sizes:
            sizes = {size.name: value for size, value in zip(self.program.sizes, point)}
            counts = {axis: each.evaluate(sizes) for axis, each in extents.items()}
            if min(counts.values(), default=1) <= 0:
                continue
            whole = math.prod(counts[axis] for axis in axes) <= _MAX_POINTS
            ends = max(int(_MAX_POINTS ** (1 / max(len(axes), 1))) // 2, 1)
            ranges = [_ends(counts[axis], counts[axis] if whole else ends) for axis in axes]
            values = sizes | {axis.name: grid for axis, grid in zip(axes, np.ix_(*ranges))}
            is_outside = oracle.value_of(outside, values)
            hits = np.argwhere(np.broadcast_to(is_outside, list(map(len, ranges))))
            if not len(hits):
                fixed = len(axes) == len(used) and not any(extents[axis].terms for axis in axes)
                return whole and fixed
            example = sizes | {a.name: int(r[i]) for a, r, i in zip(axes, ranges, hits[0])}
        if example is None:
            return False
        where = ", ".join(f"{name} = {value}" for name, value in example.items())
        raise WorkloadError(
            f"{message}{where and ' at '}{where}. Fix the index, or guard it with te.if_then_else."
        )


def _opaque(node: Node, bounded: set[Var], summed: bool = False) -> Node:
    """`node`, with an unknown for each sum or product of data or scalars.

    Those may wrap around, which the prover's integers do not: `0 <= a and a + 1 < n` holds for the
    largest `a`. The outermost sum of an index can stay (`summed`): if small, it is exact.
    """
    if not nodes.loads(node) and bounded.issuperset(nodes.variables(node)):
        return node
    wraps = nodes.is_op(node, "add", "sub", "mul", "neg") and node.dtype == nodes.INDEX
    if wraps and not summed:
        return nodes.named(f"<{id(node)}>")
    return nodes.with_args(node, tuple([_opaque(arg, bounded, wraps) for arg in node.args]))


def _ends(count: int, length: int) -> np.ndarray:
    head = min(length, count)
    return np.concatenate([np.arange(head), np.arange(max(count - length, head), count)])


def _requirement(stage: Stage, index: Linear, extent: Linear) -> Node | None:
    """The condition on sizes and scalars under which a linear index stays inside."""
    extents = stage.extents
    lowest = highest = index.without(lambda each: each in extents)
    if any(nodes.loads(each) for each in lowest.terms) or extents.keys() & lowest.variables():
        return None
    for axis, count in extents.items():
        coefficient = index.terms.get(axis, 0)
        lowest = lowest.plus(count - 1, min(coefficient, 0))
        highest = highest.plus(count - 1, max(coefficient, 0))
    holds = op("and", _inside(lowest.node(), extent), _inside(highest.node(), extent))
    empty = [op("le", count.node(), const(0)) for count in extents.values()]
    return nodes.joined("or", [holds, *empty])
