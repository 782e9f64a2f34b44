"""The values that users compute with: expressions and tensors, with Python's operators."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from metaschedule.compiler.ir import bits, nodes
from metaschedule.compiler.ir.dtypes import HALVES, INTEGERS, UNSIGNED, check_dtype
from metaschedule.compiler.ir.linear import SIZE_OPERATIONS, Linear, linear
from metaschedule.compiler.ir.nodes import INDEX, ITEM_BYTES, Node, Var, cast, const, is_float, op
from metaschedule.compiler.ir.program import Domain
from metaschedule.compiler.ir.reducers import Reducer
from metaschedule.compiler.ir.untyped import NEVER_ROUND, Real, Unrounded, Untyped, Whole, span
from metaschedule.core.errors import WorkloadError

Value: TypeAlias = "Expr | int | float"
Size: TypeAlias = "Expr | int"
_MOST_FACTORS = 8


class Symbol(Var):
    """A size or a scalar argument, while a program is being written."""

    __slots__ = ("domain",)

    def __init__(self, name: str, dtype: str, domain: Domain | None) -> None:
        super().__init__(name, dtype)
        self.domain = domain


class ReduceAxis(Var):
    __slots__ = ("extent", "start")

    def __init__(self, name: str, start: Node, extent: Node) -> None:
        super().__init__(name)
        self.start = start
        self.extent = extent


def as_node(value: Any, beside: str | None = None) -> Node:
    """`value` as a node. An untyped one takes the type `beside` it, if that can hold it."""
    if isinstance(value, Tensor):
        value = value[()]
    if isinstance(value, Expr):
        if beside == "float64" and isinstance(value._untyped, Real) and not value._untyped.exact:
            return value._untyped.wide
        return value._node
    if isinstance(value, Reduction):
        raise WorkloadError(
            "a reduction must be the whole body of te.compute. "
            "Compute it as a tensor of its own, and use that."
        )
    if isinstance(value, bool | np.bool_):
        return const(value, "bool")
    if not isinstance(value, numbers.Real):
        raise WorkloadError(f"expected a number or an expression, not {type(value).__name__}")
    if beside is not None and is_float(beside):
        return const(value, beside)
    if not isinstance(value, numbers.Integral):
        return const(value, "float32")
    for dtype in (beside, "int32", INDEX) if beside in INTEGERS else (INDEX,):
        if const(value, str(dtype)).value == value:
            return const(value, str(dtype))
    raise WorkloadError(f"{value} does not fit in int64")


def as_index(value: Any) -> Node:
    node = as_node(value)
    if is_float(node.dtype) or node.dtype == "bool":
        raise WorkloadError(f"an index or a size must be an integer, not {nodes.show(node)}")
    return cast(node, INDEX)


def as_size(value: Any) -> Node:
    """An extent. It is worked out in int64, so that `2 * n` cannot wrap around for a narrow `n`."""

    def widen(node: Node) -> Node:
        if nodes.is_op(node, "cast") and not is_float(node.args[0].dtype):
            return widen(node.args[0])
        if isinstance(node, nodes.Op) and node.name in SIZE_OPERATIONS:
            return op(node.name, *map(widen, node.args))
        return cast(node, INDEX)

    return widen(as_index(value))


def size_of(form: Linear) -> Size:
    """An extent as users see it: an int, or an expression if it is symbolic."""
    return Expr(form.node()) if form.terms else form.offset


def as_expr(value: Any) -> Expr:
    """`value` as an expression. A Python number stays untyped."""
    if isinstance(value, Expr | Tensor):
        return value if isinstance(value, Expr) else value[()]
    node = as_node(value, "int32")
    if is_float(node.dtype):
        return Expr(node, _real(value))
    return Expr(node, _whole(value) if node.dtype == "int32" else None)


def as_float(value: Any) -> Expr:
    """`value` as a float. An integer does not say which, so it becomes an untyped one."""
    node = as_node(value)
    return as_expr(value) if is_float(node.dtype) else Expr(cast(node, "float32"), _real(value))


def operate(name: str, *operands: Any, condition: Node | None = None) -> Expr:
    """An operation in the common type of its operands. It is untyped if they leave that open."""
    operands = tuple(each[()] if isinstance(each, Tensor) else each for each in operands)
    guard = () if condition is None else (condition,)
    if any(isinstance(each, Expr) and each.dtype in HALVES for each in operands):
        return _operate_on_halves(name, operands, condition)
    if condition is not None and _are_masks(operands):
        return Expr(op(name, condition, *map(as_node, operands)))
    args = _unify(operands)
    node = op(name, *guard, *args)
    if is_float(node.dtype):
        reals = [each for each in map(_real, operands) if each]
        if len(reals) == len(operands):
            exact = name in NEVER_ROUND and all(each.exact for each in reals)
            return Expr(node, Real(op(name, *guard, *(each.wide for each in reals)), exact))
    elif node.dtype == "int32":
        wholes = [each for each in map(_whole, operands) if each]
        if len(wholes) == len(operands):
            if (results := span(name, wholes)).fits_int32:
                return Expr(node, results)
            return Expr(op(name, *guard, *(cast(each, INDEX) for each in args)))
    return Expr(node)


def unrounded(value: Any) -> Any:
    """`value`, or its float32 form if it has half precision."""
    value = value[()] if isinstance(value, Tensor) else value
    if not isinstance(value, Expr) or value.dtype not in HALVES:
        return value
    pending = value._untyped
    return Expr(pending.wide if isinstance(pending, Unrounded) else cast(value._node, "float32"))


def _operate_on_halves(name: str, operands: Sequence[Any], condition: Node | None) -> Expr:
    """Compute in float32. The result has half precision only once it is stored or converted."""
    result = operate(name, *map(unrounded, operands), condition=condition)
    types = {each.dtype for each in operands if _real(each) is None}
    if len(types) > 1 or not is_float(result.dtype):
        return result
    (dtype,) = types
    if condition is not None:  # padding needs no conversion, so that it stays a copy
        wide = result._node.args[1:]
        narrow = [cast(each, dtype) for each in wide]
        pending = any(isinstance(getattr(each, "_untyped", None), Unrounded) for each in operands)
        if not pending and all(cast(each, "float32") is old for each, old in zip(narrow, wide)):
            return Expr(op(name, condition, *narrow))
    return Expr(cast(result._node, dtype), Unrounded(result._node))


def _are_masks(operands: Sequence[Any]) -> bool:
    """Whether a choice between these stays bool. Between mere comparisons it counts, in int32."""
    found = [as_node(each) for each in operands if isinstance(each, Expr | bool | np.bool_)]
    stored = any(each.dtype == "bool" for node in found for each in nodes.loads(node))
    return stored and [each.dtype for each in found] == ["bool", "bool"]


def _unify(operands: Sequence[Any]) -> list[Node]:
    """One or two operands in their common type: a float over an integer, else the wider."""
    left, right = operands[0], operands[-1]
    if isinstance(left, Expr | Tensor):
        second = as_node(right, left.dtype)
        first = as_node(left, second.dtype)
    else:
        second = as_node(right)
        first = as_node(left, second.dtype)
    types = {first.dtype, second.dtype} - {"bool"} or {"int32"}
    dtype = max(types, key=lambda each: (is_float(each), ITEM_BYTES[each], each in UNSIGNED))
    if dtype in UNSIGNED and not UNSIGNED.issuperset(types):
        dtype = "int32" if ITEM_BYTES[dtype] < 4 else INDEX
    return [cast(each, dtype) for each in (first, second)[: len(operands)]]


def _real(value: Any) -> Real | None:
    """What an operand is to a result that becomes float64. None if it has a float type."""
    if not isinstance(value, Expr | Tensor):
        wide = const(value, "float64")
        return Real(wide, const(value, "float32").value == wide.value)
    value = as_expr(value)
    if isinstance(value._untyped, Real):
        return value._untyped
    return None if is_float(value.dtype) else Real(cast(value._node, "float64"), False)


def _whole(value: Any) -> Whole | None:
    if not isinstance(value, Expr):
        return Whole(int(value), int(value))
    if isinstance(value._untyped, Whole):
        return value._untyped
    return Whole(0, 1) if value.dtype == "bool" else None


def binary(name: str, left: Any, right: Any) -> Expr:
    floating = any(is_float(each.dtype) for each in _unify((left, right)))
    if name == "div" and not floating:
        raise WorkloadError("`/` on integers is ambiguous. Use `//`, or .astype('float32') first.")
    if name in ("floordiv", "mod") and floating:
        raise WorkloadError("`//` and `%` take integers. Use `/` for floats.")
    return operate(name, left, right)


def power(base: Value, exponent: Value) -> Expr:
    """`base ** exponent`. A small whole exponent multiplies, and keeps an integer's type."""
    if isinstance(exponent, numbers.Integral) and 0 <= int(exponent) <= _MOST_FACTORS:
        result = as_expr(base) if exponent else Expr(const(1, as_expr(base).dtype))
        for _ in range(int(exponent) - 1):
            result = binary("mul", result, base)
        return result
    if not any(is_float(as_expr(each).dtype) for each in (base, exponent)):
        raise WorkloadError(
            f"`**` on integers takes an exponent in 0..{_MOST_FACTORS}. Convert with .astype."
        )
    return operate("pow", base, exponent)


