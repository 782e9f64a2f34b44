"""Show that linear inequalities have no integer solution, by Fourier-Motzkin elimination.

The answer "no solution" is certain. The other answer only means that none was ruled out.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from metaschedule.compiler.ir import bits, nodes
from metaschedule.compiler.ir.linear import Linear, atom, inequalities, linear
from metaschedule.compiler.ir.nodes import Node, Op, Var
from metaschedule.compiler.ir.ranges import value_range

_MAX_FACTS = 400
_MAX_CASES = 4


def axis_facts(extents: Mapping[Var, Linear]) -> list[Linear]:
    """That each axis lies within its extent. A fact is a form that is not negative."""
    return [e for axis, extent in extents.items() for e in (atom(axis), extent - atom(axis) - 1)]


def is_inside(index: Linear, extent: Linear, facts: Sequence[Linear]) -> bool:
    """Whether the `facts` prove that `0 <= index < extent`."""
    return contradictory([*facts, index * -1 - 1]) and contradictory([*facts, index - extent])


def contradictory(facts: Iterable[Linear]) -> bool:
    """Whether the `facts` cannot all be non-negative at once."""
    known = list(facts)
    alternatives = []
    seen: set[Node] = set()
    queue = list(known)
    while queue:
        for each in queue.pop().terms:
            if each in seen:
                continue
            seen.add(each)
            cases = _meaning(each)
            queue += [fact for case in cases for fact in case]
            if len(cases) == 1:
                known += cases[0]
            elif cases:
                alternatives.append(cases)
    systems = [known]
    for cases in alternatives[:_MAX_CASES]:
        systems = [system + case for system in systems for case in cases]
    return all(map(_eliminates_to_false, systems))


def _meaning(node: Node) -> list[list[Linear]]:
    """What an atom stands for: cases of which one holds, each a list of inequalities."""
    if not isinstance(node, Op):
        return []
    value = atom(node)

    def equals(other: Node) -> list[Linear]:
        return [value - linear(other), linear(other) - value]

    if node.name in ("cast", *nodes.BITWISE) and bits.uses_bits(node):
        low, high = value_range(node, {})
        return [[value - low, Linear(high) - value]]
    if node.name == "floordiv" and (divisor := linear(node.args[1]).static or 0) > 0:
        rest = linear(node.args[0]).plus(value, -divisor)
        return [[rest, Linear(divisor - 1) - rest]]
    if node.name == "mod":
        modulus = linear(node.args[1])
        return [[value, modulus - value - 1], [modulus * -1]]
    if node.name in ("min", "max"):
        first, second = node.args if node.name == "min" else node.args[::-1]
        gap = linear(second) - linear(first)
        return [[gap, *equals(node.args[0])], [gap * -1, *equals(node.args[1])]]
    if nodes.is_op(node, "select"):
        condition, then, otherwise = node.args
        return [
            inequalities(condition) + equals(then),
            inequalities(condition, holds=False) + equals(otherwise),
        ]
    return []


def _eliminates_to_false(system: list[Linear]) -> bool:
    while len(system) <= _MAX_FACTS:
        if any(not fact.terms and fact.offset < 0 for fact in system):
            return True
        system = list(dict.fromkeys(_tighten(fact) for fact in system if fact.terms))
        signs: dict[Node, list[int]] = {}
        for fact in system:
            for each, coefficient in fact.terms.items():
                signs.setdefault(each, [0, 0])[coefficient < 0] += 1
        if not signs:
            return False
        chosen = min(signs, key=lambda each: signs[each][0] * signs[each][1])
        lower = [fact for fact in system if fact.terms.get(chosen, 0) > 0]
        upper = [fact for fact in system if fact.terms.get(chosen, 0) < 0]
        system = [fact for fact in system if chosen not in fact.terms]
        system += [(a * -b.terms[chosen]).plus(b, a.terms[chosen]) for a in lower for b in upper]
    return False


def _tighten(fact: Linear) -> Linear:
    unit = math.gcd(*fact.terms.values())
    return Linear(fact.offset // unit, {a: c // unit for a, c in fact.terms.items()})
