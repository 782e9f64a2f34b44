"""Integer expressions as a constant plus multiples of atoms.

An atom is a variable, or any node that is not linear (`i // 3`, `m * n`, a load). Sizes, indices
and loop bounds all take this form, so no general simplifier is needed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.nodes import INDEX, Const, Node, Op, Var, const, op

_LARGEST = 2**40
_MAX_DIVIDEND = 1000  # terms


@dataclass(slots=True)
class Linear:
    """`offset + sum(coefficient * atom)`. Never changed once made."""

    offset: int = 0
    terms: dict[Node, int] = field(default_factory=dict)

    def plus(self, other: Linear, scale: int = 1) -> Linear:
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            if total := terms.get(atom, 0) + scale * coefficient:
                terms[atom] = total
            else:
                terms.pop(atom, None)
        return Linear(self.offset + scale * other.offset, terms)

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.offset + other, self.terms)
        return self.plus(other)

    def __sub__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.offset - other, self.terms)
        return self.plus(other, -1)

    def __mul__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return ZERO.plus(self, other)
        if not other.terms:
            return self * other.offset
        if not self.terms:
            return other * self.offset
        return atom(op("mul", self.node(), other.node()))

    def __floordiv__(self, divisor: int) -> Linear:
        """Floor division by a positive number, dropping what cannot carry into the quotient."""
        whole = {a: c // divisor for a, c in self.terms.items() if c % divisor == 0}
        quotient = Linear(self.offset // divisor, whole)
        rest = self.plus(quotient, -divisor)
        low, high = rest.interval()
        if low >= 0 and high < divisor:
            return quotient
        for unit in sorted({math.gcd(c, divisor) for c in rest.terms.values()} - {1}, reverse=True):
            upper = {a: c // unit for a, c in rest.terms.items() if c % unit == 0}
            coarse = Linear(rest.offset // unit, upper)
            low, high = rest.plus(coarse, -unit).interval()
            if low >= 0 and high < unit:
                return quotient + coarse // (divisor // unit)
        return quotient + atom(op("floordiv", rest.node(), const(divisor)))

    def __mod__(self, divisor: int) -> Linear:
        return self.plus(self // divisor, -divisor)

    def __hash__(self) -> int:
        return hash((self.offset, frozenset(self.terms.items()))) if self.terms else self.offset

    def __str__(self) -> str:
        return nodes.show(self.node())

    __repr__ = __str__

    @property
    def static(self) -> int | None:
        """The value, if it is a plain number."""
        return None if self.terms else self.offset

    @property
    def wraps(self) -> bool:
        """Whether a term has arithmetic that may overflow, as in a hash of an index."""
        return any("wraps" in e.cache for each in self.terms if each.args for e in nodes.walk(each))

    def ceildiv(self, divisor: int) -> Linear:
        if not self.terms:
            return Linear(-(-self.offset // divisor))
        return (self + (divisor - 1)) // divisor

    def variables(self) -> list[Var]:
        return [var for each in self.terms for var in nodes.variables(each)]

    def without(self, keep_out: Callable[[Node], bool]) -> Linear:
        return Linear(self.offset, {a: c for a, c in self.terms.items() if not keep_out(a)})

    def substitute(self, values: Mapping[Any, Linear]) -> Linear:
        """Replace variables, all at once."""
        offset = self.offset
        terms: dict[Node, int] = {}
        for each, coefficient in self.terms.items():
            value = values.get(each)
            if value is None and each.args:
                inside = {v: values[v].node() for v in nodes.variables(each) if v in values}
                value = linear(nodes.substitute(each, inside)) if inside else None
            if value is None:
                terms[each] = terms.get(each, 0) + coefficient
                continue
            offset += coefficient * value.offset
            for inner, scale in value.terms.items():
                terms[inner] = terms.get(inner, 0) + coefficient * scale
        if 0 in terms.values():
            terms = {a: c for a, c in terms.items() if c}
        return Linear(offset, terms)

    def evaluate(self, values: Mapping[str, int]) -> int:
        """The value, given one for each variable by name."""
        total = self.offset
        for each, coefficient in self.terms.items():
            total += coefficient * _evaluate(each, values)
        return total

    def interval(self) -> tuple[float, float]:
        """Bounds on the value, from the counts of loop variables; infinite if there are none."""
        low: float = self.offset
        high: float = self.offset
        for each, coefficient in self.terms.items():
            if isinstance(each, Var) and each.count is not None:
                least, most = 0.0, float(max(each.count - 1, 0))
            elif nodes.is_op(each, "floordiv") and (divisor := _divisor(each)):
                least, most = (
                    bound // divisor if math.isfinite(bound) else bound
                    for bound in linear(each.args[0]).interval()
                )
            else:
                return -math.inf, math.inf
            low += coefficient * (least if coefficient > 0 else most)
            high += coefficient * (most if coefficient > 0 else least)
        return low, high

    def node(self) -> Node:
        result: Node | None = None
        ordered = sorted(self.terms.items(), key=lambda term: term[1] < 0)
        offset = self.offset
        if not ordered or ordered[0][1] < 0:
            result, offset = const(offset), 0
        for each, coefficient in ordered:
            term = each if abs(coefficient) == 1 else op("mul", const(abs(coefficient)), each)
            sign = "add" if coefficient > 0 else "sub"
            result = term if result is None else op(sign, result, term)
        assert result is not None
        return op("add" if offset > 0 else "sub", result, const(abs(offset))) if offset else result


ZERO = Linear()


def atom(node: Node) -> Linear:
    return Linear(0, {node: 1})


def linear(node: Node) -> Linear:
    """The linear form of an int64 node."""
    if isinstance(node, Var):
        return Linear(0, {node: 1})
    if "linear" not in node.cache:
        node.cache["linear"] = _linearize(node)
    return node.cache["linear"]  # type: ignore[no-any-return]


def _linearize(node: Node) -> Linear:
    if isinstance(node, Const):
        return Linear(node.value)
    if not isinstance(node, Op) or node.name not in (*nodes.ARITHMETIC, "neg"):
        return atom(node)
    left, right = linear(node.args[0]), linear(node.args[-1])
    # A remainder's form holds its operand twice, so nested ones double at each level.
    if node.name in ("floordiv", "mod") and sum(e.size for e in left.terms) > _MAX_DIVIDEND:
        return atom(node)
    if node.name == "neg":
        return _unless_it_wraps(node, left * -1)
    if node.name in ("add", "sub"):
        return _unless_it_wraps(node, left.plus(right, 1 if node.name == "add" else -1))
    if node.name == "mul":
        return _unless_it_wraps(node, left * right)
    if node.name in ("floordiv", "mod") and (divisor := _divisor(node)):
        return left // divisor if node.name == "floordiv" else left % divisor
    if node.name in ("min", "max"):
        low, high = (left - right).interval()
        if low >= 0 or high <= 0:
            return left if (low >= 0) == (node.name == "max") else right
    return atom(node)


def _unless_it_wraps(node: Node, form: Linear) -> Linear:
    """Huge numbers, as in a hash of an index, overflow. Such arithmetic stays as it is written."""
    if not form.terms:
        return form if abs(form.offset) <= _LARGEST else Linear(const(form.offset).value)
    if max(map(abs, (form.offset, *form.terms.values()))) > _LARGEST or form.wraps:
        node.cache["wraps"] = True
        return atom(node)
    return form


def _divisor(node: Node) -> int | None:
    divisor = linear(node.args[1]).static
    return divisor if divisor is not None and divisor > 0 else None


SIZE_OPERATIONS: dict[str, Callable[..., int]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "neg": lambda a: -a,
    "abs": abs,
}


def _evaluate(node: Node, values: Mapping[str, int]) -> int:
    if isinstance(node, Var):
        return values[node.name]
    if isinstance(node, Const):
        return int(node.value)
    assert isinstance(node, Op)
    if node.name == "cast":
        return _evaluate(node.args[0], values)
    return SIZE_OPERATIONS[node.name](*(_evaluate(arg, values) for arg in node.args))


def inequalities(condition: Node, holds: bool = True) -> list[Linear]:
    """Expressions that are not negative wherever `condition` equals `holds`."""
    if not isinstance(condition, Op):
        return []
    if condition.name == "not":
        return inequalities(condition.args[0], not holds)
    if condition.name == ("and" if holds else "or"):
        return [each for arg in condition.args for each in inequalities(arg, holds)]
    if condition.name not in nodes.COMPARISONS or condition.args[0].dtype != INDEX:
        return []
    gap = linear(condition.args[1]) - linear(condition.args[0])
    if condition.name in ("eq", "ne"):
        return [gap, gap * -1] if holds == (condition.name == "eq") else []
    slack = gap - 1 if condition.name == "lt" else gap
    return [slack if holds else slack * -1 - 1]
