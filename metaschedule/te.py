"""Tensor expressions, spelled as in TVM."""

from __future__ import annotations

import builtins
import functools
import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from metaschedule.errors import WorkloadError
from metaschedule.ir import expr, nodes
from metaschedule.ir.expr import Expr, Reduction, Size, Tensor, Value
from metaschedule.ir.linear import linear
from metaschedule.ir.program import Domain

__all__ = [
    "Expr", "Tensor", "abs", "all", "any", "compute", "const", "erf", "exp", "floordiv",
    "floormod", "if_then_else", "indexdiv", "indexmod", "log", "max", "max_value", "min",
    "min_value", "placeholder", "reduce_axis", "scalar", "sigmoid", "sqrt", "sum", "tanh", "var",
]  # fmt: skip


def var(
    name: str = "n",
    low: int | Sequence[int] | None = None,
    high: int | None = None,
    *,
    sizes: Sequence[int] | None = None,
    weights: Sequence[float] | None = None,
) -> Expr:
    """A size known only at run time, with the values to tune for. Kernels are right for any.

    var("m", 1, 2048)      var("m", sizes=[8, 64], weights=[3, 1])      var("m")  # 1..1024

    Listed among a workload's inputs, it becomes an integer argument.
    """
    if isinstance(low, str):
        raise WorkloadError(f"size {name!r} is always int64. For another type, use te.scalar.")
    if isinstance(low, Sequence):
        sizes, low = low, None
    if sizes is not None:
        if low is not None or high is not None or not len(sizes):
            raise WorkloadError(f"size {name!r} takes either a range or a list of sizes")
        listed = tuple(map(_whole, sizes))
        shares = (1.0,) * len(listed) if weights is None else tuple(map(float, weights))
        domain = Domain(builtins.min(listed), builtins.max(listed), listed, shares)
    elif weights is not None or (low is None) != (high is None):
        raise WorkloadError(f"size {name!r} takes both ends of a range, or sizes with weights")
    else:
        domain = Domain(1, 1024) if low is None else Domain(_whole(low), _whole(high))
    return Expr(expr.Symbol(name, nodes.INDEX, domain))


def scalar(dtype: str = "float32", name: str = "scalar") -> Expr:
    """A number passed to each call. An integer one also works in indices and shapes."""
    return Expr(expr.Symbol(name, expr.check_dtype(dtype), None))


def const(value: float, dtype: str | None = None) -> Expr:
    """A constant: int32 or float32, unless `dtype` says otherwise."""
    if dtype is None:
        return Expr(expr.as_node(value, "int32"))
    dtype = expr.check_dtype(dtype)
    node = expr.as_node(int(value) if isinstance(value, float) and value % 1 == 0 else value, dtype)
    if node.dtype != dtype:
        raise WorkloadError(f"{value} does not fit in {dtype}")
    return Expr(nodes.const(value, dtype))


def min_value(dtype: str) -> Expr:
    """The least value of a type; minus infinity for floats."""
    return Expr(nodes.identity("max", expr.check_dtype(dtype)))


def max_value(dtype: str) -> Expr:
    """The greatest value of a type; infinity for floats."""
    return Expr(nodes.identity("min", expr.check_dtype(dtype)))


def placeholder(
    shape: Size | Sequence[Size],
    dtype: str = "float32",
    name: str = "placeholder",
    constant: bool = False,
) -> Tensor:
    """An input. A `constant` one is tuned as if packed ahead of time, by `Kernel.freeze`."""
    return Tensor(name, _shape(shape), expr.check_dtype(dtype), constant)


