"""Prove that a user's reducer gives one result in any order: it is commutative and associative.

There are two proofs. A step that only compares and chooses, or only combines bits, has few cases
that differ, and all of them are tried. A step of arithmetic is expanded into ratios of polynomials
with exact coefficients, which allows it what a float sum is allowed: other rounding.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import UNSIGNED, limits
from metaschedule.compiler.ir.nodes import Const, Node, Op, Var
from metaschedule.compiler.ir.oracle import step_function
from metaschedule.compiler.ir.polynomials import Ratio, Undecided
from metaschedule.compiler.ir.reducers import operands

_CHOICES = ("select", "min", "max", "and", "or", "not", "abs", "neg", *nodes.COMPARISONS)
_BITS = ("bitand", "bitor", "bitxor")
_ALGEBRA = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
_MOST_CASES = 1 << 20
# Larger or smaller constants are there to round, as in `x + 2**23 - 2**23`, or to underflow.
_LARGEST_CONSTANT = 16


class _Part(NamedTuple):
    """One accumulator. If it counts the terms, `unit` is what each of them adds."""

    start: Const
    step: Node
    earlier: Var
    later: Var
    unit: float | None


def reorders(starts: Sequence[Const], steps: Sequence[Node], units: Mapping[int, float]) -> bool:
    """True only with a proof. `units` has the parts that count terms, by their place."""
    sides = zip(starts, steps, *operands([each.dtype for each in starts]))
    parts = [_Part(*each, units.get(place)) for place, each in enumerate(sides)]
    # Each lane and each thread begins at the start, so it may be taken in many times.
    return absorbs(steps, starts, starts) and all(
        _holds_in_all_cases(group) or _holds_in_algebra(group) for group in _groups(parts)
    )


def absorbs(steps: Sequence[Node], accumulator: Sequence[Const], term: Sequence[Const]) -> bool:
    """Whether taking in `term` leaves `accumulator` as it is."""
    before, added = ([np.asarray(e.value, e.dtype) for e in side] for side in (accumulator, term))
    with np.errstate(all="ignore"):
        return _are_same(step_function(steps)(before, added), before)


def _groups(parts: Sequence[_Part]) -> list[list[_Part]]:
    """The smallest sets of parts that read no others, as a sum beside a maximum."""
    groups = [[each] for each in parts]
    for part in parts:
        read = {part.earlier, *nodes.variables(part.step)}
        linked = [g for g in groups if any(e.earlier in read or e.later in read for e in g)]
        groups = [*(g for g in groups if g not in linked), [e for g in linked for e in g]]
    return groups


def _obeys_laws(
    step: Callable[[Any, Any], Any], same: Callable[[Any, Any], bool], a: Any, b: Any, c: Any
) -> bool:
    return same(step(a, b), step(b, a)) and same(step(step(a, b), c), step(a, step(b, c)))


def _are_same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return all(np.all((a == b) | ((a != a) & (b != b))) for a, b in zip(first, second))


def _holds_in_all_cases(parts: Sequence[_Part]) -> bool:
    inside = {node for part in parts for node in nodes.walk(part.step)}
    operations = [each for each in inside if isinstance(each, Op)]
    if all(each.name in _BITS for each in operations):  # every bit goes its own way
        pools = [np.array([0, -1]).astype(part.start.dtype) for part in parts]
    elif all(map(_only_chooses, operations)):
        pools = [_representatives(part.start.dtype, parts, inside) for part in parts]
    else:
        return False
    if math.prod(map(len, pools)) ** 3 > _MOST_CASES:
        return False
    values = [each.reshape(-1) for each in np.meshgrid(*pools)]
    a, b, c = ([e.reshape(shape) for e in values] for shape in ((-1, 1, 1), (-1, 1), (-1,)))
    variables = [each.earlier for each in parts], [each.later for each in parts]
    step = step_function([each.step for each in parts], variables)
    with np.errstate(all="ignore"):
        return _obeys_laws(step, _are_same, a, b, c)


def _only_chooses(node: Op) -> bool:
    if node.name == "cast":
        return node.args[0].dtype == "bool"  # a choice between 0 and 1
    return node.name in _CHOICES and not (node.name == "neg" and node.dtype in UNSIGNED)


def _representatives(dtype: str, parts: Sequence[_Part], inside: set[Node]) -> np.ndarray:
    """Enough values for the operands to lie in every order, among themselves and the constants."""
    own = [each for each in inside if each.dtype == dtype]
    marks = {each.value for each in own if isinstance(each, Const) and each.value == each.value}
    if any(nodes.is_op(each, "cast") for each in own):
        marks |= {0, 1}
    signs = (1, -1) if any(nodes.is_op(each, "abs", "neg") for each in own) else (1,)
    if signs[1:]:
        marks = {0, *map(abs, marks)}
    count = 3 * sum(part.start.dtype == dtype for part in parts)
    if not nodes.is_float(dtype):
        low, high = limits(dtype)
        near = {s * (m + n) for m in marks or {0} for n in range(-count, count + 1) for s in signs}
        found = sorted({low, *(e for e in near if low <= e <= high)})
        return np.array(found if marks else found[-count:], dtype)
    runs = [np.array([*marks, -np.inf], dtype)]
    for _ in range(count):
        runs.append(np.nextafter(runs[-1], np.array(np.inf, dtype)))
    signed = [sign * each for each in np.concatenate(runs) for sign in signs]
    return np.unique(np.array([*signed, np.nan], dtype))


def _holds_in_algebra(parts: Sequence[_Part]) -> bool:
    def step(earlier: Sequence[Ratio], later: Sequence[Ratio]) -> list[Ratio]:
        known: dict[Node, Any] = dict(zip([e.earlier for e in parts], earlier))
        known |= dict(zip([e.later for e in parts], later))
        return [_expand(part.step, known) for part in parts]

    try:
        cases = itertools.product(*[_accumulators(parts, name) for name in "abc"])
        return all(_obeys_laws(step, list.__eq__, *case) for case in cases)
    except Undecided:
        return False


def _accumulators(parts: Sequence[_Part], name: str) -> Iterator[list[Ratio]]:
    """Unknown values. Where terms are counted there are two cases: none yet, and at least one."""
    starts = [Ratio.number(part.start.value) for part in parts]
    if any(part.unit for part in parts):
        yield starts
    count = Ratio.count(name)
    yield [
        count * Ratio.number(part.unit) if part.unit else Ratio.unknown(f"{name}{place}")
        for place, part in enumerate(parts)
    ]


def _expand(node: Node, known: dict[Node, Any]) -> Any:
    """A `Ratio`, or the truth of a condition."""
    if node not in known:
        if isinstance(node, Const):
            known[node] = node.value if node.dtype == "bool" else Ratio.number(node.value)
        elif nodes.is_op(node, "select"):
            known[node] = _expand(node.args[1 if _expand(node.args[0], known) else 2], known)
        else:
            assert isinstance(node, Op)
            known[node] = _operate(node, [_expand(each, known) for each in node.args])
    return known[node]


def _operate(node: Op, args: Sequence[Any]) -> Any:
    x, y = args[0], args[-1]
    match node.name:
        case name if name in _ALGEBRA:
            if any(map(_is_extreme, node.args)):
                raise Undecided
            return _ALGEBRA[name](x, y)
        case "neg":
            return Ratio.number(0) - x
        case "cast" if node.dtype in ("float32", "float64") and _is_count(node.args[0], x):
            return x
        case "not":
            return not x
        case "and" | "or":
            return (x and y) if node.name == "and" else (x or y)
    if not nodes.is_float(node.args[0].dtype) and not all(map(_is_count, node.args, args)):
        raise Undecided
    match node.name:
        case "min" | "max":
            return x if (x - y).is_at_least_zero() == (node.name == "max") else y
        case "lt":
            return not (x - y).is_at_least_zero()
        case "le":
            return (y - x).is_at_least_zero()
        case "eq" | "ne":
            equal = (x - y).is_at_least_zero() and (y - x).is_at_least_zero()
            return equal == (node.name == "eq")
    raise Undecided


def _is_count(node: Node, value: Any) -> bool:
    """Whether it is made of counts, without the products that could make an integer wrap around."""
    parts = list(nodes.walk(node))
    plain = all(each.name in ("add", "max") for each in parts if isinstance(each, Op))
    small = all(abs(each.value) <= _LARGEST_CONSTANT for each in parts if isinstance(each, Const))
    return isinstance(value, Ratio) and value.only_counts and plain and small


def _is_extreme(node: Node) -> bool:
    if not (isinstance(node, Const) and nodes.is_float(node.dtype) and node.value):
        return False
    return not 1 / _LARGEST_CONSTANT <= abs(node.value) <= _LARGEST_CONSTANT
