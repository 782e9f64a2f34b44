"""Tensors, sizes, conditions and the built-in reductions."""

from __future__ import annotations

import builtins
import inspect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

from metaschedule.compiler.ir import expr, nodes
from metaschedule.compiler.ir.dtypes import HALVES, check_dtype, check_scalar_dtype
from metaschedule.compiler.ir.expr import Expr, Reduction, Size, Tensor, Value
from metaschedule.compiler.ir.linear import linear
from metaschedule.compiler.ir.program import Domain
from metaschedule.compiler.ir.untyped import Real, Unrounded, Whole, span
from metaschedule.compiler.ir.workload import Workload
from metaschedule.core.errors import WorkloadError

_USUAL_EXTENT = 2**20  # taken for a symbolic one, to tell whether a sum of numbers needs int64


def var(
    name: str = "n",
    low: int | Sequence[int] | str | None = None,
    high: int | None = None,
    *,
    sizes: Sequence[int] | None = None,
    weights: Sequence[float] | None = None,
    dtype: str | None = None,
) -> Expr:
    """A size known only at run time, with the values to tune for. Kernels are right for any.

    ```text
    var("m", 1, 2048)      var("m", sizes=[8, 64], weights=[3, 1])      var("m")  # 1..1024
    ```

    Listed among a workload's inputs, it becomes an integer argument. TVM's `var("m", "int32")`
    is a size too, and with a `dtype` other than int32 or int64 it is a `scalar`.
    """
    if isinstance(low, str):
        if dtype is not None:
            raise WorkloadError(f"variable {name!r} has two types, {low!r} and {dtype!r}")
        return var(name, None, high, sizes=sizes, weights=weights, dtype=low)
    if dtype is not None and check_dtype(dtype) not in ("int32", nodes.INDEX):
        if builtins.any(each is not None for each in (low, high, sizes, weights)):
            raise WorkloadError(f"size {name!r} cannot be {dtype}. For that, use te.scalar.")
        return scalar(dtype, name)
    if isinstance(low, Sequence):
        sizes, low = list(map(_whole, low)), None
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
    return Expr(expr.Symbol(name, check_scalar_dtype(dtype), None))


def const(value: float, dtype: str | None = None) -> Expr:
    """A constant. Without `dtype` it is int32 or float32, and keeps its digits beside float64."""
    if dtype is None:
        return expr.as_expr(value)
    dtype = check_dtype(dtype)
    if dtype == "bool" and value in (0, 1):
        value = bool(value)
    node = expr.as_node(int(value) if isinstance(value, float) and value % 1 == 0 else value, dtype)
    if node.dtype != dtype:
        raise WorkloadError(f"{value} does not fit in {dtype}")
    return Expr(nodes.const(value, dtype))


def min_value(dtype: str) -> Expr:
    """The least value of a type; minus infinity for floats."""
    return Expr(nodes.identity("max", check_dtype(dtype)))


def max_value(dtype: str) -> Expr:
    """The greatest value of a type; infinity for floats."""
    return Expr(nodes.identity("min", check_dtype(dtype)))


def placeholder(
    shape: Size | Sequence[Size],
    dtype: str | None = "float32",
    name: str = "placeholder",
    constant: bool = False,
) -> Tensor:
    """An input. A `constant` one is tuned as if packed ahead of time, by `Kernel.freeze`."""
    dtype = check_dtype("float32" if dtype is None else dtype)
    return Tensor(name, _shape(shape), dtype, constant)


