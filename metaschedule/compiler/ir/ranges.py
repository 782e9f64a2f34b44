"""Bounds on an integer expression, by interval arithmetic that allows for wrapping."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import limits
from metaschedule.compiler.ir.nodes import Const, Load, Node, Op, Var

Range: TypeAlias = tuple[Any, Any]  # whole numbers; infinite for a float


def value_range(node: Node, known: Mapping[str, Range]) -> Range:
    """`known` has bounds on variables and on the elements of buffers, by name."""
    if nodes.is_float(node.dtype):
        return -math.inf, math.inf
    whole = limits(node.dtype)
    if isinstance(node, Const):
        return int(node.value), int(node.value)
    if isinstance(node, Load | Var):
        return known.get(node.buffer.name if isinstance(node, Load) else node.name, whole)
    assert isinstance(node, Op)
    if node.name not in _RANGES:
        return (0, 0) if node.name == "fault" else whole
    found = _RANGES[node.name](*[value_range(each, known) for each in node.args])
    return found if found and fits(node.dtype, found) else whole  # else it may wrap


def fits(dtype: str, values: Range) -> bool:
    least, most = limits(dtype)
    return bool(least <= values[0] and values[1] <= most)


def product(x: Range, y: Range) -> Range:
    corners = [ours * theirs for ours in x for theirs in y]
    return min(corners), max(corners)


def _common_bits(*operands: Range) -> Range | None:
    highest = [high for low, high in operands if low >= 0]
    return (0, min(highest)) if highest else None


def _quotient(x: Range, y: Range) -> Range | None:
    return (min(x[0] // y[0], 0), max(x[1] // y[0], 0)) if y[0] > 0 else None


def _any_bits(x: Range, y: Range) -> Range | None:
    return (0, (1 << max(x[1], y[1]).bit_length()) - 1) if min(x[0], y[0]) >= 0 else None


def _shifted_left(x: Range, y: Range) -> Range | None:
    return (x[0] << y[0], x[1] << y[1]) if min(x[0], y[0]) >= 0 and y[1] < 64 else None


_RANGES: dict[str, Callable[..., Any]] = {
    "cast": lambda x: x,
    "neg": lambda x: (-x[1], -x[0]),
    "add": lambda x, y: (x[0] + y[0], x[1] + y[1]),
    "sub": lambda x, y: (x[0] - y[1], x[1] - y[0]),
    "mul": product,
    "floordiv": _quotient,
    "mod": lambda _, y: y[0] > 0 and (0, y[1] - 1),
    "select": lambda _, x, y: (min(x[0], y[0]), max(x[1], y[1])),
    "min": lambda x, y: (min(x[0], y[0]), min(x[1], y[1])),
    "max": lambda x, y: (max(x[0], y[0]), max(x[1], y[1])),
    "shl": _shifted_left,
    "shr": lambda x, y: (min(x[0], 0) >> max(y[0], 0), max(x[1], 0) >> max(y[0], 0)),
    "bitor": _any_bits,
    "bitxor": _any_bits,
    "bitand": _common_bits,
}
