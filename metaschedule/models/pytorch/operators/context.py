"""What the converters of ATen operators share.

A converter takes the context and then the operator's arguments, with the schema's defaults filled
in. It gives a tensor, or a list with None for each result that it does not compute. A result of
half precision may be given in float32, and is then rounded. To leave a call to PyTorch's
decomposition, it gives `NotImplemented`. An argument that it does not name makes the call
unsupported, except for those such as `dtype` that show in the type of the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from metaschedule import te
from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import DTYPES, INTEGERS, in_memory, limits
from metaschedule.compiler.ir.expr import Expr, Tensor
from metaschedule.models.graph.tensors import same_shape
from metaschedule.models.stages import movement, reductions
from metaschedule.models.stages.context import Context, Unsupported, at
from metaschedule.ops.stages import Indices, same, stage

CONVERTERS: dict[str, Callable[..., Any]] = {}
# These overloads differ only in which arguments are numbers. Any other needs its own entry.
_PLAIN = "default", "Tensor", "Scalar", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor"
_F = TypeVar("_F", bound=Callable[..., Any])


def converts(names: str) -> Callable[[_F], _F]:
    """`names` are like "max.dim", or like "add" for all the plain overloads."""

    def register(function: _F) -> _F:
        for name in names.split():
            overloads = [name] if "." in name else [f"{name}.{each}" for each in _PLAIN]
            CONVERTERS.update({f"aten.{each}": function for each in overloads})
        return function

    return register


def dtype_name(dtype: Any) -> str:
    if (name := str(dtype).removeprefix("torch.")) not in DTYPES:
        raise Unsupported(f"type {name}")
    return name


def converted(value: Any, dtype: str) -> Any:
    """An element or a number in another type, as PyTorch converts it. A bool is held as uint8."""
    if not isinstance(value, Expr):
        return Expr(nodes.const(bool(value) if dtype == "bool" else value, in_memory(dtype)))
    if dtype == "bool":
        return value.astype("bool").astype("uint8")
    if dtype in INTEGERS and nodes.is_float(value.dtype):
        # C leaves a float that is out of range undefined. This is what x86 makes of it.
        through = "int32" if dtype in ("int8", "int16", "uint16", "int32") else "int64"
        least = limits(through)[0]
        fits = te.abs(value) < -float(least)
        value = te.if_then_else(fits, value.astype(through), te.const(least, through))
    return value.astype(dtype)


def compute_type(dtype: str) -> str:
    return in_memory(DTYPES[dtype].compute)


def widened(value: Any, dtype: str) -> Any:
    """`value` rounded to `dtype`, in the type that arithmetic on that runs in."""
    return converted(value, dtype).astype(compute_type(dtype))


def repeated(values: Sequence[Any], count: int) -> list[Any]:
    """An argument that has one number for all `count` dimensions, or one for each."""
    values = list(values) if isinstance(values, Sequence) else [values]
    return values * count if len(values) == 1 else values


class AtenContext(Context):
    """The call at hand, as PyTorch has traced it.

    `op` is its operator and `examples` are its arguments, with fake tensors. `dtype` and `shape`
    are those of its first `result`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.op: Any = None
        self.examples: Sequence[Any] = ()
        self.result: Any = None
        self.dtype = ""
        self.shape: list[Any] = []
        self.reads_strides = False

    def check(self, fails: Tensor, meaning: str) -> None:
        """Refuse each call in which some element of `fails` is not 0."""
        self.checks.append((meaning, reductions.reduce(self, fails, "max", range(fails.ndim))))

    def to(self, x: Tensor, dtype: str) -> Tensor:
        return x if x.dtype == dtype else self.map(lambda value: converted(value, dtype), x)

    def wide(self, x: Any, dtype: str | None = None) -> Any:
        """An optional tensor, `widened` by way of `dtype` or else of the result's type."""
        dtype = dtype or self.dtype
        return None if x is None else self.cast(self.to(x, dtype), compute_type(dtype))

    def full(self, shape: Sequence[Any], value: Any, dtype: str | None = None) -> Tensor:
        """`value` is a number, or a tensor that broadcasts to `shape`."""
        dtype = dtype or self.dtype
        if isinstance(value, Tensor):
            return movement.expand(self, self.to(value, dtype), shape)
        return stage(shape, lambda _: converted(value, dtype), "fill")

    def each(self, function: Callable[..., Any], *operands: Any) -> Tensor:
        """Like `map`, but the operands that are no tensors are passed on as they are."""

        def body(index: Indices) -> Any:
            return function(*[at(e, index) if isinstance(e, Tensor) else e for e in operands])

        shapes = [each.shape for each in operands if isinstance(each, Tensor)]
        return stage(self.broadcast((), *shapes), body, self.operator)

    def dims(self, dims: Any, x: Tensor) -> list[int]:
        """The axes to reduce: all, if none is named. A scalar takes 0 or -1, and has none."""
        listed = [] if dims is None else [dims] if isinstance(dims, int) else dims
        return sorted(self.axes(listed, x.ndim) or range(x.ndim)) if x.ndim else []

    def along(self, dim: int, *given: Any) -> list[Any]:
        """The axis `dim` of the first tensor, and then all of them, with scalars as vectors."""
        found = [movement.reshaped(e, [1]) if getattr(e, "ndim", 1) == 0 else e for e in given]
        return [self.axis(dim, found[0].ndim), *found]

    def fitted(self, y: Tensor) -> Tensor:
        """`y` with the result's dimensions of 1, which `keepdim` and the like have decided."""
        own = (extent for extent in y.shape if not same(extent, 1))
        shape = [1 if same(extent, 1) else next(own, 1) for extent in self.shape]
        if next(own, None) is not None:
            raise Unsupported(f"we would give the shape {y.shape}, and PyTorch {self.shape}")
        return y if same_shape(shape, y.shape) else movement.reshaped(y, shape)
