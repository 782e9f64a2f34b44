"""What a kernel's arguments look like."""

from __future__ import annotations

import ast
import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.dtypes import check_dtype, check_scalar_dtype
from metaschedule.compiler.ir.linear import Linear, linear
from metaschedule.core.errors import ArgumentError, FormatError, WorkloadError

_SIGNS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "floordiv", ast.Mod: "mod"}
_MAX_DIMENSION_TEXT = 2000


class ArgInfo(ABC):
    """One argument of a kernel."""

    dtype: str
    name: str

    @abstractmethod
    def as_json(self) -> list[Any]:
        """`["TENSOR", dtype, shape]`, as in TVM, or `["SCALAR", dtype, name]`."""

    @staticmethod
    def from_json(data: Any) -> ArgInfo:
        """The argument that `as_json` stored."""
        try:
            match data:
                case ["TENSOR", str(dtype), [*shape]]:
                    return TensorInfo(dtype, shape)
                case ["SCALAR", str(dtype), str(name)]:
                    return ScalarInfo(dtype, name)
        except WorkloadError as error:
            raise FormatError(f"not an argument's description: {error}") from None
        raise FormatError(f"not an argument's description: {data!r:.100}")


@dataclass(frozen=True, init=False)
class TensorInfo(ArgInfo):
    """An array. A symbolic dimension is text: a size's name, or an expression such as `16 * t`."""

    dtype: str
    shape: tuple[int | str, ...]
    name: str = field(compare=False)

    def __init__(self, dtype: str, shape: Sequence[Any], name: str = "") -> None:
        forms = [dimension(each if isinstance(each, int) else str(each)) for each in shape]
        object.__setattr__(self, "dtype", check_dtype(dtype))
        object.__setattr__(self, "shape", tuple(str(f) if f.terms else f.offset for f in forms))
        object.__setattr__(self, "name", name)

    def as_json(self) -> list[Any]:
        return ["TENSOR", self.dtype, list(self.shape)]

    def shape_at(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        """The shape for given sizes. A dimension that works out negative is empty."""
        try:
            return tuple(max(dimension(each).evaluate(sizes), 0) for each in self.shape)
        except KeyError as missing:
            raise ArgumentError(f"the shape {self.shape} needs the size {missing}") from None


@dataclass(frozen=True)
class ScalarInfo(ArgInfo):
    """A number."""

    dtype: str
    name: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", check_scalar_dtype(self.dtype))

    def as_json(self) -> list[Any]:
        return ["SCALAR", self.dtype, self.name]


@functools.lru_cache(maxsize=4096)
def dimension(text: int | str) -> Linear:
    """Read one dimension of a shape. The text is parsed, never run."""
    try:
        if len(str(text)) > _MAX_DIMENSION_TEXT:
            raise ValueError
        result = linear(_size_node(ast.parse(str(text).strip(), mode="eval").body))
        if (result.static or 0) < 0:
            raise ValueError
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise WorkloadError(f"{text!r:.100} is not a dimension") from None
    return result


def _size_node(tree: ast.expr) -> nodes.Node:
    match tree:
        case ast.Constant(value=int(value)) if type(value) is int and value < 2**63:
            return nodes.const(value)
        case ast.Name(id=name):
            return nodes.named(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            node = _size_node(operand)
            return nodes.const(-node.value) if type(node) is nodes.Const else nodes.op("neg", node)
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _SIGNS:
            return nodes.op(_SIGNS[type(sign)], _size_node(left), _size_node(right))
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=[left, right], keywords=[]):
            return nodes.op(name, _size_node(left), _size_node(right))
        case ast.Call(func=ast.Name(id="abs"), args=[operand], keywords=[]):
            return nodes.op("abs", _size_node(operand))
        case ast.Call(func=ast.Name(id="int64"), args=[operand], keywords=[]):
            return _size_node(operand)
    raise ValueError
