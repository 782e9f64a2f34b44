"""Where a program can round, on the inputs that it is checked with."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.arg_info import TensorInfo
from metaschedule.compiler.ir.dtypes import DTYPES, HALVES
from metaschedule.compiler.ir.nodes import APPROXIMATED
from metaschedule.compiler.ir.reducers import Reducer
from metaschedule.compiler.ir.workload import Workload
from metaschedule.compiler.measurement.inputs import GRID, largest_numerator

_ROUNDING = ("add", "sub", "mul", "div", "sqrt", *APPROXIMATED)
_LONGEST_CHAIN = 1 << 15  # of float32 additions: a longer sum must have wider accumulators
Sums = dict[str, int]  # the longest chain of additions, by the name of the stage


class Rounding(NamedTuple):
    """`relative` is the difference that rounding can make to a result, unless values cancel.

    Right kernels differ only in the `sums` that round, and if the program `approximates` functions.
    """

    relative: float
    sums: Sums
    approximates: bool


def epsilon(dtype: str) -> float:
    """Of the arithmetic. Every kernel rounds one float32 to the same half-precision value."""
    return float(np.finfo(DTYPES[dtype].compute).eps)


class _Exact(NamedTuple):
    """Values that are multiples of `grid`, and at most `bound` in magnitude."""

    bound: float
    grid: float


def rounding_of(workload: Workload, sizes: Mapping[str, int], sampled: set[str]) -> Rounding:
    """`sampled` names the inputs that the user gave."""
    known: dict[str, _Exact | None] = {}
    for info in workload._signature.inputs:
        bound = largest_numerator(workload, sizes) if isinstance(info, TensorInfo) else 31
        known[info.name] = None if info.name in sampled else _Exact(bound * GRID, GRID)
    total, sums, approximates = 0.0, {}, False
    for stage in workload._program.stages:
        name, dtype = stage.buffer.name, stage.buffer.dtype
        result = _exact(stage.body, known)
        operations = [each for each in nodes.walk(stage.body) if isinstance(each, nodes.Op)]
        for each in operations:
            if nodes.is_float(each.dtype) and each.name != "select" and not _exact(each, known):
                total += epsilon(each.dtype) * (8 if each.name in APPROXIMATED else 2)
                approximates |= each.name in APPROXIMATED
        terms = math.prod(max(extent.evaluate(sizes), 0) for extent in stage.reduced.values())
        if isinstance(stage.reducer, Reducer) and nodes.is_float(dtype):
            steps = {e for step in stage.reducer.define(dtype)[1] for e in nodes.walk(step)}
            if count := sum(nodes.is_op(e, *_ROUNDING) and nodes.is_float(e.dtype) for e in steps):
                result, sums[name] = None, count * terms
        if stage.reducer == "sum" and nodes.is_float(dtype):
            result = result and _fitting(_Exact(result.bound * terms, result.grid), dtype)
            if result is None:
                sums[name] = min(terms, _LONGEST_CHAIN) if dtype == "float32" else terms
        if chain := sums.get(name):  # few distinct terms round alike, hence the linear part
            total += epsilon(dtype) * (4 * math.sqrt(chain) + chain / 8)
        known[name] = result
    return Rounding(min(total, 0.01), sums, approximates)


def _exact(node: nodes.Node, known: Mapping[str, _Exact | None]) -> _Exact | None:
    """The values of a float expression, if it never rounds."""
    if not nodes.is_float(node.dtype):
        return None
    if isinstance(node, nodes.Const):
        value = node.value if math.isfinite(node.value) else 0.0
        return _Exact(abs(value), 1 / value.as_integer_ratio()[1])
    if isinstance(node, nodes.Var | nodes.Load):
        return known[node.name if isinstance(node, nodes.Var) else node.buffer.name]
    assert isinstance(node, nodes.Op)
    found = [_exact(each, known) for each in node.args[node.name == "select" :]]
    parts = [each for each in found if each is not None]
    if not parts or len(parts) < len(found):
        return None
    bounds, grids = zip(*parts)
    if node.name == "cast" and node.dtype in HALVES:  # rounding keeps to a grid
        return _Exact(bounds[0] * 1.01, grids[0])
    if node.name == "mul":
        return _fitting(_Exact(math.prod(bounds), math.prod(grids)), node.dtype)
    if node.name in ("add", "sub"):
        return _fitting(_Exact(sum(bounds), min(grids)), node.dtype)
    if node.name in ("select", "min", "max", "neg", "abs", "cast"):
        return _fitting(_Exact(max(bounds), min(grids)), node.dtype)
    return None


def _fitting(values: _Exact, dtype: str) -> _Exact | None:
    return values if values.bound * epsilon(dtype) <= 2 * values.grid else None
