"""Work out ahead of time whatever depends only on constants and sizes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from metaschedule.compiler.ir import nodes, oracle
from metaschedule.compiler.ir.expr import Symbol, Tensor
from metaschedule.compiler.ir.linear import Linear, linear
from metaschedule.compiler.ir.nodes import INDEX, Const, Load, Node, Op
from metaschedule.compiler.ir.program import MAX_EXTENT
from metaschedule.core.errors import ArgumentError, WorkloadError
from metaschedule.models.graph import tensors
from metaschedule.models.graph.steps import as_workload
from metaschedule.models.graph.tensors import Alias, Constants, Past

Read = Callable[[Tensor, tuple[Node, ...]], Node]
_MAX_CASE_TERMS = 64


def interval(form: Linear, least: int) -> tuple[float, float]:
    """Bounds on an integer expression, if no size but the past is below `least`."""
    low = high = form.offset
    for atom, coefficient in form.terms.items():
        ends = [coefficient * end for end in _atom_interval(atom, least)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def _atom_interval(atom: Node, least: int) -> tuple[Any, Any]:
    if isinstance(atom, Symbol):
        return 0 if isinstance(atom, Past) else least, MAX_EXTENT
    if isinstance(atom, Op) and atom.name in ("mul", "floordiv", "min", "max"):
        (a, b), (c, d) = (interval(linear(arg), least) for arg in atom.args)
        if atom.name in ("min", "max"):
            choose = min if atom.name == "min" else max
            return choose(a, c), choose(b, d)
        if a >= 0 and c > 0 and math.isfinite(b + d):
            return (a * c, b * d) if atom.name == "mul" else (a // d, b // c)
    return -math.inf, math.inf


def unclamped(form: Linear) -> Linear:
    """`form` with `a` in place of each `max(a, 0)` whose `a` cannot be negative."""
    for each, coefficient in form.terms.items():
        if nodes.is_op(each, "max") and linear(each.args[1]).static == 0:
            inner = linear(each.args[0])
            if each.size <= _MAX_CASE_TERMS and _never_negative(inner):
                form = form.plus(inner - linear(each), coefficient)
    return form


def _never_negative(form: Linear) -> bool:
    """By cases over the operands of each `min` and `max`, which intervals cannot relate."""
    for each, coefficient in form.terms.items():
        if nodes.is_op(each, "min", "max"):
            cases = (form.plus(linear(arg) - linear(each), coefficient) for arg in each.args)
            enough = any if (coefficient > 0) == nodes.is_op(each, "max") else all
            return enough(map(_never_negative, cases))
    return interval(form, 1)[0] >= 0


def simplify(node: Node, read: Read, least: int = 0) -> Node:
    """`node` with its loads given by `read`, and with all that is then known worked out."""
    return _simplify(node, read, least, {})


def _simplify(node: Node, read: Read, least: int, done: dict[Node, Node]) -> Node:
    # A closure that called itself would be a cycle, and would hold the weights behind `read`.
    if node in done or not isinstance(node, Load | Op):
        return done.get(node, node)
    visit = functools.partial(_simplify, read=read, least=least, done=done)
    if isinstance(node, Load):
        done[node] = read(node.buffer, tuple(tidy(visit(index)) for index in node.args))
    elif node.name == "select" and isinstance(condition := visit(node.args[0]), Const):
        done[node] = visit(node.args[1 if condition.value else 2])
    else:
        done[node] = _operate(nodes.op(node.name, *map(visit, node.args), dtype=node.dtype), least)
    return done[node]


def tidy(index: Node) -> Node:
    return linear(index).node()


def _operate(node: Op, least: int) -> Node:
    first, last = node.args[0], node.args[-1]
    if all(isinstance(arg, Const) for arg in node.args):
        return nodes.const(oracle.value_of(node, {}).item(), node.dtype)
    if node.name in ("and", "or"):
        for known, other in ((first, last), (last, first)):
            if isinstance(known, Const):
                return other if known.value == (node.name == "and") else known
    if first.dtype != INDEX or node.name not in ("min", "max", *nodes.COMPARISONS):
        return node
    if nodes.loads(node):  # arithmetic on data may wrap around
        return node
    low, high = interval(linear(last) - linear(first), least)
    if node.name in ("min", "max"):
        decided = low >= 0 or high <= 0
        return node if not decided else first if (low >= 0) == (node.name == "min") else last
    equal, apart = low == high == 0, low > 0 or high < 0
    holds, fails = {
        "lt": (low > 0, high <= 0),
        "le": (low >= 0, high < 0),
        "eq": (equal, apart),
        "ne": (apart, equal),
    }[node.name]
    return nodes.const(holds, "bool") if holds or fails else node


def element(tensor: Tensor, index: tuple[Node, ...], constants: Constants) -> Node:
    """One element of a shape computation, for sizes of at least 1. Data remains a load."""
    if not all(isinstance(each, Const) for each in index) or tensors.reduced(tensor):
        return nodes.load(tensor, index)
    at = tuple(linear(each).offset for each in index)
    extents = [linear(each).static for each in tensor._shape]
    if any(i < 0 or (n is not None and i >= n) for i, n in zip(at, extents)):
        raise WorkloadError(f"the index {at} is outside the shape {tensor.shape}")
    if tensor in constants:
        return nodes.const(constants[tensor][at].item(), tensor.dtype)
    if isinstance(tensor, Alias) and not tensors.symbols([tensor, tensor.source]):
        shapes: Any = tensor.shape, tensor.source.shape
        place = np.unravel_index(np.ravel_multi_index(at, shapes[0]), shapes[1])
        return element(tensor.source, tuple(map(nodes.const, place)), constants)
    if tensor._body is None:
        return nodes.load(tensor, index)
    node = nodes.substitute(tensors.term(tensor), dict(zip(tensor._axes, index)))
    return simplify(node, lambda source, where: element(source, where, constants), least=1)


def evaluate(stage: Tensor, constants: Constants) -> np.ndarray:
    """The value of a static stage that reads only constants. A transposition copies nothing."""
    node = tensors.term(stage)
    shape = [linear(each).offset for each in stage._shape]
    if tensors.reduced(stage):
        workload, inputs = as_workload([stage])
        return np.asarray(workload.evaluate(*[constants[each] for each in inputs]))
    if isinstance(node, Load) and len(node.args) == stage.ndim and {*node.args} == {*stage._axes}:
        moved = constants[node.buffer].transpose([node.args.index(axis) for axis in stage._axes])
        if list(moved.shape) == shape:
            return moved
    sources = tensors.reads(stage)
    numbered = {each: Tensor(str(i), (), each.dtype) for i, each in enumerate(sources)}
    node = tensors.map_loads(node, lambda each: nodes.load(numbered[each.buffer], each.args))
    node = nodes.substitute(
        node, {axis: nodes.named(f"i{i}") for i, axis in enumerate(stage._axes)}
    )

    def read(name: str, indices: list[np.ndarray], live: Any) -> Any:
        array = constants[sources[int(name)]]
        outside = [(index < 0) | (index >= n) for index, n in zip(indices, array.shape)]
        if any(each.any() and (each & live).any() for each in outside):
            raise ArgumentError(f"{stage.name!r} reads outside a constant of shape {array.shape}")
        if not array.size:
            return np.zeros((), array.dtype)
        return array[tuple(np.where(bad, 0, index) for bad, index in zip(outside, indices))]

    grids = {f"i{i}": grid for i, grid in enumerate(np.indices(shape, sparse=True))}
    return np.broadcast_to(oracle.value_of(node, grids, read, np.bool_(all(shape))), shape)
