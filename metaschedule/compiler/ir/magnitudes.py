"""How large a program's float inputs may be, if some of its values must not overflow.

It is interval arithmetic, in which every element of a tensor has the same interval.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import LARGEST, limits
from metaschedule.compiler.ir.nodes import Const, Load, Node, Op, Var
from metaschedule.compiler.ir.program import MAX_EXTENT, Stage
from metaschedule.compiler.ir.workload import Workload

_LIMITS = [math.inf, *(2.0**each for each in (96, 64, 56, 48, 40, 32, 24, 16, 12, 8, 6, 4))]
_ROUNDING = 1.01  # more than one operation can add, in any type
_EXACT = ("min", "max", "neg", "select", "floor", "ceil", "round")
_RISING: dict[str, Callable[[float], float]] = {
    "cast": float, "exp": np.exp, "expm1": np.expm1, "log": np.log, "log1p": np.log1p,
    "sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil, "round": np.rint, "tanh": np.tanh,
    "erf": math.erf, "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}  # fmt: skip


class Operand(NamedTuple):
    """A value that must be neither NaN nor one of the `forbidden` infinities."""

    node: Node
    forbidden: tuple[float, ...]


class InputLimit(NamedTuple):
    """It is enough that these inputs are finite, and at most `limit` in magnitude."""

    names: frozenset[str]
    limit: float


class _MayBeNan(Exception):
    pass


def input_limit(workload: Workload, operands: Sequence[Operand]) -> InputLimit | None:
    """None if even small inputs might give a forbidden value, or an index outside a tensor."""
    return _input_limit(workload, workload._text, tuple(operands))


@functools.lru_cache(maxsize=1024)
def _input_limit(workload: Workload, _: str, operands: tuple[Operand, ...]) -> InputLimit | None:
    for limit in _LIMITS:
        found = _Intervals(workload, limit)
        try:
            with np.errstate(all="ignore"):
                if not any(end in e.forbidden for e in operands for end in found.of(e.node)):
                    return InputLimit(frozenset(found.inputs_read), limit)
        except _MayBeNan:
            continue
    return None


class _Intervals:
    def __init__(self, workload: Workload, limit: float) -> None:
        self._stages = {stage.buffer.name: stage for stage in workload._checked.stages}
        self._inputs = {each.name for each in workload._program.inputs}
        self._limit = limit
        self._known: dict[Node, tuple[float, float]] = {}
        self.inputs_read: set[str] = set()

    def of(self, node: Node) -> tuple[float, float]:
        if node not in self._known:
            low, high = self._known[node] = self._find(node)
            if not low <= high:
                raise _MayBeNan
        return self._known[node]

    def _find(self, node: Node) -> tuple[float, float]:
        if isinstance(node, Const):
            return node.value, node.value
        if nodes.can_fail(node):
            raise _MayBeNan
        if not nodes.is_float(node.dtype):
            return limits(node.dtype)
        if isinstance(node, Op):
            values = node.args[node.name == "select" :]
            ends = _apply(node, [self.of(each) for each in values])
            return ends if node.name in _EXACT else _rounded(*ends, node.dtype, _ROUNDING)
        assert isinstance(node, Load | Var)
        name = node.buffer.name if isinstance(node, Load) else node.name
        if name in self._stages:
            return self._of_stage(self._stages[name])
        if name not in self._inputs:
            raise _MayBeNan
        self.inputs_read.add(name)
        largest = min(self._limit, LARGEST[node.dtype])
        return -largest, largest

    def _of_stage(self, stage: Stage) -> tuple[float, float]:
        if not isinstance(stage.reducer, str | None):
            raise _MayBeNan
        low, high = self.of(stage.body)
        counts = [each.static for each in stage.reduced.values()]
        if stage.reducer == "sum":
            terms = math.prod(MAX_EXTENT if each is None else max(each, 1) for each in counts)
            part = _rounded(min(low, 0) * terms, max(high, 0) * terms, stage.buffer.dtype, 2)
            return _rounded(*_sum(part, part), stage.buffer.dtype, 1)  # partial sums may meet
        if not all(each and each > 0 for each in counts):  # it may be over nothing
            return (-math.inf, high) if stage.reducer == "max" else (low, math.inf)
        return low, high


def _sum(x: Sequence[float], y: Sequence[float]) -> tuple[float, float]:
    if math.isnan(x[0] + y[1]) or math.isnan(x[1] + y[0]):
        raise _MayBeNan
    return x[0] + y[0], x[1] + y[1]


def _apply(node: Op, operands: Sequence[tuple[float, float]]) -> tuple[float, float]:
    x, y = operands[0], operands[-1]
    is_finite = all(math.isfinite(end) for end in (*x, *y))
    match node.name:
        case "add" | "sub":
            return _sum(x, y if node.name == "add" else (-y[1], -y[0]))
        case "mul" if node.args[0] is node.args[1]:
            return 0, max(x[0] * x[0], x[1] * x[1])
        case "mul" if is_finite or _is_plain_factor(x) or _is_plain_factor(y):
            corners = [a * b for a in x for b in y]
        case "div" if _is_plain_factor(y):
            corners = [a / b for a in x for b in y]
        case "neg":
            corners = [-x[0], -x[1]]
        case "abs":
            corners = [0, abs(x[0]), abs(x[1])]
        case "select":
            corners = [*x, *y]
        case "min" | "max":
            corners = list(map(min if node.name == "min" else max, x, y))
        case "sin" | "cos" if is_finite:
            corners = [-1, 1]
        case name if name in _RISING:
            return float(_RISING[name](float(x[0]))), float(_RISING[name](float(x[1])))
        case _:
            raise _MayBeNan
    return min(corners), max(corners)


def _is_plain_factor(x: Sequence[float]) -> bool:
    """Whether it is finite and never zero."""
    return math.isfinite(x[0]) and math.isfinite(x[1]) and (x[0] > 0 or x[1] < 0)


def _rounded(low: float, high: float, dtype: str, slack: float) -> tuple[float, float]:
    """Widened for rounding. An end past the type's range is infinite, and a tiny one may be 0."""
    low, high = min(low * slack, low / slack), max(high * slack, high / slack)
    smallest = 4 / LARGEST[dtype]
    low = -math.inf if low < -LARGEST[dtype] else 0 if 0 < low < smallest else low
    high = math.inf if high > LARGEST[dtype] else 0 if -smallest < high < 0 else high
    return low, high