def bitwise(name: str, left: Any, right: Any) -> Expr:
    """An operation on the bits of two integers, or on two conditions."""
    types = {as_expr(each).dtype for each in (left, right)}
    if types == {"bool"} and name not in nodes.SHIFTS:
        if name == "bitxor":
            return operate("ne", left, right)
        return Expr(op(name.removeprefix("bit"), as_node(left), as_node(right)))
    if not INTEGERS.issuperset(types):
        raise WorkloadError(
            f"`&`, `|`, `^` and `~` take conditions or integers, and `<<` and `>>` integers, "
            f"unlike {' with '.join(sorted(types))}. Put comparisons in brackets, or use .astype."
        )
    args = _unify((left, right))
    if name == "shl" and _whole(as_expr(left)) and _whole(as_expr(right)):
        args = [cast(each, INDEX) for each in args]
    return Expr(bits.operation(name, *args))


def as_condition(value: Any) -> Node:
    node = as_node(unrounded(value))
    return node if node.dtype == "bool" else op("ne", node, const(0, node.dtype))


def _operator(name: str, flipped: bool = False) -> Any:
    def method(self: Expr, other: Value) -> Expr:
        apply = bitwise if name in nodes.BITWISE else binary
        return apply(name, other, self) if flipped else apply(name, self, other)

    return method


