"""Find the steps of a reduction that a mask on its indices makes idle, and leave them out.

A masked term of a maximum is minus infinity, and one of a sum is zero; either may also be NaN, as
in a softmax over a row that is all masked. It is the same at all masked steps, so it joins the
result once. What varies among those steps and is added or multiplied in must be finite. That is an
assumption on the inputs, which each call checks: see `codegen/finite_inputs.py`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from metaschedule.compiler.ir import nodes, prove
from metaschedule.compiler.ir.linear import ZERO, Linear, inequalities, linear
from metaschedule.compiler.ir.magnitudes import InputLimit, Operand, input_limit
from metaschedule.compiler.ir.nodes import Const, Load, Node, Op, Var, const, op
from metaschedule.compiler.ir.reducers import REDUCERS, SUM
from metaschedule.compiler.plan.needs import needs
from metaschedule.compiler.plan.state import Assumption, BlockState, State, total
from metaschedule.core.errors import ScheduleError

_REDUCERS = SUM, REDUCERS["max"]
_MOST_TERMS = 1000  # of a reduction's term, with the blocks before it inlined
_FORBIDDEN = {"add": (math.inf,), "sub": (-math.inf,), "mul": (-math.inf, math.inf)}


class Masked(NamedTuple):
    """The term that masked steps have, as long as the inputs keep to `needs`."""

    term: Node
    needs: InputLimit


def skip_masked(state: State, name: str) -> None:
    block = state.block(name)
    if state.target.kind != "llvm":
        raise ScheduleError("on a GPU, the threads of a block take all steps, masked or not")
    masks = masks_of(state, block)
    if not masks:
        raise ScheduleError(
            f"block {name!r} has no steps to skip. It must be a sum or a maximum over one axis, "
            "whose term is 0 or minus infinity where a linear condition on that axis fails."
        )
    (axis,), dtype = block.reduced_axes, block.body.dtype
    idle, extent = nodes.identity(str(block.reducer), dtype), block.extents[axis]
    result: Node = total(dtype)
    for term in dict.fromkeys(each.term for each in masks.values()):
        if term is not idle:
            least = [
                form.substitute({axis: ZERO if form.terms[axis] > 0 else extent - 1})
                for form, own in masks.items()
                if own.term is term
            ]
            fails = [op("lt", each.node(), const(0)) for each in least]
            some = op("and", op("lt", const(0), extent.node()), nodes.joined("or", fails))
            joined = op("select", some, term, idle)
            result = op("add" if block.reducer is SUM else "max", result, joined)
    if result is not total(dtype):
        block.finish = nodes.substitute(block.finish or total(dtype), {total(dtype): result})
    state.assumptions += tuple(
        Assumption(op("lt", _least(form, block).node(), const(0)), *each.needs)
        for form, each in masks.items()
        if each.needs.names
    )
    block.predicates, block.annotations = (*masks,), block.annotations | {"skips_masked": True}
    for each, needed in needs(state).items():
        _drop_tests(state.blocks[each], [*needed, *(masks if each == name else ())])


def masks_of(state: State, block: BlockState) -> dict[Linear, Masked]:
    """Forms that are negative at masked steps, each with the term that those steps have."""
    if block.reducer not in _REDUCERS or block.predicates or len(block.reduced_axes) != 1:
        return {}
    (axis,), is_idle = block.reduced_axes, _is_zero if block.reducer is SUM else _is_lowest
    term = _inlined(state, block.body, axis)
    found = {}
    for test, outcome, form in _tests(term):
        opaque = form.without(block.extents.__contains__).variables()
        if axis in form.terms and block.extents.keys().isdisjoint(opaque):
            failing = nodes.substitute(term, {test: const(not outcome, "bool")})
            absorbed: list[Operand] = []
            masked = nodes.rewrite(failing, functools.partial(_absorb, axis, absorbed))
            is_constant = axis not in nodes.variables(masked) and is_idle(masked)
            if is_constant and (limit := input_limit(state.workload, absorbed)):
                found[form] = Masked(masked, limit)
    return found


def _least(form: Linear, block: BlockState) -> Linear:
    ends = {a: ZERO if form.terms.get(a, 0) > 0 else n - 1 for a, n in block.extents.items()}
    return form.substitute(ends)


def _inlined(state: State, term: Node, axis: Var) -> Node:
    """`term`, with the elementwise blocks that it reads along `axis` inlined."""
    for block in reversed(state.blocks.values()):
        if block.reducer is None:
            values = {
                access: nodes.substitute(block.body, dict(zip(block.axes, access.args)))
                for access in nodes.loads(term)
                if access.buffer.name == block.buffer.name and axis in nodes.variables(access)
            }
            longer = nodes.substitute(term, values)
            term = longer if longer.size <= _MOST_TERMS and nodes.fits(longer) else term
    return term


def _tests(node: Node) -> Iterator[tuple[Node, bool, Linear]]:
    """Each comparison of indices, an outcome, and the form that is not negative just then."""
    for test in nodes.walk(node):
        if nodes.is_op(test, "lt", "le") and not nodes.loads(test):
            for outcome in (True, False):
                yield from ((test, outcome, e) for e in inequalities(test, outcome) if not e.wraps)


def _fold(node: Node) -> Node:
    """Settle the conditions that are constants."""
    if not isinstance(node, Op):
        return node
    first, last = node.args[0], node.args[-1]
    if node.name == "select" and isinstance(first, Const):
        return node.args[1] if first.value else last
    if node.name == "not" and isinstance(first, Const):
        return const(not first.value, "bool")
    if node.name == "cast" and isinstance(first, Const) and first.dtype == "bool":
        return const(first.value, node.dtype)
    for known, other in ((first, last), (last, first)) if node.name in ("and", "or") else ():
        if isinstance(known, Const):
            return known if known.value == (node.name == "or") else other
    return node


def _absorb(axis: Var, absorbed: list[Operand], node: Node) -> Node:
    """Zero takes in a factor that varies along `axis`, and minus infinity an addend.

    Those operands are added to `absorbed`, with the infinities that would give NaN instead.
    """
    if (folded := _fold(node)) is not node or not isinstance(node, Op):
        return folded
    if node.name == "select" and node.args[1] is node.args[2]:
        return node.args[1]
    if node.name in ("add", "sub", "mul"):
        absorbs = _is_zero if node.name == "mul" else _is_lowest
        for kept, other in (node.args, node.args[::-1])[: 1 if node.name == "sub" else 2]:
            varies = axis in nodes.variables(other) and axis not in nodes.variables(kept)
            if varies and absorbs(kept):
                absorbed.append(Operand(other, _FORBIDDEN[node.name]))
                return kept
    return node


def _is_lowest(node: Node) -> bool:
    """Whether it is minus infinity or NaN, whatever it reads."""
    if not isinstance(node, Op):
        return isinstance(node, Const) and node.value == -math.inf
    first, last = node.args[0], node.args[-1]
    match node.name:
        case "add":
            return _is_lowest(first) or _is_lowest(last)
        case "sub" | "cast":
            return nodes.is_float(node.dtype) and _is_lowest(first)
        case "mul" | "div":
            turned = node.name == "mul" and _is_positive(first) and _is_lowest(last)
            return turned or (_is_positive(last) and _is_lowest(first))
        case "select":
            return all(map(_is_lowest, node.args[1:]))
    return False


def _is_positive(node: Node) -> bool:
    return isinstance(node, Const) and node.value > 0


def _is_zero(node: Node) -> bool:
    """Whether it is zero or NaN, whatever it reads."""
    if not isinstance(node, Op):
        return isinstance(node, Const) and node.value == 0
    match node.name:
        case "exp":
            return _is_lowest(node.args[0])
        case "mul":
            return any(map(_is_zero, node.args))
        case "div" | "cast":
            return nodes.is_float(node.dtype) and _is_zero(node.args[0])
        case "select":
            return all(map(_is_zero, node.args[1:]))
    return False


def _drop_tests(block: BlockState, holding: Sequence[Linear]) -> None:
    """Remove the comparisons that hold wherever the block matters, unless they guard a read."""
    known = {test: const(it, "bool") for test, it, form in _tests(block.body) if form in holding}
    if known and not block.packs:
        body = nodes.rewrite(nodes.substitute(block.body, known), _fold)
        kept = {each.buffer.name for each in nodes.loads(body)}
        alike = kept == {each.buffer.name for each in nodes.loads(block.body)}
        if alike and all(_is_inside(block, each) for each in nodes.loads(body)):
            block.body = body


def _is_inside(block: BlockState, access: Load) -> bool:
    facts = prove.axis_facts(block.extents)
    return len(nodes.loads(access)) == 1 and all(
        prove.is_inside(linear(index), extent, facts)
        for index, extent in zip(access.args, access.buffer.shape)
    )
