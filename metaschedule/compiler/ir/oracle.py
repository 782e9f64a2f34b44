"""A NumPy evaluator of programs, which every kernel is judged against.

It reads the program as the user wrote it and shares no code with lowering. It computes only the
elements that are asked for, so a large result can be checked at a sample of points.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from metaschedule.compiler.ir.dtypes import FLOATS, limits
from metaschedule.compiler.ir.nodes import Const, Load, Node, Op, Var, is_op, loads, walk
from metaschedule.compiler.ir.program import Program, Stage
from metaschedule.compiler.ir.reducers import Reducer, operands
from metaschedule.core.errors import ArgumentError

_CHUNK = 1 << 19
_MAX_DEPTH = 160


def _in_double(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *xs: np.asarray(function(*[x.astype("float64") for x in xs])).astype(xs[0].dtype)


def _shift(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, count: function(x.astype("int64"), count.astype("int64")).astype(x.dtype)


def _power(x: np.ndarray, y: np.ndarray) -> Any:
    """For one exponent of 0.5, NumPy would take a square root, which differs at -0 and -inf."""
    return np.where((y == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), np.power(x, y))


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide,
    "floordiv": np.floor_divide, "mod": np.mod, "min": np.minimum, "max": np.maximum,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal,
    "and": np.logical_and, "or": np.logical_or, "not": np.logical_not,
    "bitand": np.bitwise_and, "bitor": np.bitwise_or, "bitxor": np.bitwise_xor,
    "shl": _shift(np.left_shift), "shr": _shift(np.right_shift),
    "neg": np.negative, "abs": np.abs, "sqrt": np.sqrt,
    "exp": _in_double(np.exp), "log": _in_double(np.log), "tanh": _in_double(np.tanh),
    "expm1": _in_double(np.expm1), "log1p": _in_double(np.log1p), "pow": _in_double(_power),
    "sin": _in_double(np.sin), "cos": _in_double(np.cos),
    "floor": np.floor, "ceil": np.ceil, "round": np.rint,
    "erf": _in_double(np.vectorize(math.erf, otypes=["float64"])),
    "sigmoid": _in_double(lambda x: 1 / (1 + np.exp(-x))),
}  # fmt: skip


def value_of(
    node: Node, values: Mapping[str, Any], read: Any = None, live: Any = True, alter: Any = None
) -> np.ndarray:
    """Evaluate `node`. `live` marks the elements whose `if_then_else` branch is taken.

    `alter(operation, result)` may replace the result of each operation.
    """
    if isinstance(node, Const):
        return np.asarray(node.value, node.dtype)
    if isinstance(node, Var):
        return np.asarray(values[node.name], node.dtype)
    if isinstance(node, Op) and node.name == "select":
        taken = value_of(node.args[0], values, read, live, alter)
        then = value_of(node.args[1], values, read, live & taken, alter)
        return np.where(taken, then, value_of(node.args[2], values, read, live & ~taken, alter))
    args = [value_of(arg, values, read, live, alter) for arg in node.args]
    if isinstance(node, Load):
        return np.asarray(read(node.buffer.name, args, live))
    assert isinstance(node, Op)
    with np.errstate(all="ignore"):
        result = np.asarray(_function(node)(*args))
        return result if alter is None else np.asarray(alter(node, result))


def step_function(
    steps: Sequence[Node], variables: tuple[list[Var], list[Var]] | None = None
) -> Callable[[Sequence[Any], Sequence[Any]], list[Any]]:
    """One step of a user's reducer, given its earlier and later values. They are not broadcast.

    The expressions are walked only once, since a fold in order calls this for each term.
    """
    earlier, later = variables or operands([each.dtype for each in steps])
    parts = sorted({part for step in steps for part in walk(step)}, key=lambda part: part.depth)
    numbers = [each for each in parts if isinstance(each, Const)]
    operations = [each for each in parts if isinstance(each, Op)]
    places = {node: n for n, node in enumerate([*earlier, *later, *numbers, *operations])}
    constants = [np.asarray(each.value, each.dtype) for each in numbers]
    calls = [(_function(each), [places[arg] for arg in each.args]) for each in operations]
    results = [places[each] for each in steps]

    def step(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
        values = [*first, *second, *constants]
        for function, arguments in calls:
            values.append(function(*[values[each] for each in arguments]))
        return [values[each] for each in results]

    return step


def _function(node: Op) -> Callable[..., Any]:
    if node.name == "cast":
        return functools.partial(_convert, dtype=np.dtype(node.dtype))
    return np.where if node.name == "select" else _OPERATIONS[node.name]


def _convert(value: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    if value.dtype.kind != "f" or dtype.kind not in "iu":
        return value.astype(dtype)
    low, high = limits(dtype.name)
    wide = np.where(np.isnan(value), 0, value).astype("float64")
    inside = np.where(wide <= low, dtype.type(low), wide.astype(dtype))
    return np.where(wide >= high, dtype.type(high), inside)


def _wide(terms: np.ndarray) -> np.ndarray:
    return terms.astype("float64" if terms.dtype.name in FLOATS else "int64")


class Oracle:
    """The value of every tensor of `program`, given its arguments and sizes by name."""

    def __init__(self, program: Program, values: Mapping[str, Any]) -> None:
        self._values = values
        self._stages = {stage.buffer.name: stage for stage in program.stages}
        self._arrays = {name: v for name, v in values.items() if isinstance(v, np.ndarray)}
        self._known: dict[str, np.ndarray] = {}
        for name, stage in self._stages.items():
            shape = [self._extent(each.node()) for each in stage.buffer.shape]
            self._arrays[name] = np.zeros(shape, stage.buffer.dtype)
            self._known[name] = np.zeros(math.prod(shape), bool)
        # Elements are computed on demand, by recursion, which a long chain of stages must cut.
        depths: dict[str, int] = {}
        for name, stage in self._stages.items():
            below = [depths.get(each.buffer.name, 0) for each in loads(stage.body)]
            depths[name] = max(below, default=0) + stage.body.depth + 2
            if depths[name] > _MAX_DEPTH:
                self.whole(name)
                depths[name] = 0

    def whole(self, name: str) -> np.ndarray:
        array = self._arrays[name]
        self.at(name, np.arange(array.size))
        return array

    def at(self, name: str, flat: np.ndarray) -> np.ndarray:
        """The elements at the row-major positions `flat`."""
        elements = self._arrays[name].reshape(-1)
        if name in self._stages:
            missing = np.sort(flat[~self._known[name][flat]])
            if missing.size:
                missing = missing[np.diff(missing, prepend=-1) > 0]  # `np.unique` is far slower
                elements[missing] = self._compute(self._stages[name], missing)
                self._known[name][missing] = True
        return np.asarray(elements[flat])

    def _extent(self, node: Node) -> int:
        return max(int(value_of(node, self._values)), 0)

    def _read(self, name: str, indices: list[np.ndarray], live: Any) -> np.ndarray:
        array = self._arrays[name]
        flat = np.zeros((), "int64")
        for index, extent in zip(indices, array.shape):
            outside = (index < 0) | (index >= extent)
            if outside.any():
                if (outside & live).any():
                    raise ArgumentError(f"an index is outside the shape {array.shape} of {name!r}")
                index = np.where(outside, 0, index)
            flat = flat * extent + index
        if not array.size or not np.any(live):
            return np.zeros(flat.shape, array.dtype)
        return self.at(name, np.atleast_1d(flat)).reshape(flat.shape)

    def _compute(self, stage: Stage, flat: np.ndarray) -> np.ndarray:
        counts = [self._extent(extent.node()) for extent in stage.reduced.values()]
        height = _CHUNK // max(min(math.prod(counts), _CHUNK), 1)
        result = np.empty(flat.size, stage.buffer.dtype)
        with np.errstate(all="ignore"):
            for row in range(0, flat.size, height):
                terms = self._terms(stage, flat[row : row + height], counts)
                if isinstance(stage.reducer, Reducer):
                    result[row : row + height] = self._fold_custom(stage, stage.reducer, terms)
                else:
                    result[row : row + height] = self._fold(stage, (_wide(e) for (e,) in terms))
        return result

    def _terms(
        self, stage: Stage, rows: np.ndarray, counts: list[int]
    ) -> Iterator[list[np.ndarray]]:
        """The values of the body's parts, some columns at a time: a row for each element."""
        values, steps = dict(self._values), math.prod(counts)
        shape = self._arrays[stage.buffer.name].shape
        for axis, index in zip(stage.axes, np.unravel_index(rows, shape or (1,))):
            values[axis.name] = index[:, None]
        for step in range(0, steps, _CHUNK):
            columns = np.arange(step, min(step + _CHUNK, steps))
            indices = np.unravel_index(columns, counts) if len(counts) > 1 else [columns]
            for axis, index in zip(stage.reduced, indices):
                values[axis.name] = index[None, :]
            parts = stage.body.args if is_op(stage.body, "tuple") else [stage.body]
            yield [np.broadcast_to(self._body(e, values), (rows.size, columns.size)) for e in parts]

    def _body(self, part: Node, values: Mapping[str, Any]) -> np.ndarray:
        return value_of(part, values, self._read)

    def _fold_custom(
        self, stage: Stage, reducer: Reducer, chunks: Iterable[list[np.ndarray]]
    ) -> np.ndarray:
        """From left to right. Where order does not matter, halves are combined first, for speed."""
        starts, steps = reducer.define(stage.buffer.dtype)
        step = step_function(steps)
        accumulator: Sequence[Any] = [np.asarray(each.value, each.dtype) for each in starts]
        for terms in chunks:
            while reducer.reorders and (half := terms[0].shape[1] // 2):
                left, right = ([e[:, at : at + half] for e in terms] for at in (0, half))
                pairs = [np.broadcast_to(each, left[0].shape) for each in step(left, right)]
                terms = [np.hstack([new, old[:, 2 * half :]]) for new, old in zip(pairs, terms)]
            for column in zip(*[each.T for each in terms]):
                accumulator = step(accumulator, column)
        return np.asarray(accumulator[reducer.pick])

    def _fold(self, stage: Stage, chunks: Iterable[np.ndarray]) -> np.ndarray:
        dtype = stage.buffer.dtype
        low, high = (-np.inf, np.inf) if dtype in FLOATS else limits(dtype)
        fold, start = {"max": (np.maximum, low), "min": (np.minimum, high)}.get(
            str(stage.reducer), (np.add, -0.0 if stage.reducer is None else 0)
        )
        result = np.asarray(start, "float64" if dtype in FLOATS else "int64")
        for terms in chunks:
            result = fold(
                result, terms[:, 0] if terms.shape[1] == 1 else fold.reduce(terms, axis=1)
            )
        return result