class Expr:
    """A scalar expression."""

    __slots__ = ("_node", "_untyped")
    __array_ufunc__ = None  # so that `numpy_scalar * expr` comes to us

    def __init__(self, node: Node, untyped: Untyped = None) -> None:
        self._node, self._untyped = nodes.limited(node), untyped

    @property
    def dtype(self) -> str:
        return self._node.dtype

    def astype(self, dtype: str) -> Expr:
        """Convert. A float goes to an integer toward zero, saturating; integers wrap."""
        dtype = check_dtype(dtype)
        node = as_node(unrounded(self), dtype)
        if dtype == "bool":
            return Expr(as_condition(self))
        return Expr(cast(bits.before_widening(node) if bits.uses_bits(node) else node, dtype))

    def _substitute(self, values: Mapping[Any, Node]) -> Expr:
        untyped = self._untyped
        if isinstance(untyped, Real | Unrounded):
            untyped = untyped._replace(wide=nodes.substitute(untyped.wide, values))
        return Expr(nodes.substitute(self._node, values), untyped)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __and__, __rand__ = _operator("bitand"), _operator("bitand", True)
    __or__, __ror__ = _operator("bitor"), _operator("bitor", True)
    __xor__, __rxor__ = _operator("bitxor"), _operator("bitxor", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __eq__ = equal = _operator("eq")
    __ne__ = _operator("ne")
    __pow__ = power

    def __hash__(self) -> int:
        return hash(self._node)

    def __rpow__(self, base: Value) -> Expr:
        return power(base, self)

    def __neg__(self) -> Expr:
        return operate("neg", self)

    def __round__(self) -> Expr:
        return operate("round", self) if is_float(self.dtype) else self

    def __abs__(self) -> Expr:
        return operate("abs", self)

    def __invert__(self) -> Expr:
        if self.dtype == "bool":
            return Expr(op("not", self._node))
        return bitwise("bitxor", self, Expr(const(-1, self.dtype)))

    def __bool__(self) -> bool:
        raise WorkloadError(
            f"Python cannot decide `{self}` while the program is being written. "
            "Use te.if_then_else, te.all, te.any, te.min or te.max."
        )

    def __repr__(self) -> str:
        return nodes.show(self._node)


def _from_zero(node: Node) -> Node:
    """`node`, for reduction axes that count from zero. One may start at the value of another."""
    starts = {
        axis: op("add", axis, _from_zero(axis.start))
        for axis in nodes.variables(node)
        if isinstance(axis, ReduceAxis) and linear(axis.start).static != 0
    }
    return nodes.substitute(node, starts) if starts else node


@dataclass(eq=False, repr=False)
class Reduction:
    """What `te.sum` and other reducers give: only good as the whole body of a stage.

    `te.compute` takes care of `init`, of a body that is `untyped`, and of rounding a float32 total
    to the half-precision type that it is `stored` in.
    """

    reducer: str | Reducer
    body: Node
    axes: tuple[ReduceAxis, ...]
    untyped: Untyped = None
    init: Value | None = None
    stored: str | None = None

    def __post_init__(self) -> None:
        self.body = _from_zero(self.body)

    def _refuse(self, *_: object) -> Any:
        return as_node(self)

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __pow__ = astype = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse


class Tensor:
    """An input or a computed stage. Index it to get an element."""

    def __init__(
        self,
        name: str,
        shape: tuple[Node, ...],
        dtype: str,
        constant: bool = False,
        axes: tuple[Var, ...] = (),
        body: Node | Reduction | None = None,
    ) -> None:
        self.name, self.dtype, self.constant = name, dtype, constant
        self._shape, self._axes, self._body = shape, axes, body
        self._untyped: Untyped = None  # of an element; `wide` reads a float64 twin

    @property
    def shape(self) -> tuple[Size, ...]:
        """Each dimension as an int, or as an expression if it is symbolic."""
        return tuple(size_of(linear(each)) for each in self._shape)

    @property
    def ndim(self) -> int:
        return len(self._shape)

    def _parts(self) -> tuple[Node, str | Reducer | None, tuple[ReduceAxis, ...]]:
        """Of a computed tensor: its term, the reducer of that if any, and the reduced axes."""
        if isinstance(body := self._body, Reduction):
            return body.body, body.reducer if body.axes else None, body.axes
        assert body is not None
        return body, None, ()

    def __getitem__(self, indices: Any) -> Expr:
        return _Slice(self, ())[indices]

    def __call__(self, *indices: Any) -> Expr:
        if len(indices) != self.ndim:
            raise self._miscounted(indices)
        at, untyped = tuple(map(as_index, indices)), self._untyped
        if isinstance(untyped, Real):
            untyped = untyped._replace(wide=nodes.with_args(untyped.wide, at))
        return Expr(nodes.load(self, at), untyped)

    def _miscounted(self, indices: Sequence[Any]) -> WorkloadError:
        return WorkloadError(
            f"tensor {self.name!r} has {self.ndim} dimensions, but got {len(indices)} indices"
        )

    def __iter__(self) -> Any:
        raise WorkloadError(f"tensor {self.name!r} is not a list. Write [{self.name}].")

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.shape}, {self.dtype})"


class _Slice(Expr):
    """The `x[b]` of `x[b][i]`. Any use of it but another index is an error."""

    def __init__(self, tensor: Tensor, indices: tuple[Any, ...]) -> None:
        self._tensor, self._indices, self._untyped = tensor, indices, None

    @property
    def _node(self) -> Node:  # type: ignore[override]
        raise self._tensor._miscounted(self._indices)

    def __getitem__(self, more: Any) -> Expr:
        indices = (*self._indices, *(more if isinstance(more, tuple | list) else (more,)))
        if len(indices) < self._tensor.ndim:
            return _Slice(self._tensor, tuple(Expr(as_index(each)) for each in indices))
        return self._tensor(*indices)

    def __iter__(self) -> Any:
        raise self._tensor._miscounted(self._indices)

    def __repr__(self) -> str:
        return f"{self._tensor.name}{list(self._indices)}"
