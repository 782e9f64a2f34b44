"""From what a user wrote to a workload's stored definition.

The definition refers to everything by position and keeps the names apart, so that its hash
identifies the computation whatever it is called. `decode.py` has the grammar, and all checks
that stored data needs too.
"""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Sequence
from typing import Any

from metaschedule.compiler.ir import nodes
from metaschedule.compiler.ir.expr import Expr, Symbol, Tensor
from metaschedule.compiler.ir.linear import linear
from metaschedule.compiler.ir.nodes import Const, Load, Node, Op, Var
from metaschedule.compiler.ir.program import Domain
from metaschedule.compiler.ir.reducers import Reducer, operands
from metaschedule.compiler.ir.untyped import Real
from metaschedule.core.errors import WorkloadError

MAX_STAGES = 256


def unique_name(name: str, taken: Iterable[str]) -> str:
    taken = set(taken)
    result, count = name, 0
    while result in taken:
        count += 1
        result = f"{name}_{count}"
    return result


def unique_identifiers(names: Iterable[object], taken: Sequence[str] = ()) -> list[str]:
    """Names for variables, which differ from each other and from those `taken`."""
    found: list[str] = []
    for name in names:
        found.append(unique_name(_identifier(name), [*taken, *found]))
    return found


def _identifier(name: object) -> str:
    """Variables appear in shape expressions, so their names must read back as one word."""
    word = re.sub(r"\W", "_", str(name), flags=re.ASCII)
    return word if word.isidentifier() and not keyword.iskeyword(word) else f"_{word}"


def encode(inputs: Sequence[Tensor | Expr], outputs: Sequence[Tensor]) -> tuple[Any, Any]:
    """The definition and its names."""
    encoder = _Encoder()
    for argument in inputs:
        encoder.add_input(argument)
    for tensor in _in_order(outputs):
        encoder.add_stage(tensor)
    definition = {
        "symbols": [
            [symbol.dtype, domain and [domain.low, domain.high, domain.listed, domain.weights]]
            for symbol, domain in encoder.symbols.items()
        ],
        "tensors": encoder.tensors,
        "inputs": encoder.inputs,
        "outputs": [encoder.positions[tensor] for tensor in outputs],
    }
    symbols = unique_identifiers(symbol.name for symbol in encoder.symbols)
    # An untyped stage keeps its name where its float64 twin is needed too.
    reals = [each._untyped for each in encoder.positions if isinstance(each._untyped, Real)]
    twins = {nodes.loads(each.wide)[0].buffer for each in reals}
    named: dict[Tensor, str] = {}
    for tensor in sorted(encoder.positions, key=twins.__contains__):
        named[tensor] = unique_name(str(tensor.name), [*named.values(), *symbols])
    tensors = [named[tensor] for tensor in encoder.positions]
    axes = [unique_identifiers([axis.name for axis in own], symbols) for own in encoder.axes]
    return definition, {"symbols": symbols, "tensors": tensors, "axes": axes}


def _in_order(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The computed tensors, each after those that it reads."""
    done: dict[Tensor, None] = {}

    def visit(tensor: Tensor, depth: int) -> None:
        if tensor in done or tensor._body is None:
            return
        if max(len(done), depth) >= MAX_STAGES:
            raise WorkloadError(f"a workload holds at most {MAX_STAGES} stages")
        for each in nodes.loads(tensor._parts()[0]):
            visit(each.buffer, depth + 1)
        done[tensor] = None

    for output in outputs:
        if not isinstance(output, Tensor) or output._body is None:
            raise WorkloadError(f"an output must be made by te.compute, unlike {output!r}")
        visit(output, 0)
    return list(done)


class _Encoder:
    def __init__(self) -> None:
        self.symbols: dict[Symbol, Domain | None] = {}
        self.positions: dict[Tensor, int] = {}
        self.tensors: list[dict[str, Any]] = []
        self.axes: list[tuple[Var, ...]] = []
        self.inputs: list[Any] = []

    def add_input(self, argument: Tensor | Expr) -> None:
        if isinstance(argument, Expr) and isinstance(argument._node, Symbol):
            self.inputs.append(["symbol", self._symbol(argument._node)])
        elif isinstance(argument, Tensor) and argument._body is None:
            if argument in self.positions:
                raise WorkloadError(f"input {argument.name!r} is listed twice")
            self.inputs.append(["tensor", len(self.tensors)])
            self._add(argument, (), {"constant": bool(argument.constant)})
        else:
            raise WorkloadError(
                f"an input must come from te.placeholder, te.scalar or te.var, unlike {argument!r}"
            )

    def add_stage(self, tensor: Tensor) -> None:
        body, reducer, reduced = tensor._parts()
        axes = (*tensor._axes, *reduced)
        extents = [self._size(axis.extent, tensor) for axis in reduced]
        entry = {
            "reducer": self._reducer(reducer, tensor) if isinstance(reducer, Reducer) else reducer,
            "reduced": extents,
            "body": self._node(nodes.limited(body), axes, tensor),
        }
        self._add(tensor, axes, entry)

    def _reducer(self, reducer: Reducer, tensor: Tensor) -> Any:
        starts, steps = reducer.define(tensor.dtype)
        earlier, later = operands([each.dtype for each in starts])
        return {
            "starts": [self._node(each, (), tensor) for each in starts],
            "steps": [self._node(each, (*earlier, *later), tensor) for each in steps],
            "pick": reducer.pick,
        }

    def _add(self, tensor: Tensor, axes: tuple[Var, ...], entry: dict[str, Any]) -> None:
        shape = [self._size(dimension, tensor) for dimension in tensor._shape]
        self.positions[tensor] = len(self.tensors)
        self.tensors.append({"dtype": tensor.dtype, "shape": shape, **entry})
        self.axes.append(axes)

    def _symbol(self, symbol: Symbol) -> int:
        for position, known in enumerate(self.symbols):
            if known is symbol or (
                symbol.domain and (known.name, known.domain) == (symbol.name, symbol.domain)
            ):
                return position
        self.symbols[symbol] = symbol.domain
        return len(self.symbols) - 1

    def _size(self, node: Node, tensor: Tensor) -> Any:
        for variable in nodes.variables(node):
            if not isinstance(variable, Symbol):
                raise WorkloadError(
                    f"an extent of {tensor.name!r} depends on the axis {variable.name!r}. "
                    "Use the largest extent, and te.if_then_else for the rest."
                )
            if variable.domain is None:
                self.symbols[variable] = Domain(1, 127 if "8" in variable.dtype else 1024)
        return self._node(nodes.limited(linear(node).node()), (), tensor)

    def _node(self, node: Node, axes: tuple[Var, ...], stage: Tensor) -> Any:
        if isinstance(node, Const):
            value = repr(node.value) if nodes.is_float(node.dtype) else node.value
            return value if node.dtype == nodes.INDEX else ["const", node.dtype, value]
        if isinstance(node, Symbol):
            return ["symbol", self._symbol(node)]
        if isinstance(node, Var):
            if node not in axes:
                raise WorkloadError(
                    f"stage {stage.name!r} uses the axis {node.name!r} without reducing over it"
                )
            return ["axis", axes.index(node)]
        args = [self._node(arg, axes, stage) for arg in node.args]
        if isinstance(node, Load):
            if node.buffer not in self.positions:
                raise WorkloadError(
                    f"stage {stage.name!r} reads {node.buffer.name!r}, "
                    "which is not among the inputs"
                )
            return ["load", self.positions[node.buffer], *args]
        assert isinstance(node, Op)
        return ["cast", node.dtype, *args] if node.name == "cast" else [node.name, *args]
