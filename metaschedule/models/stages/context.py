"""The state of one import: constants, and requirements on symbolic sizes.

Shapes are computed by ordinary stages, which `Context.values` evaluates when one is needed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import DTYPES, HALVES, limits
from metaschedule.compiler.ir.expr import Expr, Tensor, as_index
from metaschedule.compiler.ir.linear import SIZE_OPERATIONS, Linear, linear
from metaschedule.models.graph import folding, tensors
from metaschedule.models.graph.tensors import Constants
from metaschedule.ops.stages import Indices, same, simplified, stage

_MAX_VALUES = 1024
_DEPENDS_ON_DATA = "a shape or a parameter that depends on data"
_WHOLE_OPERATIONS = "neg", "select", "and", "or", "not", *SIZE_OPERATIONS, *nodes.COMPARISONS
_F = TypeVar("_F", bound=Callable[..., Tensor])


class Unsupported(Exception):
    """Why one node cannot be imported."""


class Context:
    """The model being imported. `operator` is the one at hand, for names and messages."""

    def __init__(self) -> None:
        self.operator = ""
        self.constants: Constants = {}
        self.requirements: dict[Linear, str] = {}
        self.caches: dict[Tensor, int] = {}  # the inputs that hold the past, and along which axis
        self.checks: list[tuple[str, Tensor]] = []  # flags that refuse a call, and what each means

    def constant(self, array: Any) -> Tensor:
        array = np.asarray(array)
        if array.dtype.name not in DTYPES:
            raise Unsupported(f"type {array.dtype.name}")
        return tensors.add_constant(
            self.constants, array.astype("uint8") if array.dtype == bool else array
        )

    def values(self, source: Any) -> list[Any]:
        """The elements of an attribute or a small tensor: numbers, or expressions in the sizes."""
        if not isinstance(source, Tensor):
            return [] if source is None else list(source)
        shape: Any = source.shape
        if not all(isinstance(each, int) for each in shape) or math.prod(shape) > _MAX_VALUES:
            raise Unsupported(f"a parameter of shape {shape}")
        result: list[Any] = []
        for index in np.ndindex(*shape):
            node = folding.element(source, tuple(map(nodes.const, index)), self.constants)
            if isinstance(node, nodes.Const):
                result.append(node.value)
                continue
            if nodes.is_float(node.dtype) or nodes.loads(node):
                raise Unsupported(_DEPENDS_ON_DATA)
            node = folding.simplify(self._in_int64(node), nodes.load, least=1)
            parts = [part for part in nodes.walk(node) if part.args]
            if not all(nodes.is_op(part, "neg", *SIZE_OPERATIONS) for part in parts):
                raise Unsupported(_DEPENDS_ON_DATA)
            result.append(simplified(Expr(node)))
        return result

    def _in_int64(self, node: nodes.Node) -> nodes.Node:
        """Arithmetic on sizes without its casts. Each value must fit the type that it had."""
        if isinstance(node, nodes.Const) and node.dtype != "bool":
            if node.value % 1 or not abs(node.value) <= 2**63:
                raise Unsupported("a shape that depends on a fraction of a symbolic size")
            return nodes.const(int(node.value))
        if not isinstance(node, nodes.Op):
            return node
        args = [self._in_int64(each) for each in node.args]
        if node.name == "cast" and "bool" in (node.dtype, args[0].dtype):
            return nodes.cast(args[0], "bool" if node.dtype == "bool" else nodes.INDEX)
        if node.name not in ("cast", *_WHOLE_OPERATIONS):
            raise Unsupported(_DEPENDS_ON_DATA)
        result = args[0] if node.name == "cast" else nodes.op(node.name, *args)
        result = folding.simplify(result, nodes.load, least=1)
        if node.dtype not in (nodes.INDEX, "bool") and not nodes.is_op(result, "select"):
            low, high = _exact_range(node.dtype)
            for slack in (Expr(result) - low, high - Expr(result)):
                self.require(slack, f"the size {Expr(result)} must fit in {node.dtype}")
        return result

    def numbers(self, source: Any) -> list[Any]:
        found = self.values(source)
        if any(isinstance(each, Expr) for each in found):
            raise Unsupported("a parameter that depends on a symbolic size")
        return found

    def axes(self, source: Any, rank: int) -> list[int]:
        given = self.numbers(source)
        found = [each % rank for each in given if -rank <= each < rank]
        if len(set(found)) != len(given):
            raise Unsupported(f"the axes {given} of {rank} dimensions")
        return found

    def axis(self, axis: int, rank: int) -> int:
        return self.axes([axis], rank)[0]

    def require(self, slack: Any, meaning: str) -> None:
        """Refuse the model, or else each call, in which `slack` is negative."""
        form = linear(as_index(slack))
        low, high = folding.interval(form, 1)
        if high < 0:
            raise Unsupported(f"invalid, since {meaning}")
        if low < 0:
            self.requirements.setdefault(form, f"in {self.operator}, {meaning}")

    def equal(self, first: Any, second: Any) -> Any:
        """The simpler of two sizes that must be equal."""
        if not same(first, second):
            for slack in (first - second, second - first):
                self.require(slack, f"the sizes {first} and {second} must be equal")
        return min(first, second, key=lambda size: (isinstance(size, Expr), as_index(size).size))

    def broadcast(self, *shapes: Sequence[Any]) -> list[Any]:
        result = []
        for axis in range(-max(map(len, shapes)), 0):
            extents = [s[axis] for s in shapes if len(s) >= -axis and not same(s[axis], 1)]
            result.append(functools.reduce(self.equal, extents) if extents else 1)
        return result

    def map(self, function: Callable[..., Any], *operands: Tensor) -> Tensor:
        """An elementwise stage. A condition is stored as uint8."""

        def body(index: Indices) -> Any:
            value = function(*[at(each, index) for each in operands])
            return value.astype("uint8") if getattr(value, "dtype", "") == "bool" else value

        return stage(self.broadcast(*[each.shape for each in operands]), body, self.operator)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        return x if x.dtype == dtype else self.map(lambda value: value.astype(dtype), x)


def _exact_range(dtype: str) -> tuple[int, int]:
    """The ends of the run of whole numbers that a type holds."""
    if not nodes.is_float(dtype):
        return limits(dtype)
    most = 2 ** {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}[dtype]
    return -most, most


def in_float32(function: _F) -> _F:
    """For an operator of several stages, whose half-precision steps would round or overflow."""

    @functools.wraps(function)
    def widened(context: Context, x: Tensor, *others: Any, **options: Any) -> Tensor:
        def wide(each: Any) -> Any:
            is_half = isinstance(each, Tensor) and each.dtype in HALVES
            return context.cast(each, "float32") if is_half else each

        options = {name: wide(each) for name, each in options.items()}
        y = function(context, wide(x), *map(wide, others), **options)
        return context.cast(y, x.dtype) if x.dtype in HALVES else y

    return cast(_F, widened)


def at(tensor: Tensor, index: Indices) -> Expr:
    """An element of `tensor`, broadcast to the rank of `index`."""
    own = index[len(index) - tensor.ndim :]
    return tensor[[0 if same(extent, 1) else i for extent, i in zip(tensor.shape, own)]]


def scalar(tensor: Tensor | None, default: Any = None) -> Any:
    """The one element of an optional input, which counts as left out if it is empty."""
    if tensor is None or any(same(extent, 0) for extent in tensor.shape):
        return default
    if not all(same(extent, 1) for extent in tensor.shape):
        raise Unsupported(f"the shape {tensor.shape} where one number belongs")
    return tensor[[0] * tensor.ndim]
