"""What the converters of ONNX operators share.

A converter takes the context, then the node's inputs, with None for one that is left out, then its
attributes as keywords. An attribute that it does not name makes the node unsupported, and an empty
one counts as left out.
Shapes are computed by ordinary stages, which `Context.values` evaluates when one is needed.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from metaschedule import te
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import HALVES
from metaschedule.compiler.ir.expr import Expr, Tensor, as_index, as_node
from metaschedule.compiler.ir.linear import SIZE_OPERATIONS, Linear, linear
from metaschedule.models.graph import folding, tensors
from metaschedule.models.graph.tensors import Constants
from metaschedule.ops.stages import Indices, same, simplified, stage

CONVERTERS: dict[str, Callable[..., Any]] = {}
DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool",
    10: "float16", 11: "float64", 12: "uint32", 16: "bfloat16",
}  # fmt: skip
_MAX_VALUES = 1024
_F = TypeVar("_F", bound=Callable[..., Any])


class Unsupported(Exception):
    """Why one node cannot be imported."""


def converts(*operators: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        CONVERTERS.update(dict.fromkeys(operators, function))
        return function

    return register


def in_float32(converter: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For an operator of several stages, whose half-precision steps would round or overflow."""

    def convert(context: Context, x: Tensor, *others: Any, **attributes: Any) -> Tensor:
        wide = [
            context.cast(each, "float32") if each is not None and each.dtype in HALVES else each
            for each in (x, *others)
        ]
        y = converter(context, *wide, **attributes)
        return context.cast(y, x.dtype) if x.dtype in HALVES else y

    return convert


def dtype_of(code: int) -> str:
    if code not in DTYPES:
        from onnx import TensorProto

        known = code in TensorProto.DataType.values()
        raise Unsupported(f"type {TensorProto.DataType.Name(code).lower() if known else code}")
    return DTYPES[code]


def single(value: float) -> float:
    """The default of an attribute. Those are float32, even in a graph of float64."""
    return float(np.float32(value))


def scalar(tensor: Tensor | None, default: Any = None) -> Any:
    """The one element of an optional input, which counts as left out if it is empty."""
    if tensor is None or any(same(extent, 0) for extent in tensor.shape):
        return default
    if not all(same(extent, 1) for extent in tensor.shape):
        raise Unsupported(f"the shape {tensor.shape} where one number belongs")
    return tensor[[0] * tensor.ndim]


class Context:
    """The model being imported, and the node at hand: its `operator` and its `outputs`' names."""

    def __init__(self, opset: int) -> None:
        self.opset, self.operator = opset, ""
        self.outputs: list[str] = []
        self.constants: Constants = {}
        self.requirements: dict[Linear, str] = {}
        self.caches: dict[Tensor, int] = {}  # the inputs that hold the past, and along which axis

    def constant(self, array: Any) -> Tensor:
        array = np.asarray(array)
        if array.dtype.name not in DTYPES.values():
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
            parts = [part for part in nodes.walk(node) if part.args]
            if node.dtype != nodes.INDEX or not all(
                nodes.is_op(p, "neg", *SIZE_OPERATIONS) for p in parts
            ):
                raise Unsupported("a shape or a parameter that depends on data")
            result.append(simplified(Expr(node)))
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


def at(tensor: Tensor, index: Indices) -> Expr:
    """An element of `tensor`, broadcast to the rank of `index`."""
    own = index[len(index) - tensor.ndim :]
    return tensor[[0 if same(extent, 1) else i for extent, i in zip(tensor.shape, own)]]


def settled(value: Any) -> Any:
    """An expression in the sizes, with what follows from their being positive worked out."""
    node = folding.simplify(as_node(value), nodes.load, least=1)
    if isinstance(node, nodes.Const):
        return node.value
    return Expr(node) if node.dtype == "bool" else simplified(Expr(node))


def factorized(sizes: Sequence[Any]) -> tuple[int, Counter[Linear]]:
    """A product of sizes as a number and its symbolic factors, whatever their order."""
    number, factors = 1, Counter[Linear]()
    pending = [linear(as_index(each)) for each in sizes]
    while pending:
        form = pending.pop()
        if form.static is not None:
            number *= form.offset
            continue
        common = math.gcd(form.offset, *form.terms.values())
        number, form = number * common, form // common
        if nodes.is_op(form.node(), "mul"):
            pending += map(linear, form.node().args)
        else:
            factors[form] += 1
    return number, factors


def volume(sizes: Sequence[Any]) -> Any:
    return quotient(sizes, [])


def quotient(sizes: Sequence[Any], divisors: Sequence[Any]) -> Any:
    """The product of `sizes` over that of `divisors`, in one form for equal values."""
    (above, factors), (below, removed) = factorized(sizes), factorized(divisors)
    if not below:
        raise Unsupported("a size that is divided by zero")
    top, bottom = (
        math.prod(Expr(each.node()) for each in sorted(counts.elements(), key=str))
        for counts in (factors - removed, removed - factors)
    )
    common = math.gcd(above, below)
    return simplified(above // common * top // (below // common * bottom))


def vector(values: Sequence[Any]) -> Tensor:
    """An int64 tensor of these sizes."""

    def body(i: Expr) -> Expr:
        result = te.const(0, "int64")
        for position, value in enumerate(values):
            result = te.if_then_else(i == position, Expr(as_index(value)), result)
        return result

    return te.compute((len(values),), body, "shape")