def compute(
    shape: Size | Sequence[Size], fcompute: Callable[..., Any], name: str = "compute"
) -> Tensor:
    """A tensor whose element at each index is `fcompute(*index)`."""
    dimensions = _shape(shape)
    parameters = inspect.signature(fcompute).parameters.values()
    names = [p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    if builtins.any(p.kind is p.VAR_POSITIONAL for p in parameters):
        names += [f"i{position}" for position in range(len(names), len(dimensions))]
    if len(names) != len(dimensions):
        raise WorkloadError(
            f"stage {name!r} has {len(dimensions)} dimensions, "
            f"but its function takes {len(names)} indices"
        )
    axes = tuple(map(nodes.Var, names))
    result = fcompute(*map(Expr, axes))
    if isinstance(result, Reduction):
        return Tensor(name, dimensions, result.body.dtype, axes=axes, body=result)
    body = expr.as_node(result, "int32")
    if body.dtype == "bool":
        raise WorkloadError(f"stage {name!r} is a condition. Store it with .astype('uint8').")
    return Tensor(name, dimensions, body.dtype, axes=axes, body=body)


def reduce_axis(dom: Size | Sequence[Size], name: str = "k") -> Expr:
    """An axis to reduce over: an extent, or `(low, high)` without `high`."""
    bounds = list(dom) if isinstance(dom, Sequence) else [0, dom]
    if len(bounds) != 2:
        raise WorkloadError(f"axis {name!r} takes an extent or (low, high), not {dom!r}")
    start, stop = map(expr.as_size, bounds)
    return Expr(expr.ReduceAxis(name, start, (linear(stop) - linear(start)).node()))


def sum(value: Value, axis: Expr | Sequence[Expr]) -> Any:
    """The sum over one axis or several, in the type of `value`."""
    return _reduce("sum", value, axis)


def max(value: Value, other: Any = None, *, axis: Expr | Sequence[Expr] | None = None) -> Any:
    """The greater of two values, or the greatest over `axis`. NaN wins, as in NumPy."""
    return _extreme("max", value, other, axis)


def min(value: Value, other: Any = None, *, axis: Expr | Sequence[Expr] | None = None) -> Any:
    """The lesser of two values, or the least over `axis`. NaN wins, as in NumPy."""
    return _extreme("min", value, other, axis)


def if_then_else(condition: Value, then: Value, otherwise: Value) -> Expr:
    """One of two values. The other is never read, so it may be out of range."""
    return Expr(nodes.op("select", expr.as_condition(condition), *expr.unify(then, otherwise)))


def all(*conditions: Value) -> Expr:
    """Whether every condition holds. All of them are evaluated."""
    return _connect("and", conditions or (True,))


def any(*conditions: Value) -> Expr:
    """Whether some condition holds. All of them are evaluated."""
    return _connect("or", conditions or (False,))


def abs(value: Value) -> Expr:
    return builtins.abs(Expr(expr.as_node(value)))


def floordiv(left: Value, right: Value) -> Expr:
    return expr.binary("floordiv", left, right)


def floormod(left: Value, right: Value) -> Expr:
    return expr.binary("mod", left, right)


def _function(name: str) -> Callable[[Value], Expr]:
    def apply(value: Value) -> Expr:
        node = expr.as_node(value)
        return Expr(
            nodes.op(name, node if nodes.is_float(node.dtype) else nodes.cast(node, "float32"))
        )

    apply.__name__ = apply.__qualname__ = name
    return apply


indexdiv, indexmod = floordiv, floormod
exp, log, sqrt, tanh, erf, sigmoid = map(_function, nodes.FUNCTIONS)


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, numbers.Integral) else value


def _shape(shape: Size | Sequence[Size]) -> tuple[nodes.Node, ...]:
    dimensions = tuple(map(expr.as_size, shape if isinstance(shape, Sequence) else [shape]))
    if builtins.any((linear(each).static or 0) < 0 for each in dimensions):
        raise WorkloadError(f"the shape {shape} has a negative dimension")
    return dimensions


def _connect(name: str, conditions: Sequence[Value]) -> Expr:
    return Expr(
        functools.reduce(functools.partial(nodes.op, name), map(expr.as_condition, conditions))
    )


def _extreme(name: str, value: Value, other: Any, axis: Expr | Sequence[Expr] | None) -> Any:
    if (other is None) == (axis is None):
        raise WorkloadError(f"te.{name} takes either a second value or axis=")
    if axis is not None:
        return _reduce(name, value, axis)
    if isinstance(other, Sequence) or isinstance(expr.as_node(other), expr.ReduceAxis):
        first = nodes.variables(expr.as_node(value))
        if isinstance(other, Sequence) or expr.as_node(other) in first:
            return _reduce(name, value, other)  # TVM's positional axis
    return expr.binary(name, value, other)


def _reduce(reducer: str, value: Value, axis: Expr | Sequence[Expr]) -> Reduction:
    given = [expr.as_node(each) for each in (axis if isinstance(axis, Sequence) else [axis])]
    axes = tuple(dict.fromkeys(each for each in given if isinstance(each, expr.ReduceAxis)))
    if len(axes) != len(given):
        raise WorkloadError(f"te.{reducer} needs distinct axes made by te.reduce_axis")
    body = expr.as_node(value, "int32")
    return Reduction(reducer, nodes.cast(body, "int32") if body.dtype == "bool" else body, axes)