@overload
def compute(
    shape: Size | Sequence[Size],
    fcompute: Callable[..., Value],
    name: str = ...,
    tag: str = ...,
    attrs: Mapping[str, Any] | None = ...,
) -> Tensor: ...
@overload
def compute(
    shape: Size | Sequence[Size],
    fcompute: Callable[..., tuple[Any, ...]],
    name: str = ...,
    tag: str = ...,
    attrs: Mapping[str, Any] | None = ...,
) -> tuple[Tensor, ...]: ...
def compute(
    shape: Size | Sequence[Size],
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """A tensor whose element at each index is `fcompute(*index)`; for a tuple, one for each part.

    `tag` and `attrs` are hints to TVM's scheduling, and have no effect.
    """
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
    if isinstance(result, tuple | list):
        return tuple(_stored(f"{name}_{n}", dimensions, axes, e) for n, e in enumerate(result))
    return _stored(name, dimensions, axes, result)


def _stored(
    name: str, dimensions: tuple[nodes.Node, ...], axes: tuple[nodes.Var, ...], result: Any
) -> Tensor:
    """What follows a reduction is a stage of its own."""
    if isinstance(result, Reduction) and (result.init is not None or result.stored):
        total = _stage(f"{name}_{result.reducer}", dimensions, axes, result)
        own = tuple(nodes.Var(axis.name) for axis in axes)
        value, init = total(*map(Expr, own)), result.init
        if result.stored:
            value = Expr(nodes.cast(value._node, result.stored), Unrounded(value._node))
        if init is not None:
            init = init._substitute(dict(zip(axes, own))) if isinstance(init, Expr) else init
            step = "add" if result.reducer == "sum" else str(result.reducer)
            value = expr.binary(step, value, init)
        axes, result = own, value
    return _stage(name, dimensions, axes, result)


def create_prim_func(arguments: Sequence[Tensor | Expr]) -> Workload:
    """The workload whose outputs are the computed `arguments`, and whose inputs are the others."""
    outputs = [each for each in arguments if isinstance(each, Tensor) and each._body is not None]
    inputs = [each for each in arguments if not isinstance(each, Tensor) or each._body is None]
    return Workload(inputs, outputs)


def reduce_axis(dom: Size | Sequence[Size], name: str = "k") -> Expr:
    """An axis to reduce over: an extent, or `(low, high)` without `high`."""
    bounds = list(dom) if isinstance(dom, Sequence) else [0, dom]
    if len(bounds) != 2:
        raise WorkloadError(f"axis {name!r} takes an extent or (low, high), not {dom!r}")
    start, stop = map(expr.as_size, bounds)
    return Expr(expr.ReduceAxis(name, start, (linear(stop) - linear(start)).node()))


def sum(
    value: Value, axis: Expr | Sequence[Expr], where: Value | None = None, init: Value | None = None
) -> Any:
    """The sum over one axis or several, in the type of `value`: for half precision, in float32.

    Only the terms `where` a condition holds are read. `init` is added to their sum.
    """
    return _reduce("sum", value, axis, where, init)


def max(
    value: Value,
    other: Any = None,
    where: Value | None = None,
    init: Value | None = None,
    *,
    axis: Expr | Sequence[Expr] | None = None,
) -> Any:
    """The greater of two values, or the greatest over `axis`. NaN wins, as in NumPy."""
    return _extreme("max", value, other, axis, where, init)


def min(
    value: Value,
    other: Any = None,
    where: Value | None = None,
    init: Value | None = None,
    *,
    axis: Expr | Sequence[Expr] | None = None,
) -> Any:
    """The lesser of two values, or the least over `axis`. NaN wins, as in NumPy."""
    return _extreme("min", value, other, axis, where, init)


def if_then_else(condition: Value, then: Value, otherwise: Value) -> Expr:
    """One of two values. The other is never read, so it may be out of range."""
    return expr.operate("select", then, otherwise, condition=expr.as_condition(condition))


def all(*conditions: Value) -> Expr:
    """Whether every condition holds. All of them are evaluated."""
    return Expr(nodes.joined("and", map(expr.as_condition, conditions or (True,))))


def any(*conditions: Value) -> Expr:
    """Whether some condition holds. All of them are evaluated."""
    return Expr(nodes.joined("or", map(expr.as_condition, conditions or (False,))))


def abs(value: Value) -> Expr:
    return expr.operate("abs", value)


def floordiv(left: Value, right: Value) -> Expr:
    return expr.binary("floordiv", left, right)


def floormod(left: Value, right: Value) -> Expr:
    return expr.binary("mod", left, right)


indexdiv, indexmod = floordiv, floormod


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, numbers.Integral) else value


def _shape(shape: Size | Sequence[Size]) -> tuple[nodes.Node, ...]:
    dimensions = tuple(map(expr.as_size, shape if isinstance(shape, Sequence) else [shape]))
    if builtins.any((linear(each).static or 0) < 0 for each in dimensions):
        raise WorkloadError(f"the shape {shape} has a negative dimension")
    return dimensions


def _stage(
    name: str, shape: tuple[nodes.Node, ...], axes: tuple[nodes.Var, ...], result: Any
) -> Tensor:
    """The tensor of `result`. If that is an untyped float, float64 arithmetic reads a twin."""
    body: nodes.Node | Reduction
    if isinstance(result, Reduction):
        body, dtype, untyped = result, result.body.dtype, result.untyped
    else:
        value = expr.as_expr(result)
        body, dtype, untyped = value._node, value.dtype, value._untyped
    tensor = Tensor(name, shape, dtype, axes=axes, body=body)
    if isinstance(untyped, Real):
        wide = untyped.wide
        body = Reduction(body.reducer, wide, body.axes) if isinstance(body, Reduction) else wide
        twin = Tensor(name, shape, wide.dtype, axes=axes, body=body)
        untyped = untyped._replace(wide=nodes.load(twin, axes))
    tensor._untyped = None if isinstance(untyped, Unrounded) else untyped
    return tensor


def _extreme(name: str, value: Value, other: Any, axis: Any, where: Any, init: Any) -> Any:
    if (other is None) == (axis is None):
        raise WorkloadError(f"te.{name} takes either a second value or axis=")
    second = other._node if isinstance(other, Expr) else None
    varies = isinstance(second, expr.ReduceAxis) and second in nodes.variables(expr.as_node(value))
    if axis is not None or varies or isinstance(other, Sequence):  # TVM gives the axis by position
        return _reduce(name, value, other if axis is None else axis, where, init)
    if where is not None or init is not None:
        raise WorkloadError(
            f"te.{name} takes two values, or axis= with where= and init=. Nest it for more values."
        )
    return expr.binary(name, value, other)


def reduced_axes(what: str, axis: Expr | Sequence[Expr]) -> tuple[expr.ReduceAxis, ...]:
    given = [expr.as_node(each) for each in (axis if isinstance(axis, Sequence) else [axis])]
    axes = tuple(dict.fromkeys(each for each in given if isinstance(each, expr.ReduceAxis)))
    if len(axes) != len(given):
        raise WorkloadError(f"{what} needs distinct axes made by te.reduce_axis")
    return axes


def _reduce(
    reducer: str, value: Value, axis: Expr | Sequence[Expr], where: Value | None, init: Value | None
) -> Reduction:
    axes, term = reduced_axes(f"te.{reducer}", axis), expr.as_expr(value)
    stored = term.dtype if term.dtype in HALVES else None
    term = term.astype("int32") if term.dtype == "bool" else expr.unrounded(term)
    if reducer == "sum" and isinstance(term._untyped, Whole):
        extents = [linear(each.extent).static for each in axes]
        count = math.prod(_USUAL_EXTENT if each is None else each for each in extents)
        totals = span("mul", [term._untyped, Whole(0, count)])
        term = Expr(term._node, totals) if totals.fits_int32 else term.astype(nodes.INDEX)
    if where is not None:
        term = if_then_else(where, term, nodes.identity(reducer, term.dtype).value)
    untyped = term._untyped
    if reducer == "sum" and isinstance(untyped, Real):
        untyped = untyped._replace(exact=False)
    return Reduction(reducer, term._node, axes, untyped, init, stored)
